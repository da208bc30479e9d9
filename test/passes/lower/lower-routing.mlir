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

// -----

!mine = tensor<1x2x6x1x4xf32>
!theirs = tensor<2x1x6x1x4xf32>
!counts = tensor<2x1x1xi32>

// CHECK-LABEL: func.func @only_used_rows
// CHECK: %[[MASK:.*]] = graph.reshape {{.*}} -> tensor<2x1x6x1xi1>
// CHECK: %[[ROWS:.*]] = graph.exchange_rows {{.*}} over(#dist.axes<dp:2>) of 6
// CHECK-NEXT: %[[H:.*]] = graph.grouped_einsum "i,oi->o" %[[ROWS]]
// CHECK-NEXT: %[[A:.*]] = graph.relu %[[H]]
// CHECK: graph.select {{.*}} %[[MASK]], %[[A]], {{.*}} {exec.guard}
// CHECK-NOT: dist.all_to_all
func.func @only_used_rows(%x: tensor<6x4xf32>, %places: tensor<6x2xi32>, %counts: !counts,
                          %w: tensor<1x4x4xf32>) -> !theirs {
  %rows = graph.dispatch %x, %places : (tensor<6x4xf32>, tensor<6x2xi32>) -> !mine
  %in = dist.all_to_all %rows gather 0 split 1 over <dp:2> : !mine to !theirs
  %h = graph.grouped_einsum "i,oi->o" %in, %w, %counts load 0.5
      : (!theirs, tensor<1x4x4xf32>, !counts) -> !theirs
  %a = graph.relu %h : !theirs
  return %a : !theirs
}
