// RUN: kerf-opt %s --dist-split-weight-gradients | FileCheck %s
// RUN: sed 's/"zero-bubble"/"1f1b"/' %s | kerf-opt --dist-split-weight-gradients \
// RUN:   | FileCheck %s --check-prefix=OTHER

// OTHER-NOT: {{_weights|dist.weights}}

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>
!b = tensor<8xf32>

module attributes {dist.schedule = "zero-bubble"} {

// What only feeds the weight's GEMM stays, even a GEMM that is recomputed, and so does the sum
// for the bias. The arguments that only the other function needs are gone.
// CHECK-LABEL: func.func private @layer_backward(
// CHECK-SAME: %arg0: tensor<4x8xf32>, %arg1: tensor<4x8xf32>, %arg2: tensor<8x8xf32>) ->
// CHECK-NEXT: %[[H:.*]] = graph.einsum "bi,io->bo"
// CHECK-NEXT: %[[DB:.*]] = graph.reduce
// CHECK-NEXT: %[[DX:.*]] = graph.einsum "bo,io->bi"
// CHECK-NEXT: return %[[DX]], %[[H]], %[[DB]] :

// CHECK-LABEL: func.func private @layer_weights(
// CHECK-NEXT: %[[DW:.*]] = graph.einsum "bi,bo->io" %arg0, %arg1
// CHECK-NEXT: %[[TWO:.*]] = graph.constant
// CHECK-NEXT: %[[TWICE:.*]] = graph.mul %[[DW]], %[[TWO]]
// CHECK-NEXT: dist.accumulate %[[TWICE]], %arg2
// CHECK-NEXT: dist.accumulate %arg3, %arg4
// CHECK-NEXT: return
func.func private @layer_backward(%dy: !x, %x: !x, %dw: memref<64xf32>, %w: !w,
                                  %db: memref<8xf32>) -> !x {
  %two = graph.constant dense<2.0> : !w
  %h = graph.einsum "bi,io->bo" %x, %w {dist.recompute = "full"} : (!x, !w) -> !x
  %0 = graph.einsum "bi,bo->io" %h, %dy : (!x, !x) -> !w
  %1 = graph.mul %0, %two : !w
  dist.accumulate %1, %dw : !w, memref<64xf32>
  %2 = graph.reduce sum "bo->o" %dy : (!x) -> !b
  dist.accumulate %2, %db : !b, memref<8xf32>
  %dx = graph.einsum "bo,io->bi" %dy, %w : (!x, !w) -> !x
  return %dx : !x
}

// A block without parameters stays whole.
// CHECK-LABEL: func.func private @plain_backward(
// CHECK-NOT: @plain_weights
func.func private @plain_backward(%dy: !x) -> !x {
  %dx = graph.neg %dy : !x
  return %dx : !x
}

// Nothing waits for the first block.
// CHECK-NOT: @table_backward
// CHECK-LABEL: func.func private @table_weights(
// CHECK-NEXT: graph.scatter
func.func private @table_backward(%dy: !x, %ids: tensor<4xi32>, %dw: memref<64xf32>) {
  %0 = graph.scatter %dy, %ids : (!x, tensor<4xi32>) -> !w
  dist.accumulate %0, %dw : !w, memref<64xf32>
  return
}

// CHECK-LABEL: @main
// CHECK: %[[OUT:.*]]:3 = call @layer_backward(%[[DY:.*]], %{{.*}}, %{{.*}}) {dist.backward, dist.stage = 1 : i64}
// CHECK-NEXT: call @layer_weights(%[[OUT]]#1, %[[DY]], %{{.*}}, %[[OUT]]#2, %{{.*}}) {dist.backward, dist.stage = 1 : i64, dist.weights}
// CHECK-NEXT: %[[DX:.*]] = call @plain_backward(%[[OUT]]#0)
// CHECK-NEXT: call @table_weights(%[[DX]], {{.*}} {dist.backward, dist.weights}
// CHECK-NEXT: return
func.func @main() {
  %x = graph.input "x" : !x
  %dy = graph.input "dy" : !x
  %ids = graph.input "ids" : tensor<4xi32>
  %w = graph.parameter "w" normal(1.0) : !w
  %b = graph.parameter "b" normal(1.0) : !b
  %dw = dist.gradient %w : !w to memref<64xf32>
  %db = dist.gradient %b : !b to memref<8xf32>
  %0 = call @layer_backward(%dy, %x, %dw, %w, %db) {dist.backward, dist.stage = 1}
      : (!x, !x, memref<64xf32>, !w, memref<8xf32>) -> !x
  %1 = call @plain_backward(%0) {dist.backward} : (!x) -> !x
  call @table_backward(%1, %ids, %dw) {dist.backward} : (!x, tensor<4xi32>, memref<64xf32>) -> ()
  return
}

}
