// RUN: kerf-opt %s --canonicalize | FileCheck %s

!v = tensor<4xf32>

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: !v) -> !v {
  %zero = graph.constant dense<0.0> : tensor<f32>
  %one = graph.constant dense<1.0> : !v
  %0 = graph.add %zero, %x : (tensor<f32>, !v) -> !v
  %1 = graph.sub %0, %zero : (!v, tensor<f32>) -> !v
  %2 = graph.mul %1, %one : !v
  %3 = graph.div %2, %one : !v
  %4 = graph.max %3, %3 : !v
  %5 = graph.neg %4 : !v
  %6 = graph.neg %5 : !v
  %7 = graph.copy %6 : !v
  %8 = graph.slice %7 dim 0 from 0 : (!v) -> !v
  %9 = graph.reduce sum "i->i" %8 : (!v) -> !v
  %10 = graph.reshape %9 : (!v) -> tensor<2x2xf32>
  %11 = graph.reshape %10 : (tensor<2x2xf32>) -> !v
  return %11 : !v
}

// An identity that also transposes, broadcasts or converts stays.
// CHECK-LABEL: @not_identities
// CHECK: graph.mul "ij,->ji"
// CHECK: graph.mul
// CHECK: graph.copy
// CHECK: graph.div
func.func @not_identities(%x: tensor<4x4xf32>, %y: !v)
    -> (tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xbf16>, !v) {
  %one = graph.constant dense<1.0> : tensor<f32>
  %0 = graph.mul "ij,->ji" %x, %one : (tensor<4x4xf32>, tensor<f32>) -> tensor<4x4xf32>
  %1 = graph.mul %y, %one : (!v, tensor<f32>) -> tensor<4x4xf32>
  %2 = graph.copy %y : (!v) -> tensor<4xbf16>
  %3 = graph.div %one, %y : (tensor<f32>, !v) -> !v
  return %0, %1, %2, %3 : tensor<4x4xf32>, tensor<4x4xf32>, tensor<4xbf16>, !v
}
