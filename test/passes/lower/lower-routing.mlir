// RUN: kerf-opt %s --split-input-file --verify-diagnostics --exec-lower-routing | FileCheck %s

!places = tensor<6x2xi32>
!sorted = tensor<1x2x6x1x4xf32>

// CHECK-LABEL: func.func @there_and_back
// CHECK-NOT: graph.route
// CHECK: exec.apply @dispatch
// CHECK-NEXT: exec.apply @combine
func.func @there_and_back(%x: tensor<6x4xf32>, %choices: !places) -> tensor<6x4xf32> {
  %places, %counts = graph.route %choices : (!places) -> (!places, tensor<1x2x1xi32>)
  %rows = graph.dispatch %x, %places : (tensor<6x4xf32>, !places) -> !sorted
  %y = graph.combine %rows, %places : (!sorted, !places) -> tensor<6x4xf32>
  return %y : tensor<6x4xf32>
}

// Both run over the tokens, not over the slots, and take a token's choices in turn.
// CHECK: exec.kernel @dispatch loops [6, 4]
// CHECK-COUNT-2: exec.store {{.*}} row {{.*}} * 4 if
// CHECK: exec.kernel @combine loops [6, 4]
// CHECK-COUNT-2: exec.load {{.*}} row {{.*}} * 4 if
// CHECK-NEXT: arith.addf
// CHECK-NEXT: exec.store

// -----

func.func @unsplit(%choices: tensor<6x2xi32>) {
  // expected-error @+1 {{needs a device for each of its sources}}
  graph.route %choices : (tensor<6x2xi32>) -> (tensor<6x2xi32>, tensor<2x2x1xi32>)
  return
}
