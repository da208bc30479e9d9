// RUN: kerf-opt %s --exec-plan-arena | FileCheck %s

!b = memref<256xf32>

// What every stage has comes first. Slots are aligned.
// CHECK: @saved {{.*}} {exec.bytes = 512 : i64, exec.offset = 256 : i64}
// CHECK: @rate {{.*}} {exec.bytes = 256 : i64, exec.offset = 0 : i64}
dist.variable @saved private : memref<100xf32> stage 0 slots 2
dist.variable @rate learning_rate : memref<1xf32>

// The third buffer takes the place of the first.
// CHECK: @chain() attributes {exec.bytes = 2048 : i64}
// CHECK: exec.alloc {exec.offset = 0 : i64}
// CHECK: exec.alloc {exec.offset = 1024 : i64}
// CHECK: exec.alloc {exec.offset = 0 : i64}
func.func @chain() {
  %0 = exec.alloc : !b
  %1 = exec.alloc : !b
  exec.copy %0 into %1 : !b
  %2 = exec.alloc : !b
  exec.copy %1 into %2 : !b
  return
}

// CHECK: @forward() attributes {exec.bytes = 3072 : i64}
// CHECK: exec.alloc {exec.offset = 2048 : i64}
// CHECK: call @chain() {exec.offset = 0 : i64}
func.func @forward() {
  %0 = exec.alloc : !b
  call @chain() : () -> ()
  dist.zero %0 : !b
  return
}

// CHECK: dist.stage 0 attributes {exec.bytes = 4352 : i64, exec.offset = 1280 : i64}
dist.stage 0 {
  dist.run @forward micro 0
}
