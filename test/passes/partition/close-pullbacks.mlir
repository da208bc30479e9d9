// RUN: kerf-opt %s --dist-close-pullbacks | FileCheck %s

!v = tensor<4xf32>

// %h is saved. The arguments are passed again, and the constant is made again.
// CHECK-LABEL: func.func @layer(
// CHECK: %[[H:.*]] = graph.mul %arg0, %arg1
// CHECK: return %{{.*}}, %[[H]]
// CHECK-LABEL: func.func private @layer_backward(
// CHECK-SAME: %arg0: tensor<4xf32>, %arg1: tensor<4xf32>, %arg2: tensor<4xf32>, %arg3: memref<4xf32>)
// CHECK-NEXT: graph.constant dense<2.000000e+00>
// CHECK: graph.chain of "tanh" %arg1
// CHECK: %[[DW:.*]] = graph.mul %{{.*}}, %arg2
// CHECK-NEXT: dist.accumulate %[[DW]], %arg3
func.func @layer(%x: !v, %w: !v) -> (!v, !graph.pullback) {
  %two = graph.constant dense<2.0> : !v
  %h = graph.mul %x, %w : !v
  %t = graph.tanh %h : !v
  %y = graph.mul %t, %two : !v
  %back = graph.pullback {
  ^bb0(%dy: !v):
    %dt = graph.mul %dy, %two : !v
    %dh = graph.chain of "tanh" %h, %dt : !v
    %dw = graph.mul %dh, %x : !v
    graph.accumulate %dw for %w : !v, !v
    graph.yield
  }
  return %y, %back : !v, !graph.pullback
}

// CHECK-LABEL: @main
// CHECK: %[[OUT:.*]]:2 = call @layer(%[[X:.*]], %[[W:.*]]) {dist.stage = 1 : i64}
// CHECK-NEXT: %[[GRADIENT:.*]] = dist.gradient %[[W]]
// CHECK-NEXT: call @layer_backward(%[[OUT]]#0, %[[OUT]]#1, %[[X]], %[[GRADIENT]]) {dist.backward, dist.stage = 1 : i64}
func.func @main() {
  %x = graph.input "x" : !v
  %w = graph.parameter "w" normal(1.0) : !v
  %y, %back = call @layer(%x, %w) {dist.stage = 1} : (!v, !v) -> (!v, !graph.pullback)
  graph.pull %back(%y) : (!v) -> ()
  return
}
