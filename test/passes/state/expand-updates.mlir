// RUN: kerf-opt %s --dist-expand-updates | FileCheck %s

!global = tensor<5xbf16, #dist.sharding<[{tp:2}]>>
dist.variable @w weight : memref<3xbf16> stage 0 {global = !global}
dist.variable @master master : memref<3xf32> stage 0 {global = !global}
dist.variable @g gradient : memref<3xf32> stage 0
dist.variable @v weight : memref<2xf32> stage 0 {global = tensor<2xf32>}
dist.variable @h gradient : memref<2xf32> stage 0

// CHECK-LABEL: @end0
// CHECK-NEXT: dist.ref @master
// CHECK-NEXT: dist.ref @g
// CHECK-NEXT: dist.ref @w.state0
// CHECK-NEXT: dist.ref @w.state1
// CHECK-NEXT: dist.ref @w
// CHECK-NEXT: call @adamw(
// CHECK-COUNT-2: call @sgd(
func.func @end0() {
  dist.update "adamw" @w, @g master @master
  dist.update "sgd" @v, @h
  dist.update "sgd" @v, @h
  return
}

// The padding gets no gradient, and the bf16 copy is rounded from the master.
// CHECK: dist.variable @w.state0 private : memref<3xf32> stage 0
// CHECK-LABEL: func.func private @adamw
// CHECK: graph.select
// CHECK: %[[NARROW:.*]] = graph.copy %[[NEW:.*]] : (tensor<3xf32>) -> tensor<3xbf16>
// CHECK-NEXT: dist.store %[[NEW]], %arg0
// CHECK: dist.store %[[NARROW]], %arg4
// CHECK: dist.variable @learning_rate learning_rate : memref<1xf32> {source = 1.000000e-03 : f64}
