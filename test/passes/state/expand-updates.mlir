// RUN: kerf-opt %s --dist-expand-updates | FileCheck %s

// 515 rows: two sums of 256 rows each, and three of one.
dist.variable @w private : memref<65920xbf16> stage 0
dist.variable @master private : memref<65920xf32> stage 0
dist.variable @g private : memref<65920xf32> stage 0

// CHECK-LABEL: @end0
// CHECK-NEXT: %[[SUMS:.*]] = dist.ref @squares : memref<3xf32>
// CHECK-NEXT: dist.zero %[[SUMS]]
// CHECK: call @squares{{.*}} : (memref<65536xf32>, memref<512xi1>, memref<2xf32>)
// CHECK-NEXT: exec.view {{.*}} at 262144 : memref<65920xf32> to memref<384xf32>
// CHECK-NEXT: exec.view {{.*}} at 512 : memref<515xi1> to memref<3xi1>
// CHECK-NEXT: call @squares{{.*}}, %[[SUMS]])
func.func @end0() {
  dist.measure @g
  return
}

// CHECK-LABEL: @update0
// CHECK-NEXT: dist.ref @g
// CHECK-NEXT: dist.ref @g.decayed : memref<515xi1>
// CHECK-NEXT: dist.ref @master
// CHECK-NEXT: dist.ref @g.exp_avg
// CHECK-NEXT: dist.ref @g.exp_avg_sq
// CHECK-NEXT: dist.ref @w
// CHECK-NEXT: call @adamw(
func.func @update0() {
  dist.update "adamw" @w, @g master @master
  return
}

// CHECK: dist.variable @g.counted counted : memref<515xi1> stage 0 {source = @g}
// CHECK: graph.reduce sum "abc->a" {{.*}} (tensor<2x256x128xf32>) -> tensor<2xf32>

// The bf16 copy is rounded from the master.
// CHECK: dist.variable @g.exp_avg state : memref<65920xf32> stage 0 {source = [@g, "exp_avg"]}
// CHECK-LABEL: func.func private @adamw
// CHECK: dist.ref @gradient_scale
// CHECK: %[[NARROW:.*]] = graph.copy %[[NEW:.*]] : (tensor<515x128xf32>) -> tensor<515x128xbf16>
// CHECK-NEXT: dist.store %[[NEW]], %arg2
// CHECK: dist.store %[[NARROW]], %arg5
// CHECK: dist.variable @learning_rate learning_rate : memref<1xf32> {source = 1.000000e-03 : f64}
