// RUN: kerf-opt %s --exec-prove-no-races -split-input-file -verify-diagnostics -o /dev/null

// Variables may share bytes.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @bucket private : !w {exec.offset = 0}
dist.variable @part private : !b {exec.offset = 16}
func.func @f() {
  %bucket = dist.ref @bucket : !w
  %part = dist.ref @part : !b
  %low = exec.view %bucket at 0 : !w to !b
  exec.collective "all_reduce" %low into %low over (#dist.axes<dp:2>) token 0 : !b, !b
  dist.zero %part : !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @bucket private : !w {exec.offset = 0}
dist.variable @part private : !b {exec.offset = 12}
func.func @f() {
  %bucket = dist.ref @bucket : !w
  %part = dist.ref @part : !b
  %low = exec.view %bucket at 0 : !w to !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %low into %low over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @part while a collective in flight reads @bucket at the same bytes}}
  dist.zero %part : !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// An argument is its caller's buffer.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
func.func @clear(%x: !b) {
  dist.zero %x : !b
  return
}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  call @clear(%b) {exec.offset = 0} : (!b) -> ()
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @clear(%x: !b) {
  // expected-error @+1 {{dist.zero in @clear for micro-batch 0 writes @a}}
  dist.zero %x : !b
  return
}
func.func @f() {
  %a = dist.ref @a : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  call @clear(%a) {exec.offset = 0} : (!b) -> ()
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A collective may outlive its function, if the frame is left alone.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
func.func @start() {
  %t = exec.alloc {exec.offset = 0} : !b
  exec.collective "all_reduce" %t into %t over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
func.func @work() {
  %t = exec.alloc {exec.offset = 16} : !b
  dist.zero %t : !b
  return
}
func.func @f() {
  call @start() {exec.offset = 32} : () -> ()
  call @work() {exec.offset = 0} : () -> ()
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
func.func @start() {
  %t = exec.alloc {exec.offset = 0} : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %t into %t over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
func.func @work() {
  %t = exec.alloc {exec.offset = 16} : !b
  // expected-error @+1 {{writes the frame of @work while a collective in flight reads the frame of @start at the same bytes}}
  dist.zero %t : !b
  return
}
func.func @f() {
  call @start() {exec.offset = 32} : () -> ()
  call @work() {exec.offset = 16} : () -> ()
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A collective keeps its slot, 1, while later micro-batches use 0 and 2.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b slots 3 {exec.bytes = 16, exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
func.func @clear() {
  %a = dist.ref @a : !b
  dist.zero %a : !b
  return
}
func.func @finish() {
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @start micro 4
  dist.repeat 2 stride 2 {
    dist.run @clear micro 3
  }
  dist.run @finish micro 0
}
}

// -----

// The third comes round to it.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b slots 3 {exec.bytes = 16, exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
func.func @clear() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{dist.zero in @clear for micro-batch 7 writes @a}}
  dist.zero %a : !b
  return
}
func.func @finish() {
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @start micro 4
  dist.repeat 3 stride 2 {
    dist.run @clear micro 3
  }
  dist.run @finish micro 0
}
}

// -----

// The two halves of a rank's chunk move together.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %own = exec.view %whole at 0 chunk (#dist.axes<dp:2>) : !w to !b
  %x = exec.view %own at 0 : !b to memref<2xf32>
  %y = exec.view %own at 8 : !b to memref<2xf32>
  exec.collective "all_reduce" %x into %x over (#dist.axes<dp:2>) token 0 : memref<2xf32>, memref<2xf32>
  dist.zero %y : memref<2xf32>
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// Only the last rank's chunk is the upper half.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %own = exec.view %whole at 0 chunk (#dist.axes<dp:2>) : !w to !b
  %high = exec.view %whole at 16 : !w to !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %own into %own over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @whole}}
  dist.zero %high : !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// Chunks of different lengths, apart on each rank: bytes 0 to 4 and 4 to 16 on
// the first, and 4 to 8 and 16 to 28 on the second.
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %x = exec.view %whole at 0 chunk (#dist.axes<dp:2>) : !w to memref<1xf32>
  %y = exec.view %whole at 4 chunk (#dist.axes<dp:2>) : !w to memref<3xf32>
  exec.collective "all_reduce" %x into %x over (#dist.axes<dp:2>) token 0 : memref<1xf32>, memref<1xf32>
  dist.zero %y : memref<3xf32>
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// By different axes, they meet on the rank with dp=1 and tp=0.
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2, tp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %x = exec.view %whole at 0 chunk (#dist.axes<dp:2>) : !w to memref<1xf32>
  %y = exec.view %whole at 4 chunk (#dist.axes<tp:2>) : !w to memref<3xf32>
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %x into %x over (#dist.axes<dp:2>) token 0 : memref<1xf32>, memref<1xf32>
  // expected-error @+1 {{writes @whole}}
  dist.zero %y : memref<3xf32>
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// The arena's last bytes.
!b = memref<4xf32>
dist.variable @a private : !b slots 3 {exec.bytes = 16, exec.offset = 208}
func.func @f() {
  %a = dist.ref @a : !b
  %t = exec.alloc {exec.offset = 112} : !b
  exec.copy %a into %t : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}

// -----

!b = memref<4xf32>
func.func @f() {
  %t = exec.alloc {exec.offset = 116} : !b
  // expected-error @+1 {{stage 0 (rank 0): dist.zero in @f for micro-batch 0 writes the frame of @f at bytes 244 to 260, outside the arena of 256 bytes}}
  dist.zero %t : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}

// -----

// Every slot must fit.
!b = memref<4xf32>
dist.variable @a private : !b slots 3 {exec.bytes = 16, exec.offset = 224}
func.func @f() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{writes @a at bytes 224 to 272, outside the arena}}
  dist.zero %a : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2>} {
dist.variable @a private : !b stage 0 {exec.offset = 0}
func.func @f() {
  // expected-error @+1 {{stage 1 (rank 1) uses @a, which lies in the arena of stage 0}}
  %a = dist.ref @a : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
dist.stage 1 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

!b = memref<4xf32>
func.func @f() {
  // expected-error @+1 {{exec.alloc in @f needs an exec.offset of 0 or more; run --exec-plan-arena first}}
  %0 = exec.alloc : !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}

// -----

// expected-error @+1 {{dist.stage needs an exec.bytes}}
dist.stage 0 {
}

// -----

!b = memref<4xf32>
func.func @make() -> !b {
  %t = exec.alloc {exec.offset = 0} : !b
  return %t : !b
}
func.func @f() {
  // expected-error @+1 {{runs func.call in @f, which has results; run --exec-bufferize first}}
  %0 = call @make() {exec.offset = 0} : () -> !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
