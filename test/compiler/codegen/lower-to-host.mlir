// RUN: kerf-opt %s -exec-lower-to-host=vector-width=8 | FileCheck %s
// RUN: not kerf-opt %s -exec-lower-to-host=vector-width=6 2>&1 | FileCheck %s --check-prefix=WIDTH
// WIDTH: vector-width must be a power of two, not 6

// The scalar is loaded once, and the last three elements are masked.
// CHECK-LABEL: llvm.func @scale(%{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64)
// CHECK-SAME: exec.grid = 3
// CHECK: llvm.load {{.*}} -> f32
// CHECK: scf.for
// CHECK:   scf.for
// CHECK:     llvm.load {{.*}} -> vector<8xf32>
// CHECK:     arith.mulf {{.*}} fastmath<contract> : vector<8xf32>
// CHECK:   scf.if
// CHECK:     dense<[true, true, true, false]>
// CHECK:     llvm.intr.masked.load
// CHECK:     llvm.intr.masked.store
exec.kernel @scale loops [40003] {
^bb0(%data: memref<40003xf32>, %factor: memref<1xf32>):
  %x = exec.load %data [1] : memref<40003xf32>
  %f = exec.load %factor [0] : memref<1xf32>
  %y = arith.mulf %x, %f : f32
  exec.store %y, %data [1] : memref<40003xf32>
}

// Independent reductions share a sweep; the store needs a second.
// CHECK-LABEL: llvm.func @rows
// CHECK: scf.for {{.*}} -> (vector<8xf32>, vector<8xf32>)
// CHECK: vector.shuffle
// CHECK: arith.divf {{.*}} : f32
// CHECK: scf.for
// CHECK:   llvm.store {{.*}} : vector<8xf32>
// CHECK-NOT: scf.for
exec.kernel @rows loops [4, 64] reduce [1] {
^bb0(%data: memref<256xf32>):
  %x = exec.load %data [64, 1] : memref<256xf32>
  %sum = exec.reduce sum %x : f32
  %top = exec.reduce max %x : f32
  %ratio = arith.divf %top, %sum : f32
  exec.store %ratio, %data [64, 1] : memref<256xf32>
}

// Columns are summed 64 at a time, in runs of rows.
// CHECK-LABEL: llvm.func @columns
// CHECK-SAME: exec.grid = 2
// CHECK: scf.for {{.*}} -> (vector<64xf32>)
// CHECK:   scf.for {{.*}} -> (vector<64xf32>)
// CHECK-NOT: vector.shuffle
// CHECK: llvm.store {{.*}} : vector<64xf32>
exec.kernel @columns loops [1000, 128] reduce [0] {
^bb0(%in: memref<128000xf32>, %out: memref<128xf32>):
  %x = exec.load %in [128, 1] : memref<128000xf32>
  %sum = exec.reduce sum %x : f32
  exec.store %sum, %out [0, 1] : memref<128xf32>
}

// A transpose gathers rather than scatters.
// CHECK-LABEL: llvm.func @transpose
// CHECK: llvm.intr.masked.gather
// CHECK: llvm.store {{.*}} : vector<8xf32>
exec.kernel @transpose loops [16, 16] {
^bb0(%in: memref<256xf32>, %out: memref<256xf32>):
  %x = exec.load %in [16, 1] : memref<256xf32>
  exec.store %x, %out [1, 16] : memref<256xf32>
}

// A mask that changes only between vectors becomes a branch.
// CHECK-LABEL: llvm.func @pad
// CHECK: %[[INSIDE:.*]] = arith.cmpi slt, {{.*}} : i32
// CHECK: scf.if %[[INSIDE]]
// CHECK:   llvm.load {{.*}} -> vector<8xf32>
exec.kernel @pad loops [64] {
^bb0(%in: memref<32xf32>, %out: memref<64xf32>):
  %i = exec.index 0
  %end = arith.constant 32 : i32
  %inside = arith.cmpi slt, %i, %end : i32
  %x = exec.load %in [1] if %inside : memref<32xf32>
  exec.store %x, %out [1] : memref<64xf32>
}
