// RUN: kerf-opt %s --dist-split-weight-gradients --dist-form-stages | FileCheck %s
// RUN: sed -e 's/"interleaved", dist.chunks = 2/"zero-bubble"/; s/pp:2/pp:4/' %s \
// RUN:   | kerf-opt --dist-split-weight-gradients --dist-form-stages | FileCheck %s --check-prefix=ZERO

!v = tensor<4xf32>
!g = memref<4xf32>

module attributes {dist.mesh = #dist.axes<pp:2, micro:1001>,
                   dist.schedule = "interleaved", dist.chunks = 2} {

func.func private @layer(%x: !v, %w: !v) -> !v {
  %y = graph.mul %x, %w : !v
  return %y : !v
}

func.func private @layer_backward(%dy: !v, %x: !v, %w: !v, %dw: !g) -> !v {
  %0 = graph.mul %dy, %x : !v
  dist.accumulate %0, %dw : !v, !g
  %dx = graph.mul %dy, %w : !v
  return %dx : !v
}

// Parts 0 and 2 share a weight. So do parts 1 and 3.
func.func @main() {
  %input = graph.input "x" : !v
  %even = graph.parameter "even" normal(1.0) : !v
  %odd = graph.parameter "odd" normal(1.0) : !v
  %x = dist.shard %input <[{}]> : !v to !v
  %a = dist.shard %even <[{}], sum {micro:1001}> : !v to !v
  %b = dist.shard %odd <[{}], sum {micro:1001}> : !v to !v
  %da = dist.gradient %a : !v to !g
  %db = dist.gradient %b : !v to !g
  %0 = call @layer(%x, %a) {dist.stage = 0} : (!v, !v) -> !v
  %1 = call @layer(%0, %b) {dist.stage = 1} : (!v, !v) -> !v
  %2 = call @layer(%1, %a) {dist.stage = 2} : (!v, !v) -> !v
  %3 = call @layer(%2, %b) {dist.stage = 3} : (!v, !v) -> !v
  %d2 = call @layer_backward(%3, %2, %b, %db) {dist.backward, dist.stage = 3} : (!v, !v, !v, !g) -> !v
  %d1 = call @layer_backward(%d2, %1, %a, %da) {dist.backward, dist.stage = 2} : (!v, !v, !v, !g) -> !v
  %d0 = call @layer_backward(%d1, %0, %b, %db) {dist.backward, dist.stage = 1} : (!v, !v, !v, !g) -> !v
  %dx = call @layer_backward(%d0, %x, %a, %da) {dist.backward, dist.stage = 0} : (!v, !v, !v, !g) -> !v
  graph.update sgd %a : !v
  graph.update sgd %b : !v
  return
}

}

// A stage's parts share its weight and gradient.
// CHECK-LABEL: func.func @forward0
// CHECK: dist.ref @[[W:weight.[0-9]+]]
// CHECK-LABEL: func.func @backward0
// CHECK: dist.ref @[[DW:gradient.[0-9]+]]
// CHECK-LABEL: func.func @forward2
// CHECK: dist.ref @[[W]]
// CHECK-LABEL: func.func @backward2
// CHECK: dist.ref @[[DW]]
// CHECK-LABEL: func.func @update0
// CHECK-NEXT: dist.update "sgd" @[[W]], @[[DW]]{{$}}
// CHECK-NEXT: return

// The loop takes a group of two micro-batches through both chunks, and both neighbours are
// stage 1. The last micro-batch, which is a group of its own, comes after it.
// CHECK-LABEL: dist.stage 0
// CHECK: dist.repeat 499 stride 2 {
// CHECK: dist.run @forward0 micro 2
// CHECK: dist.run @backward2 micro 0
// CHECK: dist.run @forward0 micro 3
// CHECK-NEXT: dist.exchange beside {
// CHECK-NEXT: dist.send @{{.*}} to 1 micro 3
// CHECK-NEXT: dist.receive @{{.*}} from 1 micro 2
// CHECK-NEXT: }
// CHECK-NEXT: dist.run @backward2 micro 1
// CHECK-NEXT: dist.exchange beside {
// CHECK: }
// CHECK-NEXT: dist.run @forward2 micro 2
// CHECK: dist.run @backward0 micro 0
// CHECK: dist.run @forward2 micro 3
// CHECK: dist.run @backward0 micro 1
// CHECK-NEXT: }
// CHECK-NOT: dist.repeat
// CHECK: dist.run @backward0 micro 1000
// CHECK-NEXT: dist.run @end0

// With four stages, stage 2 puts its weights' gradients off by two micro-batches, and so keeps
// three copies of what they need.
// ZERO-LABEL: func.func @weights2
// ZERO-NEXT: dist.ref @[[KEPT:private.[0-9]+]]
// ZERO: call @layer_weights
// ZERO: dist.variable @[[KEPT]] private : memref<4xf32> stage 2 slots 3

// ZERO-LABEL: dist.stage 2
// ZERO: dist.repeat 996 {
// ZERO-NEXT: dist.exchange beside {
// ZERO: dist.run @weights2 micro 1
// ZERO-NEXT: dist.run @forward2 micro 5
// ZERO: dist.run @backward2 micro 4
// ZERO-NEXT: }

// The last run stays out of any loop.
// ZERO: dist.run @backward2 micro 1000
// ZERO: dist.run @weights2 micro 1000
// ZERO-NEXT: dist.run @end2
