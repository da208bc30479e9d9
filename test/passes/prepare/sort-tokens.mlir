// RUN: kerf-opt %s --graph-sort-tokens | FileCheck %s
// RUN: kerf-opt %s --graph-sort-tokens=ep=4 | FileCheck %s --check-prefix=WORST
// RUN: kerf-opt %s --graph-sort-tokens="ep=4 capacity=1.5" | FileCheck %s --check-prefix=SHARE
// RUN: kerf-opt %s --graph-sort-tokens=ep=3 --verify-diagnostics

!x = tensor<8x16x4xf32>
!h = tensor<8x16x3x5xf32>
!choices = tensor<8x16x3xi32>

// One device needs a row for each choice. The tokens are dispatched once, and stay sorted.
// CHECK: %[[PLACES:.*]], %[[COUNTS:.*]] = graph.route {{.*}} tensor<1x1x8xi32>)
// CHECK-NEXT: %[[ROWS:.*]] = graph.dispatch {{.*}} -> tensor<1x1x8x16x3x4xf32>
// CHECK-NEXT: graph.grouped_einsum "i,oi->o" %[[ROWS]], {{.*}} load 1.0
// CHECK-NEXT: graph.grouped_einsum "i,oi->o" %[[ROWS]]
// CHECK-NEXT: graph.mul {{.*}} tensor<1x1x8x16x3x5xf32>
// CHECK-NEXT: graph.dispatch {{.*}} -> tensor<1x1x8x16x3xf32>
// CHECK-NEXT: graph.mul "abcdef,abcde->abcdef"
// CHECK-NEXT: graph.grouped_einsum
// CHECK-NEXT: graph.combine {{.*}}, %[[PLACES]] {{.*}} -> tensor<8x16x4xf32>
// CHECK-NEXT: graph.output

// A bank has two experts, so a token gives it at most two of its three choices.
// WORST: graph.route {{.*}} tensor<4x4x2xi32>)
// WORST: load 3.750000e-01 : (tensor<4x4x2x16x2x4xf32>

// An even share is 24 rows, and 1.5 of them are 36.
// SHARE: load 0.66666666666666663 : (tensor<4x4x2x9x2x4xf32>
func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : !x
  %choices = graph.input "choices" batch 0 sequence 1 : !choices
  %gates = graph.input "gates" batch 0 sequence 1 : tensor<8x16x3xf32>
  %up = graph.parameter "up" normal(1.0) : tensor<8x5x4xf32>
  %down = graph.parameter "down" normal(1.0) : tensor<8x4x5xf32>
  // expected-error @+1 {{has 8 experts and 8 rows, and ep=3 must divide both}}
  %a = graph.expert_linear %x, %up, %choices : (!x, tensor<8x5x4xf32>, !choices) -> !h
  %b = graph.expert_linear %x, %up, %choices : (!x, tensor<8x5x4xf32>, !choices) -> !h
  %c = graph.mul %a, %b : !h
  %d = graph.mul "bskx,bsk->bskx" %c, %gates : (!h, tensor<8x16x3xf32>) -> !h
  %y = graph.expert_linear %d, %down, %choices : (!h, tensor<8x4x5xf32>, !choices) -> !x
  graph.output "y" %y : !x
  return
}
