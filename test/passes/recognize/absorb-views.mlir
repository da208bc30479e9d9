// RUN: kerf-opt %s --graph-absorb-views | FileCheck %s

// The first transpose goes into its user. Softmax cannot take the second, so its source does.
// CHECK-LABEL: @transposes
// CHECK-NEXT: graph.einsum "bi,oi->ob" %arg0, %arg1
// CHECK-NEXT: graph.softmax
// CHECK-NEXT: graph.reshape {{.*}} : (tensor<5x4xf32>) -> tensor<2x10xf32>
// CHECK-NEXT: return
func.func @transposes(%x: tensor<4x3xf32>, %w: tensor<5x3xf32>) -> tensor<2x10xf32> {
  %t = graph.copy "ij->ji" %w : (tensor<5x3xf32>) -> tensor<3x5xf32>
  %h = graph.einsum "bi,io->bo" %x, %t : (tensor<4x3xf32>, tensor<3x5xf32>) -> tensor<4x5xf32>
  %u = graph.copy "ij->ji" %h : (tensor<4x5xf32>) -> tensor<5x4xf32>
  %p = graph.softmax %u : (tensor<5x4xf32>) -> tensor<5x4xf32>
  %flat = graph.reshape %p : (tensor<5x4xf32>) -> tensor<20xf32>
  %y = graph.reshape %flat : (tensor<20xf32>) -> tensor<2x10xf32>
  return %y : tensor<2x10xf32>
}

!x = tensor<4x6xf32>
!heads = tensor<4x2x3xf32>

// CHECK-LABEL: @main
// CHECK-NOT: graph.{{reshape|slice}}
// CHECK-DAG: "fused" {{.*}} of [12, 6] offset 0 strides [18, 6, 1] : tensor<2x3x6xf32>
// CHECK-DAG: "fused" {{.*}} of [12, 6] offset 36 strides [18, 6, 1] : tensor<2x3x6xf32>
// CHECK-DAG: "bias" {{.*}} of [12] offset 0 strides [3, 1] : tensor<2x3xf32>
// CHECK-DAG: "bias" {{.*}} of [12] offset 6 strides [3, 1] : tensor<2x3xf32>
// CHECK-DAG: "out" {{.*}} of [6, 6] offset 0 strides [6, 3, 1] : tensor<6x2x3xf32>
// CHECK-NOT: graph.{{reshape|slice}}
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %fused = graph.parameter "fused" normal(1.0) : tensor<12x6xf32>
  %bias = graph.parameter "bias" normal(1.0) : tensor<12xf32>
  %out = graph.parameter "out" normal(1.0) : tensor<6x6xf32>
  %product = graph.einsum "bi,oi->bo" %x, %fused : (!x, tensor<12x6xf32>) -> tensor<4x12xf32>
  %both = graph.add %product, %bias : (tensor<4x12xf32>, tensor<12xf32>) -> tensor<4x12xf32>
  %first = graph.slice %both dim 1 from 0 : (tensor<4x12xf32>) -> !x
  %second = graph.slice %both dim 1 from 6 : (tensor<4x12xf32>) -> !x
  %a = graph.reshape %first : (!x) -> !heads
  %b = graph.reshape %second : (!x) -> !heads
  %p = graph.softmax %a : (!heads) -> !heads
  %mixed = graph.mul %p, %b : !heads
  %joined = graph.reshape %mixed : (!heads) -> !x
  %y = graph.einsum "bi,oi->bo" %joined, %out : (!x, tensor<6x6xf32>) -> !x
  graph.output "y" %y : !x
  return
}
