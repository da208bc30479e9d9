// RUN: kerf-opt %s --exec-prove-no-races -split-input-file -verify-diagnostics -o /dev/null

// A lane runs its collectives one after another.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 background : !b, !b
  exec.collective "all_reduce" %b into %a over (#dist.axes<dp:2>) token 1 background : !b, !b
  exec.wait 0
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// The other lane runs beside it.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 background : !b, !b
  // expected-error @+1 {{reads @b while a collective in flight writes @b at the same bytes}}
  exec.collective "all_reduce" %b into %c over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 0
  exec.wait 1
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 background : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.collective "all_reduce" %c into %a over (#dist.axes<dp:2>) : !b, !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// Both lanes may read one buffer.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 background : !b, !b
  exec.collective "all_reduce" %a into %c over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 0
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A wait also ends the earlier collectives of its lane. So does a collective
// without a token.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  exec.collective "all_reduce" %b into %b over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 1
  dist.zero %a : !b
  exec.collective "all_reduce" %b into %b over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.collective "all_reduce" %c into %c over (#dist.axes<dp:2>) : !b, !b
  dist.zero %b : !b
  exec.wait 0
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// But not the later ones.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %b into %b over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 0
  // expected-error @+1 {{writes @b}}
  dist.zero %b : !b
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// Nor those of the other lane.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 background : !b, !b
  exec.collective "all_reduce" %b into %b over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 1
  exec.collective "all_reduce" %c into %c over (#dist.axes<dp:2>) : !b, !b
  // expected-error @+1 {{writes @a}}
  dist.zero %a : !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// Only the root reads a broadcast's source, or writes the target of a reduce.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  exec.collective "broadcast" %a into %b over (#dist.axes<dp:2>) root 0 token 0 : !b, !b
  exec.collective "reduce" %c into %a over (#dist.axes<dp:2>) root 1 token 1 background : !b, !b
  exec.wait 0
  exec.wait 1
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "broadcast" %a into %b over (#dist.axes<dp:2>) root 1 token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.collective "reduce" %c into %a over (#dist.axes<dp:2>) root 1 token 1 background : !b, !b
  exec.wait 0
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A token may be waited for in another run, and is then free again.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 7 : !b, !b
  return
}
func.func @finish() {
  exec.wait 7
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.repeat 3 {
    dist.run @start micro 0
    dist.run @finish micro 0
  }
}
}

// -----

// The second turn of a loop finds the token taken.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  // expected-note @+2 {{held by the all_reduce of 4xf32 over {dp:2} in @start}}
  // expected-error @+1 {{in @start for micro-batch 1 takes token 7 before an exec.wait has freed it}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 7 : !b, !b
  return
}
func.func @finish() {
  exec.wait 7
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.repeat 2 {
    dist.run @start micro 0
  }
  dist.run @finish micro 0
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @start() {
  %a = dist.ref @a : !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 7 : !b, !b
  return
}
func.func @finish() {
  // expected-error @+1 {{stage 0 (ranks 0 to 1): exec.wait in @finish for micro-batch 1 waits for token 7, which no collective holds}}
  exec.wait 7
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @start micro 0
  dist.repeat 2 {
    dist.run @finish micro 0
  }
}
}

// -----

// Even a collective that is known to have finished holds its token.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @f() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) ends its step with no exec.wait for token 0, of the all_reduce of 4xf32 over {dp:2} in @f}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 1 : !b, !b
  exec.wait 1
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A function that was safe before is not with something in flight.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
func.func @clear() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{dist.zero in @clear for micro-batch 2 writes @a}}
  dist.zero %a : !b
  return
}
func.func @start() {
  %a = dist.ref @a : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) token 0 : !b, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @clear micro 0
  dist.run @start micro 1
  dist.run @clear micro 2
}
}
