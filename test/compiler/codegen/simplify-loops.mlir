// RUN: kerf-opt %s -exec-simplify-loops | FileCheck %s

// The bias is broadcast over the first two loops, so the last stays apart.
// CHECK-LABEL: @broadcast loops [6, 8] {
// CHECK: exec.load %{{.*}} [0, 1]
// CHECK: exec.store %{{.*}} [8, 1]
exec.kernel @broadcast loops [2, 1, 3, 8] {
^bb0(%bias: memref<8xf32>, %out: memref<48xf32>):
  %b = exec.load %bias [0, 0, 0, 1] : memref<8xf32>
  exec.store %b, %out [24, 5, 8, 1] : memref<48xf32>
}

// CHECK-LABEL: @reduce_and_parallel loops [2, 24] reduce [1] {
exec.kernel @reduce_and_parallel loops [2, 3, 8] reduce [1, 2] {
^bb0(%data: memref<48xf32>):
  %x = exec.load %data [24, 8, 1] : memref<48xf32>
  %sum = exec.reduce sum %x : f32
  exec.store %sum, %data [24, 8, 1] : memref<48xf32>
}

// CHECK-LABEL: @indexed loops [6, 8] {
// CHECK: %[[ZERO:.*]] = arith.constant 0 : i32
// CHECK: %[[J:.*]] = exec.index 1
// CHECK: arith.addi %[[ZERO]], %[[J]]
exec.kernel @indexed loops [1, 2, 3, 8] {
^bb0(%out: memref<48xi32>):
  %i = exec.index 0
  %j = exec.index 3
  %sum = arith.addi %i, %j : i32
  exec.store %sum, %out [0, 24, 8, 1] : memref<48xi32>
}

// CHECK-LABEL: @nothing_to_reduce loops [] {
// CHECK: %[[X:.*]] = exec.load %{{.*}} []
// CHECK-NEXT: exec.store %[[X]]
exec.kernel @nothing_to_reduce loops [1] reduce [0] {
^bb0(%in: memref<1xf32>, %out: memref<1xf32>):
  %x = exec.load %in [1] : memref<1xf32>
  %top = exec.reduce max %x : f32
  exec.store %top, %out [0] : memref<1xf32>
}
