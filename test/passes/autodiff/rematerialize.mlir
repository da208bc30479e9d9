// RUN: kerf-opt %s --graph-rematerialize | FileCheck %s

!x = tensor<2x4xf32>
!w = tensor<4x4xf32>

// The gate is saved for its own derivative, so its activation need not be. A GEMM reads the
// product, which stays saved.
// CHECK-LABEL: func.func @gated(
// CHECK: %[[PRODUCT:.*]] = graph.mul
// CHECK: graph.pullback
// CHECK: graph.einsum "bo,bi->io" %{{.*}}, %[[PRODUCT]]
// CHECK: %[[AGAIN:.*]] = graph.silu %arg0
// CHECK-NEXT: graph.mul %{{.*}}, %[[AGAIN]]
func.func @gated(%gate: !x, %up: !x) -> !graph.pullback {
  %active = graph.silu %gate : !x
  %product = graph.mul %active, %up : !x
  %back = graph.pullback {
  ^bb0(%dy: !x):
    %dw = graph.einsum "bo,bi->io" %dy, %product : (!x, !x) -> !w
    %dup = graph.mul %dy, %active : !x
    %dactive = graph.mul %dy, %up : !x
    %dgate = graph.chain of "silu" %gate, %dactive : !x
    graph.yield %dgate, %dup, %dw : !x, !x, !w
  }
  return %back : !graph.pullback
}

// A norm's input is saved in place of the normalised row, and each use has a copy of the ops.
// CHECK-LABEL: func.func @norm(
// CHECK: graph.pullback
// CHECK-COUNT-2: graph.sub "ab,a->ab" %arg0, %arg1
func.func @norm(%x: !x, %mean: tensor<2xf32>, %scale: tensor<2xf32>) -> !graph.pullback {
  %centred = graph.sub "ab,a->ab" %x, %mean : (!x, tensor<2xf32>) -> !x
  %unit = graph.mul "ab,a->ab" %centred, %scale : (!x, tensor<2xf32>) -> !x
  %back = graph.pullback {
  ^bb0(%dy: !x):
    %one = graph.mul %dy, %unit : !x
    %other = graph.mul %one, %unit : !x
    graph.yield %other : !x
  }
  return %back : !graph.pullback
}

// Two values would be saved in place of one.
// CHECK-LABEL: func.func @dearer(
// CHECK: %[[PRODUCT:.*]] = graph.mul %arg0, %arg1
// CHECK: ^bb0(
// CHECK-NEXT: graph.chain of "tanh" %[[PRODUCT]]
func.func @dearer(%a: !x, %b: !x) -> !graph.pullback {
  %product = graph.mul %a, %b : !x
  %back = graph.pullback {
  ^bb0(%dy: !x):
    %dx = graph.chain of "tanh" %product, %dy : !x
    graph.yield %dx : !x
  }
  return %back : !graph.pullback
}
