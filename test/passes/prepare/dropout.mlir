// RUN: kerf-opt %s --graph-key-dropout | FileCheck %s
// RUN: kerf-opt %s --graph-remove-dropout | FileCheck %s --check-prefix=OFF

!x = tensor<2x4x1x8xf32>

// OFF-NOT: dropout

// CHECK-LABEL: @layer
// CHECK-SAME: %[[A:[a-z0-9]+]]: tensor<i32>, %[[B:[a-z0-9]+]]: tensor<i32>)
// CHECK: %[[SEEDS:.*]] = graph.random_bits {{.*}} %[[A]], %[[B]], {{.*}} sizes [2, 4, 1] stream 0
// CHECK: graph.attention {{.*}} seeds %[[SEEDS]]
// CHECK: graph.dropout {{.*}} key %[[A]], %[[B]] stream 1
func.func private @layer(%x: !x) -> !x {
  %0 = graph.attention %x, %x, %x scale 1.0 dropout 0.1 : (!x, !x, !x) -> !x
  %1 = graph.dropout %0 rate 0.1 : !x
  return %1 : !x
}

// Sites count on through the calls, and a rate of 0 is none.
// CHECK-LABEL: @main
// CHECK-NEXT: %[[A0:.*]], %[[B0:.*]] = graph.key 0
// CHECK-NEXT: %[[A1:.*]], %[[B1:.*]] = graph.key 1
// CHECK-NEXT: %[[A3:.*]], %[[B3:.*]] = graph.key 3
// CHECK: graph.dropout {{.*}} key %[[A0]], %[[B0]] stream 0
// CHECK-NEXT: call @layer(%{{.*}}, %[[A1]], %[[B1]])
// CHECK-NEXT: graph.dropout %{{.*}} rate 0.000000e+00 :
// CHECK-NEXT: call @layer(%{{.*}}, %[[A3]], %[[B3]])
// CHECK-NEXT: graph.dropout {{.*}} key %[[A0]], %[[B0]] stream 5
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %0 = graph.dropout %x rate 0.5 : !x
  %1 = call @layer(%0) : (!x) -> !x
  %2 = graph.dropout %1 rate 0.0 : !x
  %3 = call @layer(%2) : (!x) -> !x
  %4 = graph.dropout %3 rate 0.5 : !x
  graph.output "y" %4 : !x
  return
}
