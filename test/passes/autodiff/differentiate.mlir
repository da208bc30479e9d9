// RUN: kerf-opt %s --graph-inline-helpers --graph-outline-blocks --graph-specialize-blocks --graph-share-values \
// RUN:   --graph-differentiate --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<2x4xf32>

// CHECK-LABEL: func.func @layer(
// CHECK-SAME: -> (tensor<2x4xf32> {graph.active}, !graph.pullback)
// CHECK: %[[X:.*]] = graph.share %arg0 {graph.id = [[XID:[0-9]+]] : i64}
// CHECK: %[[W:.*]] = graph.share %arg1
// CHECK: %[[H:.*]] = graph.einsum "bi,io->bo" %[[X]], %[[W]] {graph.id = [[GEMM:[0-9]+]] : i64}
// The norm now returns the statistic that its derivative needs.
// CHECK: %{{.*}}, %[[SCALE:.*]] = graph.rms_norm %[[H]]
// CHECK: graph.pullback
// CHECK: %[[DH:.*]] = graph.mul "ab,a->ab" %{{.*}}, %[[SCALE]]
// Both products keep the forward op's id and indices.
// CHECK-NEXT: %[[DX:.*]] = graph.einsum "bo,io->bi" %[[DH]], %[[W]] {graph.id = [[GEMM]] : i64}
// CHECK-NEXT: %[[DW:.*]] = graph.einsum "bo,bi->io" %[[DH]], %[[X]] {graph.id = [[GEMM]] : i64}
// CHECK-NEXT: graph.accumulate %[[DW]] for %arg1
// CHECK-NEXT: %[[SUM:.*]] = graph.merge %{{.*}}, %[[DX]] {graph.id = [[XID]] : i64}
// CHECK-NEXT: graph.yield %[[SUM]]
func.func @layer(%x: !x, %w: tensor<4x4xf32>) -> !x {
  %h = graph.einsum "bi,io->bo" %x, %w : (!x, tensor<4x4xf32>) -> !x
  %n = graph.rms_norm %h epsilon 1.0e-5 : (!x) -> !x
  %y = graph.add %x, %n : !x
  return %y : !x
}

// The first layer's input skips to the end, so its two gradients meet in @main.
// CHECK-LABEL: func.func @main
// CHECK: %[[SEED:.*]] = graph.constant dense<1.000000e+00>
// CHECK-NEXT: %[[LAST:.*]]:2 = graph.pull %{{.*}}(%[[SEED]])
// CHECK-NEXT: %[[MIDDLE:.*]] = graph.pull %{{.*}}(%[[LAST]]#0)
// CHECK-NEXT: %[[BOTH:.*]] = graph.merge %[[LAST]]#1, %[[MIDDLE]]
// CHECK-NEXT: graph.pull %{{.*}}(%[[BOTH]]) : (tensor<2x4xf32>) -> ()
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %gain = graph.parameter "gain" constant(1.0) : tensor<4xf32>
  %w = graph.parameter "w" normal(1.0) : tensor<4x4xf32>
  %0 = graph.mul %x, %gain : (!x, tensor<4xf32>) -> !x
  %1 = call @layer(%0, %w) : (!x, tensor<4x4xf32>) -> !x
  %2 = graph.mul %1, %0 : !x
  %loss = graph.reduce sum "bo->" %2 : (!x) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// -----

func.func @main() {
  %w = graph.parameter "w" normal(1.0) frozen : tensor<f32>
  // expected-error @+1 {{the loss depends on no parameter that is trained}}
  graph.loss %w : tensor<f32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" : tensor<1x1x2xf32>
  %t = graph.parameter "t" normal(1.0) : tensor<1x2xf32>
  // expected-error @+1 {{gives operand 1 no gradient}}
  %y = graph.rope %x, %t, %t : (tensor<1x1x2xf32>, tensor<1x2xf32>, tensor<1x2xf32>) -> tensor<1x1x2xf32>
  %loss = graph.reduce sum "bsd->" %y : (tensor<1x1x2xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// -----

func.func @main() {
  %w = graph.parameter "w" normal(1.0) : tensor<f32>
  // expected-error @+1 {{has no derivative}}
  %loss = graph.chain of "exp" %w, %w : tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
