// RUN: kerf-opt %s --graph-specialize-blocks | FileCheck %s

!v = tensor<4xf32>

// The first call's input needs no gradient, the second's does, and the third's weight is
// frozen. The fourth is like the second.
// CHECK: func.func @layer(%arg0: tensor<4xf32>, %arg1: tensor<4xf32> {graph.active, graph.parameter}) -> (tensor<4xf32> {graph.active})
// CHECK: func.func @[[SECOND:.*]](%arg0: tensor<4xf32> {graph.active}, %arg1: tensor<4xf32> {graph.active, graph.parameter})
// CHECK: func.func @[[THIRD:.*]](%arg0: tensor<4xf32> {graph.active}, %arg1: tensor<4xf32> {graph.parameter})
func.func @layer(%x: !v, %w: !v) -> !v {
  %y = graph.mul %x, %w : !v
  return %y : !v
}

// CHECK: call @layer(
// CHECK-NEXT: call @[[SECOND]](
// CHECK-NEXT: call @[[THIRD]](
// CHECK-NEXT: call @[[SECOND]](
func.func @main() {
  %x = graph.input "x" : !v
  %w = graph.parameter "w" normal(1.0) : !v
  %frozen = graph.parameter "frozen" normal(1.0) frozen : !v
  %0 = call @layer(%x, %w) : (!v, !v) -> !v
  %1 = call @layer(%0, %w) : (!v, !v) -> !v
  %2 = call @layer(%1, %frozen) : (!v, !v) -> !v
  %3 = call @layer(%2, %w) : (!v, !v) -> !v
  return
}
