// RUN: kerf-opt %s --graph-inline-helpers | FileCheck %s --implicit-check-not=@helper
// RUN: kerf-opt %s --kerf-prepare=batch=8 | FileCheck %s --check-prefix=RESIZED

!v = tensor<4xf32>

func.func @helper(%x: !v) -> !v {
  %y = graph.tanh %x : !v
  return %y : !v
}

// CHECK-LABEL: @layer
// CHECK-NEXT: graph.tanh
func.func @layer(%x: !v, %w: tensor<f32>) -> !v {
  %0 = call @helper(%x) : (!v) -> !v
  %1 = graph.mul %0, %w : (!v, tensor<f32>) -> !v
  return %1 : !v
}

// CHECK-LABEL: @main
// CHECK: call @layer({{.*}}) {graph.layer}
// CHECK-NEXT: graph.tanh
// Sharing a helper with the batch does not make a tensor part of it.
// RESIZED: graph.input "x" batch 0 : tensor<8xf32>
// RESIZED: graph.input "k" : tensor<4xf32>
func.func @main() {
  %x = graph.input "x" batch 0 : !v
  %k = graph.input "k" : !v
  %w = graph.parameter "w" normal(1.0) : tensor<f32>
  %0 = call @layer(%x, %w) : (!v, tensor<f32>) -> !v
  %1 = call @helper(%k) : (!v) -> !v
  %2 = graph.add "b,k->bk" %0, %1 : (!v, !v) -> tensor<4x4xf32>
  %loss = graph.reduce sum "bk->" %2 : (tensor<4x4xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
