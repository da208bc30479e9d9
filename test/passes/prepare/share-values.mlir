// RUN: kerf-opt %s --graph-share-values | FileCheck %s

// CHECK-LABEL: @block
// CHECK-NEXT: %[[X:.*]] = graph.share %arg0 {graph.id = 0 : i64}
// CHECK-NEXT: %[[ONCE:.*]] = graph.exp %[[X]] {graph.id = 1 : i64}
// CHECK-NEXT: %[[TWICE:.*]] = graph.tanh %[[ONCE]]
// CHECK-NEXT: %[[SHARED:.*]] = graph.share %[[TWICE]]
// CHECK-NEXT: %[[Y:.*]] = graph.mul %[[SHARED]], %[[SHARED]]
// CHECK-NEXT: %[[RESULT:.*]] = graph.share %[[Y]] {graph.id = 5 : i64}
// CHECK-NEXT: return %[[RESULT]]
func.func @block(%x: tensor<4xf32>) -> tensor<4xf32> {
  %once = graph.exp %x : tensor<4xf32>
  %twice = graph.tanh %once : tensor<4xf32>
  %y = graph.mul %twice, %twice : tensor<4xf32>
  return %y : tensor<4xf32>
}
