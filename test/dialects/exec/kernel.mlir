// RUN: kerf-opt %s | kerf-opt | FileCheck %s

// CHECK-LABEL: exec.kernel @center loops [8, 128] reduce [1] {
// CHECK: %[[V:.*]] = exec.load %{{.*}} [128, 1] : memref<1024xbf16>
// CHECK: exec.reduce max %[[V]] : f32
// CHECK: exec.store %{{.*}}, %{{.*}} [128, 1] : memref<1024xf32>
exec.kernel @center loops [8, 128] reduce [1] {
^bb0(%x: memref<1024xbf16>, %y: memref<1024xf32>):
  %v = exec.load %x [128, 1] : memref<1024xbf16>
  %top = exec.reduce max %v : f32
  %d = arith.subf %v, %top : f32
  exec.store %d, %y [128, 1] : memref<1024xf32>
}

// CHECK-LABEL: exec.kernel @scatter loops [4, 16] reduce [0] serial {
// CHECK: exec.index 1
// CHECK: exec.load %{{.*}} [0, 1] offset -8 row %{{.*}} * 16 if %{{.*}} : memref<160xf32>
exec.kernel @scatter loops [4, 16] reduce [0] serial {
^bb0(%ids: memref<4xi32>, %table: memref<160xf32>):
  %id = exec.load %ids [1, 0] : memref<4xi32>
  %column = exec.index 1
  %half = arith.constant 8 : i32
  %upper = arith.cmpi sge, %column, %half : i32
  %old = exec.load %table [0, 1] offset -8 row %id * 16 if %upper : memref<160xf32>
  %new = arith.addf %old, %old : f32
  exec.store %new, %table [0, 1] offset -8 row %id * 16 if %upper : memref<160xf32>
}

// CHECK-LABEL: exec.kernel @scalar loops [] {
exec.kernel @scalar loops [] {
^bb0(%flag: memref<1xi1>):
  %true = arith.constant true
  exec.store %true, %flag [] : memref<1xi1>
}
