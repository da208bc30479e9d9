// RUN: kerf-opt %s --exec-prove-no-races -split-input-file -verify-diagnostics -o /dev/null

// The ways to work in place.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @a private : !b {exec.offset = 0}
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %a = dist.ref @a : !b
  %whole = dist.ref @whole : !w
  %own = exec.view %whole at 0 chunk (#dist.axes<dp:2>) : !w to !b
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) : !b, !b
  exec.collective "all_gather" %own into %whole over (#dist.axes<dp:2>) : !b, !w
  exec.collective "reduce_scatter" %whole into %own over (#dist.axes<dp:2>) : !w, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// The same index, spelled in another way.
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:4>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %own = exec.view %whole at 0 chunk (#dist.axes<dp:2, dp:(2)2>) : !w to memref<2xf32>
  exec.collective "all_gather" %own into %whole over (#dist.axes<dp:4>) : memref<2xf32>, !w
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
func.func @f() {
  %whole = dist.ref @whole : !w
  %low = exec.view %whole at 0 : !w to !b
  %shifted = exec.view %whole at 4 : !w to !b
  // expected-error @+1 {{has a source that overlaps its target; they must lie apart or be the same}}
  exec.collective "all_reduce" %low into %shifted over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// The first chunk is only the first rank's own.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %low = exec.view %whole at 0 : !w to !b
  // expected-error @+1 {{must lie apart, or the smaller be each rank's own chunk of the larger}}
  exec.collective "all_gather" %low into %whole over (#dist.axes<dp:2>) : !b, !w
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}

// -----

// A chunk by other axes.
!b = memref<4xf32>
!w = memref<8xf32>
module attributes {dist.mesh = #dist.axes<dp:2, tp:2>} {
dist.variable @whole private : !w {exec.offset = 64}
func.func @f() {
  %whole = dist.ref @whole : !w
  %own = exec.view %whole at 0 chunk (#dist.axes<tp:2>) : !w to !b
  // expected-error @+1 {{must lie apart, or the smaller be each rank's own chunk of the larger}}
  exec.collective "reduce_scatter" %whole into %own over (#dist.axes<dp:2>) : !w, !b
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
func.func @f() {
  %a = dist.ref @a : !b
  // expected-error @+1 {{has a source that overlaps its target; they must lie apart}}
  exec.collective "all_to_all" %a into %a over (#dist.axes<dp:2>) : !b, !b
  return
}
dist.stage 0 attributes {exec.bytes = 256, exec.offset = 128} {
  dist.run @f micro 0
}
}
