// RUN: kerf-opt %s --graph-inline-helpers --graph-outline-blocks | FileCheck %s
// RUN: kerf-opt %examples/mlp.mlir --graph-inline-helpers --graph-outline-blocks | FileCheck %s --check-prefix=MLP

!x = tensor<4x3xf32>

// CHECK-NOT: @activate
func.func @activate(%x: !x) -> !x {
  %y = graph.tanh %x : !x
  return %y : !x
}

// CHECK-LABEL: func.func @layer
// CHECK: graph.tanh
func.func @layer(%x: !x, %w: tensor<3x3xf32>) -> !x {
  %h = graph.einsum "bi,io->bo" %x, %w : (!x, tensor<3x3xf32>) -> !x
  %y = call @activate(%h) : (!x) -> !x
  return %y : !x
}

// The weights are counted once a step, over the whole batch.
// CHECK-LABEL: func.func private @setup
// CHECK-NEXT: graph.exp
// CHECK-NEXT: graph.reduce sum "b->"
// CHECK-NEXT: return

// CHECK-LABEL: func.func private @block
// CHECK-NEXT: graph.exp
// CHECK: graph.div

// CHECK-LABEL: func.func @main
// CHECK: %[[COUNT:.*]] = call @setup({{.*}}) {graph.setup}
// CHECK-NEXT: call @layer({{.*}}) {graph.layer}
// CHECK-NEXT: call @layer({{.*}}) {graph.layer}
// CHECK-NEXT: %[[LOSS:.*]] = call @block({{.*}}, %[[COUNT]]) :
// CHECK-NEXT: graph.loss %[[LOSS]]
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %w0 = graph.parameter "w0" normal(1.0) : tensor<3x3xf32>
  %0 = call @layer(%x, %w0) : (!x, tensor<3x3xf32>) -> !x
  %w1 = graph.parameter "w1" normal(1.0) : tensor<3x3xf32>
  %1 = call @layer(%0, %w1) : (!x, tensor<3x3xf32>) -> !x
  %logWeights = graph.input "log_weights" batch 0 : tensor<4xf32>
  %weights = graph.exp %logWeights : tensor<4xf32>
  %count = graph.reduce sum "b->" %weights : (tensor<4xf32>) -> tensor<f32>
  %weighted = graph.mul "bo,b->bo" %1, %weights : (!x, tensor<4xf32>) -> !x
  %sum = graph.reduce sum "bo->" %weighted : (!x) -> tensor<f32>
  %loss = graph.div %sum, %count : tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// Without calls, each GEMM with a parameter starts a layer.
// MLP-LABEL: func.func @main
// MLP-COUNT-2: call @block{{.*}} {graph.layer}
// MLP-NOT: call
