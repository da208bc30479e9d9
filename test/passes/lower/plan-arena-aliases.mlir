// RUN: kerf-opt %s --exec-plan-arena --split-input-file --verify-diagnostics | FileCheck %s

!b = memref<256xf32>

// A buffer lives for as long as a view of it is used.
// CHECK: @viewed() attributes {exec.bytes = 2048 : i64}
func.func @viewed() {
  %0 = exec.alloc : !b
  %half = exec.view %0 at 512 : !b to memref<128xf32>
  %1 = exec.alloc : !b
  dist.zero %1 : !b
  dist.zero %half : memref<128xf32>
  return
}

// A collective keeps its buffer until its own wait, and no longer: the third buffer cannot
// have the place of the first, but the fourth can.
// CHECK: @in_flight() attributes {exec.bytes = 2048 : i64}
// CHECK-NEXT: exec.alloc {exec.offset = 0 : i64}
// CHECK: exec.alloc {exec.offset = 1024 : i64}
// CHECK: exec.alloc {exec.offset = 1024 : i64}
// CHECK: exec.alloc {exec.offset = 0 : i64}
func.func @in_flight() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 over(#dist.axes<dp:2>) token 0 : !b, !b
  %1 = exec.alloc : !b
  exec.collective "all_reduce" %1 into %1 over(#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 1
  %2 = exec.alloc : !b
  exec.wait 0
  %3 = exec.alloc : !b
  exec.copy %2 into %3 : !b
  return
}

dist.stage 0 {
  dist.run @viewed micro 0
  dist.run @in_flight micro 0
}

// -----

// A member takes no room. It lies at its start in a whole bucket, and has no place in a chunk.
// CHECK: @whole {{.*}} {exec.bytes = 1024 : i64, exec.offset = 0 : i64}
// CHECK-NEXT: @a {{.*}} exec.offset = 512 : i64}
// CHECK-NEXT: @chunk {{.*}} {exec.bytes = 512 : i64, exec.offset = 1024 : i64}
// CHECK-NEXT: @b {{.*}} exec.offset = 1024 : i64}
// CHECK-NEXT: @collected {{.*}} {exec.bytes = 2048 : i64, exec.offset = 1536 : i64}
// CHECK-NEXT: @c {{.*}} exec.offset = 2560 : i64}
// CHECK-NEXT: dist.stage 0 attributes {exec.bytes = 3584 : i64,
dist.variable @whole private : memref<512xbf16> stage 0
dist.variable @a weight : memref<200xbf16> stage 0 within @whole at 256
dist.variable @chunk private : memref<128xf32> stage 0 owners <dp:4>
dist.variable @b master : memref<200xf32> stage 0 within @chunk at 256 owners <dp:4>
dist.variable @collected private : memref<512xf32> stage 0 owners <dp:4> in_place
dist.variable @c gradient : memref<200xf32> stage 0 within @collected at 256 owners <dp:4> in_place
dist.stage 0 {
  dist.run @nothing micro 0
}
func.func @nothing() {
  return
}

// -----

// expected-error @+1 {{must lie within a variable that lies within none}}
dist.variable @a weight : memref<200xf32> stage 0 within @missing at 0
