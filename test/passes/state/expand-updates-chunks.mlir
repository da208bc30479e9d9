// RUN: kerf-opt %s --dist-expand-updates --split-input-file --verify-diagnostics | FileCheck %s

// ZeRO 1 in bf16: weights and gradients are whole, and the device updates its own chunk of
// them. The master and the state are only that chunk, and are f32.
dist.variable @w private : memref<512xbf16> stage 0
dist.variable @master private : memref<128xf32> stage 0 owners <dp:4>
dist.variable @g private : memref<512xf32> stage 0 owners <dp:4> in_place

// CHECK-LABEL: @zero1
// CHECK-NEXT: %[[ALL_G:.*]] = dist.ref @g
// CHECK-NEXT: %[[G:.*]] = exec.view %[[ALL_G]] at 0 chunk(#dist.axes<dp:4>) {{.*}} to memref<128xf32>
// CHECK-NEXT: %[[FLAGS:.*]] = dist.ref @g.decayed : memref<1xi1>
// CHECK-NEXT: %[[MASTER:.*]] = dist.ref @master
// CHECK-NEXT: %[[MEAN:.*]] = dist.ref @g.exp_avg : memref<128xf32>
// CHECK-NEXT: %[[SQUARE:.*]] = dist.ref @g.exp_avg_sq : memref<128xf32>
// CHECK-NEXT: %[[ALL_W:.*]] = dist.ref @w
// CHECK-NEXT: %[[W:.*]] = exec.view %[[ALL_W]] at 0 chunk(#dist.axes<dp:4>) {{.*}} to memref<128xbf16>
// CHECK-NEXT: call @adamw(%[[G]], %[[FLAGS]], %[[MASTER]], %[[MEAN]], %[[SQUARE]], %[[W]])
func.func @zero1() {
  dist.update "adamw" @w, @g master @master owners <dp:4>
  return
}

// -----

// ZeRO 3: all are chunks already.
dist.variable @w private : memref<128xf32> stage 0 owners <dp:4>
dist.variable @g private : memref<128xf32> stage 0 owners <dp:4>

// CHECK-LABEL: @zero3
// CHECK-NEXT: %[[G:.*]] = dist.ref @g
// CHECK-NEXT: %[[FLAGS:.*]] = dist.ref @g.decayed
// CHECK-NEXT: %[[W:.*]] = dist.ref @w
// CHECK-NEXT: call @sgd(%[[G]], %[[FLAGS]], %[[W]])
func.func @zero3() {
  dist.update "sgd" @w, @g owners <dp:4>
  return
}

// -----

dist.variable @w weight : memref<2xf32> stage 0 {global = tensor<2xf32>}
dist.variable @g gradient : memref<2xf32> stage 0
func.func @end() {
  // expected-error @+1 {{has a partial gradient; run --dist-bucket-parameters first}}
  dist.update "sgd" @w, @g over <dp:2>
  return
}

// -----

dist.variable @w private : memref<2xf32> stage 0
func.func @end() {
  // expected-error @+1 {{needs buckets of weights and of gradients, in whole rows}}
  dist.update "sgd" @w, @missing owners <dp:2>
  return
}

// -----

dist.variable @g private : memref<200xf32> stage 0
func.func @end() {
  // expected-error @+1 {{needs a bucket of gradients, in whole rows}}
  dist.measure @g
  return
}
