// RUN: kerf-opt %s --exec-prove-collectives -split-input-file -verify-diagnostics -o /dev/null

// The ends may issue it from any function, with any token, and do what they
// like within their own stages. Stages that it does not name stay out.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, tp:4>} {
func.func @tie() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 2] over (#dist.axes<tp:4>) : !b, !b
  return
}
func.func @first() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<tp:2>) : !b, !b
  call @tie() : () -> ()
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 2] over (#dist.axes<tp:2, tp:(2)2>) token 3 : !b, !b
  exec.wait 3
  return
}
dist.stage 0 {
  dist.repeat 2 {
    dist.run @first micro 0
  }
}
dist.stage 1 {
}
dist.stage 2 {
  dist.run @last micro 0
  dist.run @tie micro 1
}
}

// -----

// One stage has lost the first of its two collectives.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<pp:2, tp:4>} {
func.func @first() {
  %0 = exec.alloc : !w
  // expected-error @+1 {{stage 1 (ranks 4 to 7) has no match for the all_reduce of 8xf32 over {} across stages [0, 1] in @first for micro-batch 0, which stage 0 (ranks 0 to 3) issues}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<>) : !w, !w
  return
}
func.func @both() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<tp:4>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
  dist.run @both micro 0
}
// expected-note @+1 {{stage 1 takes part in 1 of 2 such operations}}
dist.stage 1 {
  dist.run @both micro 0
}
}

// -----

// The third of three stages goes round its loop once more.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) has no match for the all_reduce of 4xf32 over {dp:2} across stages [0, 1, 2] in @f for micro-batch 7, which stage 2 (ranks 4 to 5) issues}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
// expected-note @+1 {{stage 0 takes part in 3 of 4}}
dist.stage 0 {
  dist.repeat 3 stride 2 {
    dist.run @f micro 1
  }
}
dist.stage 1 {
  dist.repeat 3 stride 2 {
    dist.run @f micro 1
  }
}
dist.stage 2 {
  dist.repeat 4 stride 2 {
    dist.run @f micro 1
  }
}
}

// -----

// Another kind.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the reduce of 4xf32 over {dp:2} with root 0 across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the broadcast of 4xf32 over {dp:2} with root 0 across stages [0, 1] in @last}}
  exec.collective "reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) root 0 : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "broadcast" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) root 0 : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another root.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the reduce of 4xf32 over {dp:2} with root 0 across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the reduce of 4xf32 over {dp:2} with root 1 across stages [0, 1] in @last}}
  exec.collective "reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) root 0 : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) root 1 : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another reduction.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the all_reduce max of 4xf32 over {dp:2} across stages [0, 1] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" max %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Other axes.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the all_reduce of 4xf32 over {} across stages [0, 1] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another size.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the all_reduce of 8xf32 over {dp:2} across stages [0, 1] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !w
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !w, !w
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another type, of the same width.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the all_reduce of 4xi32 over {dp:2} across stages [0, 1] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : memref<4xi32>
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : memref<4xi32>, memref<4xi32>
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another lane.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the background all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) background : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// Another order of the members.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:2, dp:2>} {
func.func @first() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [0, 1] in @first for micro-batch 0, where stage 1 (ranks 2 to 3) issues the all_reduce of 4xf32 over {dp:2} across stages [1, 0] in @last}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @last() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{the other end}}
  exec.collective "all_reduce" %0 into %0 stages [1, 0] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @first micro 0
}
dist.stage 1 {
  dist.run @last micro 0
}
}

// -----

// A collective of two other stages.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1) issues the all_reduce of 4xf32 over {dp:2} across stages [1, 2] in @f, but is not among those stages}}
  exec.collective "all_reduce" %0 into %0 stages [1, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @f micro 0
}
dist.stage 1 {
}
dist.stage 2 {
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{but there is no stage 3}}
  exec.collective "all_reduce" %0 into %0 stages [0, 3] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @f micro 0
}
dist.stage 1 {
}
dist.stage 2 {
}
}

// -----

!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  // expected-error @+1 {{but it names stage 0 twice}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1, 0] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @f micro 0
}
dist.stage 1 {
}
dist.stage 2 {
}
}

// -----

// Its target would have room for one stage's chunks.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @f() {
  %0 = exec.alloc : !b
  %1 = exec.alloc : !w
  // expected-error @+1 {{but only an all_reduce, a broadcast or a reduce can span stages}}
  exec.collective "all_gather" %0 into %1 stages [0, 1] over (#dist.axes<dp:2>) : !b, !w
  return
}
dist.stage 0 {
  dist.run @f micro 0
}
dist.stage 1 {
}
dist.stage 2 {
}
}

// -----

// Three pairs of stages, in one order.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @a() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @b() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [1, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @c() {
  %0 = exec.alloc : !b
  exec.collective "all_reduce" %0 into %0 stages [0, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @a micro 0
  dist.run @c micro 0
}
dist.stage 1 {
  dist.run @a micro 0
  dist.run @b micro 0
}
dist.stage 2 {
  dist.run @b micro 0
  dist.run @c micro 0
}
}

// -----

// Each pair matches, but no order suits all three.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<pp:3, dp:2>} {
func.func @a() {
  %0 = exec.alloc : !b
  // expected-note @+2 {{stage 0 is blocked in the all_reduce}}
  // expected-error @+1 {{deadlock: stage 0 (ranks 0 to 1) waits for stage 1 (ranks 2 to 3), which waits for stage 2 (ranks 4 to 5), which waits for stage 0}}
  exec.collective "all_reduce" %0 into %0 stages [0, 1] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @b() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{stage 1 is blocked in}}
  exec.collective "all_reduce" %0 into %0 stages [1, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
func.func @c() {
  %0 = exec.alloc : !b
  // expected-note @+1 {{stage 2 is blocked in}}
  exec.collective "all_reduce" %0 into %0 stages [0, 2] over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 {
  dist.run @a micro 0
  dist.run @c micro 0
}
dist.stage 1 {
  dist.run @b micro 0
  dist.run @a micro 0
}
dist.stage 2 {
  dist.run @c micro 0
  dist.run @b micro 0
}
}
