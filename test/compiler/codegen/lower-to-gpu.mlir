// RUN: kerf-opt %s -exec-lower-to-gpu -split-input-file -verify-diagnostics | FileCheck %s

// The type that carries the most bytes sets the lanes. Each access is as aligned
// as its offset allows.
// CHECK-LABEL: llvm.func @narrow(%{{.*}}: !llvm.ptr {llvm.noalias, llvm.readonly}, %{{.*}}: !llvm.ptr)
// CHECK-SAME: exec.block = 256 : i64, exec.grid = 4 : i64, nvvm.kernel
// CHECK: llvm.load %{{.*}} {alignment = 8 : i64} : !llvm.ptr -> vector<4xf32>
// CHECK-COUNT-2: cvt.rn.bf16x2.f32
// CHECK: llvm.store {{.*}} {alignment = 8 : i64} : vector<4xi16>
exec.kernel @narrow loops [4096] {
^bb0(%in: memref<4098xf32>, %out: memref<4096xbf16>):
  %x = exec.load %in [1] offset 2 : memref<4098xf32>
  exec.store %x, %out [1] : memref<4096xbf16>
}

// A short row is one warp's work.
// CHECK-LABEL: llvm.func @short_rows
// CHECK-SAME: exec.block = 256 : i64, exec.grid = 2 : i64
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK-NOT: nvvm.barrier
// CHECK: llvm.return
exec.kernel @short_rows loops [16, 256] reduce [1] {
^bb0(%in: memref<4096xf32>, %out: memref<16xf32>):
  %x = exec.load %in [256, 1] : memref<4096xf32>
  %sum = exec.reduce sum %x : f32
  exec.store %sum, %out [1, 0] : memref<16xf32>
}

// A long row is a block's, whose eight warps meet in shared memory.
// CHECK-LABEL: llvm.func @long_rows(
// CHECK-SAME: exec.block = 256 : i64, exec.grid = 16 : i64
// CHECK-COUNT-5: nvvm.shfl.sync bfly
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: nvvm.barrier0
// CHECK: llvm.load {{.*}} !llvm.ptr<3>
// CHECK: nvvm.barrier0
// CHECK: llvm.getelementptr {{.*}} !llvm.ptr<3>
// CHECK: llvm.mlir.global internal @long_rows_shared() {addr_space = 3
exec.kernel @long_rows loops [16, 4096] reduce [1] {
^bb0(%in: memref<65536xf32>, %out: memref<16xf32>):
  %x = exec.load %in [4096, 1] : memref<65536xf32>
  %sum = exec.reduce sum %x : f32
  exec.store %sum, %out [1, 0] : memref<16xf32>
}

// Half of a rotary embedding is masked by whole vectors.
// CHECK-LABEL: llvm.func @shifted_half(
// CHECK: scf.if
// CHECK-NEXT: llvm.getelementptr
// CHECK-NEXT: llvm.load %{{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<8xi16>
exec.kernel @shifted_half loops [32, 64] {
^bb0(%in: memref<2048xbf16>, %out: memref<2048xbf16>):
  %i = exec.index 1
  %half = arith.constant 32 : i32
  %size = arith.constant 64 : i32
  %j = arith.addi %half, %i : i32
  %inside = arith.cmpi slt, %j, %size : i32
  %x = exec.load %in [64, 1] offset 32 if %inside : memref<2048xbf16>
  exec.store %x, %out [64, 1] : memref<2048xbf16>
}

// An odd row has a block, aligned vectors two at a time, and single edges.
// CHECK-LABEL: llvm.func @odd_rows(
// CHECK-SAME: exec.block = 1024 : i64, exec.grid = 16 : i64
// CHECK: scf.for
// CHECK-COUNT-2: llvm.load %{{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<8xi16>
// CHECK-COUNT-2: llvm.store {{.*}} {alignment = 16 : i64} : vector<8xi16>
// CHECK: llvm.load %{{.*}} {alignment = 2 : i64} : !llvm.ptr -> i16
exec.kernel @odd_rows loops [16, 50257] {
^bb0(%logits: memref<804112xbf16>):
  %x = exec.load %logits [50257, 1] : memref<804112xbf16>
  %y = arith.negf %x : f32
  exec.store %y, %logits [50257, 1] : memref<804112xbf16>
}

// 21 blocks share each of 24 tiles of columns, and the last stores the sums.
// CHECK-LABEL: llvm.func @columns(
// CHECK-SAME: exec.block = 256 : i64, exec.grid = 504 : i64
// CHECK: llvm.store {{.*}} !llvm.ptr<1>
// CHECK: nvvm.barrier0
// CHECK: llvm.fence syncscope("device")
// CHECK: llvm.atomicrmw uinc_wrap
// CHECK: llvm.fence syncscope("device")
// CHECK: nvvm.barrier0
// CHECK: scf.if
// CHECK: llvm.load {{.*}} !llvm.ptr<1>
exec.kernel @columns loops [8192, 768] reduce [0] {
^bb0(%in: memref<6291456xf32>, %out: memref<768xf32>):
  %x = exec.load %in [768, 1] : memref<6291456xf32>
  %sum = exec.reduce sum %x : f32
  exec.store %sum, %out [0, 1] : memref<768xf32>
}

// The rows of a scatter are dealt to 1,024 owners, of one warp each.
// CHECK-LABEL: llvm.func @scatter
// CHECK-SAME: exec.block = 256 : i64, exec.grid = 128 : i64
// CHECK: scf.for
// CHECK:   llvm.load {{.*}} -> i32
// CHECK:   arith.remui
// CHECK:   nvvm.vote.sync ballot
// CHECK:   scf.for
// CHECK:     llvm.store {{.*}} : vector<4xf32>
exec.kernel @scatter loops [4096, 128] reduce [0] serial {
^bb0(%ids: memref<4096xi32>, %in: memref<524288xf32>, %table: memref<128000xf32>):
  %id = exec.load %ids [1, 0] : memref<4096xi32>
  %x = exec.load %in [128, 1] : memref<524288xf32>
  exec.store %x, %table [0, 1] row %id * 128 : memref<128000xf32>
}

// -----

// expected-error @below {{needs 4294967296 blocks, but a grid holds 2147483647}}
exec.kernel @too_large loops [4398046511104] {
^bb0(%out: memref<4398046511104xf32>):
  %zero = arith.constant 0.0 : f32
  exec.store %zero, %out [1] : memref<4398046511104xf32>
}
