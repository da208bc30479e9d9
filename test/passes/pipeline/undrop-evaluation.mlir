// RUN: kerf-opt %s --kerf-prepare=dropout=true --graph-plan --kerf-partition --kerf-stage \
// RUN:   | FileCheck %s

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

// CHECK: func.func private @layer(
// CHECK: graph.constant dense<2.0
// CHECK: func.func private @layer_undropped(
// CHECK: %[[ONE:.*]] = graph.constant dense<1.0
// CHECK-NEXT: %[[KEPT:.*]] = graph.mul {{.*}}, %[[ONE]]
// CHECK: graph.tanh %[[KEPT]]
func.func private @layer(%x: !x, %w: !w) -> !x {
  %h = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  %d = graph.dropout %h rate 0.5 : !x
  %y = graph.tanh %d : !x
  return %y : !x
}

func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %w = graph.parameter "w" normal(0.1) : !w
  %y = call @layer(%x, %w) : (!x, !w) -> !x
  %loss = graph.reduce mean "bo->" %y : (!x) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// CHECK: func.func @forward0_undropped()
// CHECK: call @layer_undropped(

// CHECK: dist.stage 0 {
// CHECK: dist.run @forward0 micro 0
// CHECK: dist.stage 0 update {
// CHECK-NEXT: dist.run @update0
// CHECK: dist.stage 0 evaluate {
// CHECK-NEXT: dist.run @begin0
// CHECK-NEXT: dist.run @forward0_undropped
// CHECK-NEXT: dist.run @end_evaluation0
