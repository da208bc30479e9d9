// A weight that is scaled or transposed first still makes a layer, and `1d` still splits it.
// RUN: kerf-opt %s --kerf-prepare --graph-plan='cluster=cpu:4 layout=tp=2,pp=2' | FileCheck %s

!x = tensor<4x6xf32>
!w = tensor<6x6xf32>

// CHECK: graph.mul
// CHECK: graph.einsum {{.*}} {tp:2}
// CHECK: graph.neg "oi->io"
// CHECK: graph.einsum {{.*}} {tp:2}
// CHECK-LABEL: @main
// CHECK: call @block({{.*}}) {dist.stage = 0 : i64, graph.layer}
// CHECK: call @block_0({{.*}}) {dist.stage = 1 : i64, graph.layer}
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %a = graph.parameter "a" normal(1.0) : !w
  %b = graph.parameter "b" normal(1.0) : !w
  %half = graph.constant dense<0.5> : tensor<f32>
  %turned = graph.neg "oi->io" %b : !w
  %scaled = graph.mul %a, %half : (!w, tensor<f32>) -> !w
  %0 = graph.einsum "bi,io->bo" %x, %scaled : (!x, !w) -> !x
  %1 = graph.einsum "bi,io->bo" %0, %turned : (!x, !w) -> !x
  %loss = graph.reduce mean "bo->" %1 : (!x) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
