// RUN: kerf-opt %s --exec-prove-no-races -split-input-file -verify-diagnostics -o /dev/null

// While a collective is in flight, commands may read its source. After the
// wait, they may do anything.
!b = memref<4xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
exec.kernel @move loops [4] {
^bb0(%x: !b, %y: !b, %unused: !b):
  %v = exec.load %x [1] : !b
  exec.store %v, %y [1] : !b
}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  exec.copy %a into %c : !b
  exec.gemm [1, 2, 2, 2] %a, %a into %c : !b, !b, !b
  exec.launch @move(%a, %c, %b) : !b, !b, !b
  exec.attention [1, 4, 4, 1, 1, 1] %a, %a, %a, %c, %c scale 1.0 : !b, !b, !b, !b, !b
  exec.attention [1, 4, 4, 1, 1, 1] %a, %a, %a, %a, %a gradients %a, %c, %c, %c scale 1.0 : !b, !b, !b, !b, !b, !b, !b, !b, !b
  exec.wait 0
  exec.copy %b into %a : !b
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
  // expected-note @+1 {{it races with the all_reduce of 4xf32 over {dp:2} in @f}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{stage 0 (ranks 0 to 1): exec.copy in @f for micro-batch 0 reads @b while a collective in flight writes @b at the same bytes}}
  exec.copy %b into %c : !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.copy %c into %a : !b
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
dist.variable @b private : !b {exec.offset = 16}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @b while a collective in flight writes @b at the same bytes}}
  dist.zero %b : !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{reads @b while a collective in flight writes @b at the same bytes}}
  exec.gemm [1, 2, 2, 2] %c, %b into %c : !b, !b, !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.gemm [1, 2, 2, 2] %c, %c into %a : !b, !b, !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
exec.kernel @move loops [4] {
^bb0(%x: !b, %y: !b, %unused: !b):
  %v = exec.load %x [1] : !b
  exec.store %v, %y [1] : !b
}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{reads @b while a collective in flight writes @b at the same bytes}}
  exec.launch @move(%b, %c, %c) : !b, !b, !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
exec.kernel @move loops [4] {
^bb0(%x: !b, %y: !b, %unused: !b):
  %v = exec.load %x [1] : !b
  exec.store %v, %y [1] : !b
}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.launch @move(%c, %a, %c) : !b, !b, !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.attention [1, 4, 4, 1, 1, 1] %c, %c, %c, %c, %a scale 1.0 : !b, !b, !b, !b, !b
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
dist.variable @b private : !b {exec.offset = 16}
dist.variable @c private : !b {exec.offset = 32}
func.func @f() {
  %a = dist.ref @a : !b
  %b = dist.ref @b : !b
  %c = dist.ref @c : !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %a into %b over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @a while a collective in flight reads @a at the same bytes}}
  exec.attention [1, 4, 4, 1, 1, 1] %c, %c, %c, %c, %c gradients %c, %a, %c, %c scale 1.0 : !b, !b, !b, !b, !b, !b, !b, !b, !b
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A kernel touches only what its loads and stores can reach.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
exec.kernel @fill loops [4] {
^bb0(%y: !w):
  %v = arith.constant 1.0 : f32
  exec.store %v, %y [1] offset 4 : !w
}
func.func @f() {
  %whole = dist.ref @whole : !w
  %low = exec.view %whole at 0 : !w to !b
  exec.collective "all_reduce" %low into %low over (#dist.axes<dp:2>) token 0 : !b, !b
  exec.launch @fill(%whole) : !w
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
dist.variable @whole private : !w {exec.offset = 64}
exec.kernel @fill loops [4] {
^bb0(%y: !w):
  %v = arith.constant 1.0 : f32
  exec.store %v, %y [1] offset 3 : !w
}
func.func @f() {
  %whole = dist.ref @whole : !w
  %low = exec.view %whole at 0 : !w to !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %low into %low over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{exec.launch @fill in @f for micro-batch 0 writes @whole}}
  exec.launch @fill(%whole) : !w
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A row could be any.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
exec.kernel @fill loops [4] {
^bb0(%y: !w):
  %v = arith.constant 1.0 : f32
  %row = exec.index 0
  exec.store %v, %y [1] offset 4 row %row * 1 : !w
}
func.func @f() {
  %whole = dist.ref @whole : !w
  %low = exec.view %whole at 0 : !w to !b
  // expected-note @+1 {{it races with}}
  exec.collective "all_reduce" %low into %low over (#dist.axes<dp:2>) token 0 : !b, !b
  // expected-error @+1 {{writes @whole}}
  exec.launch @fill(%whole) : !w
  exec.wait 0
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}
