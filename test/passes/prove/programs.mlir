// RUN: kerf-opt %s --exec-prove-collectives -split-input-file -verify-diagnostics -o /dev/null

// Parts of the mesh's axes, through calls, with the stages in any order.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:3, tp:4, micro:2>} {
func.func @inner() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<dp:3, tp:(2)2>) : !b, !b
  return
}
func.func @f() {
  call @inner() : () -> ()
  call @inner() : () -> ()
  return
}
dist.stage 1 {
  dist.run @f micro 0
}
dist.stage 0 {
  dist.run @f micro 0
}
}

// -----

// An axis that the mesh lacks.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {dp:2} in @f, but {dp:2} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// A part that does not divide its axis.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {tp:3} in @f, but {tp:3} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<tp:3>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// A part past the end of its axis.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {tp:(4)2} in @f, but {tp:(4)2} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<tp:(4)2>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// Micro-batches follow one another in time.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {micro:2} in @f, but {micro:2} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<micro:2>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// So do the steps of a GEMM.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {step:2} in @f, but {step:2} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<step:2>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// Stages run different programs; `stages` spans them.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4, micro:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 1 (ranks 4 to 7) runs the all_reduce of 4xf32 over {pp:2} in @f, but {pp:2} is no part of a stage's devices}}
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<pp:2>) : !b, !b
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

// A chunk needs an index too.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<tp:4>} {
func.func @f() {
  %0 = exec.alloc : !w
  // expected-error @+1 {{stage 0 (ranks 0 to 3) runs exec.view in @f, but {dp:2} is no part}}
  %1 = exec.view %0 at 0 chunk (#dist.axes<dp:2>) : !w to !b
  return
}
dist.stage 0 {
  dist.run @f micro 0
}
}

// -----

// expected-error @+1 {{a mesh with pp=3 needs one dist.stage for each index from 0 to 2, not for 0, 2, 2}}
module attributes {dist.mesh = #dist.axes<pp:3>} {
dist.stage 0 {
}
dist.stage 2 {
}
dist.stage 2 {
}
}

// -----

// The ranks of a stage need not be neighbours.
module attributes {dist.mesh = #dist.axes<dp:4, pp:2, tp:2>} {
func.func @f() {
  // expected-error @+1 {{stage 1 (ranks 2 to 3, 6 to 7, 10 to 11, ...) never ends: @f recurses}}
  call @f() : () -> ()
  return
}
dist.stage 0 {
}
dist.stage 1 {
  dist.run @f micro 0
}
}

// -----

func.func private @f()
dist.stage 0 {
  // expected-error @+1 {{stage 0 (rank 0) runs @f, which needs a body of one block}}
  dist.run @f micro 0
}

// -----

func.func @f() {
  // expected-error @+1 {{stage 0 (rank 0) runs arith.constant in @f, which is no command}}
  %0 = arith.constant 0 : i32
  return
}
dist.stage 0 {
  dist.run @f micro 0
}

// -----

dist.stage 0 {
  // expected-error @+1 {{stage 0 (rank 0) has exec.wait in its schedule; it belongs in a function}}
  exec.wait 0
}
