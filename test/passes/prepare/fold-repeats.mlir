// RUN: kerf-opt %s --split-input-file --graph-fold-repeats --graph-outline-blocks | FileCheck %s

// A scale that differs by layer is an argument, which the set-up supplies. The mask is
// written inside the first layer, and each layer computes it again from the input.
// CHECK-LABEL: module @shared
// CHECK: func private @layer(
// CHECK-NEXT: graph.einsum
// CHECK-NEXT: graph.mul
// CHECK-NEXT: graph.exp
// CHECK-NEXT: graph.mul
// CHECK-NEXT: return
// CHECK: func @main
// CHECK: %[[MASK:.*]] = graph.input "mask"
// CHECK: %[[SCALE:.*]]:3 = call @setup()
// CHECK-NEXT: call @layer({{.*}}, %[[SCALE]]#0, %[[MASK]]) {graph.layer}
// CHECK-NEXT: call @layer({{.*}}, %[[SCALE]]#1, %[[MASK]]) {graph.layer}
// CHECK-NEXT: call @layer({{.*}}, %[[SCALE]]#2, %[[MASK]]) {graph.layer}
!x = tensor<4x3xf32>
!w = tensor<3x3xf32>
!n = tensor<f32>
module @shared {
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %logMask = graph.input "mask" batch 0 : !x
  %w0 = graph.parameter "w0" normal(1.0) : !w
  %w1 = graph.parameter "w1" normal(1.0) : !w
  %w2 = graph.parameter "w2" normal(1.0) : !w
  %h0 = graph.einsum "bi,io->bo" %x, %w0 : (!x, !w) -> !x
  %c0 = graph.constant dense<1.0> : !n
  %s0 = graph.mul %h0, %c0 : (!x, !n) -> !x
  %mask = graph.exp %logMask : !x
  %y0 = graph.mul %s0, %mask : !x
  %h1 = graph.einsum "bi,io->bo" %y0, %w1 : (!x, !w) -> !x
  %c1 = graph.constant dense<0.5> : !n
  %s1 = graph.mul %h1, %c1 : (!x, !n) -> !x
  %y1 = graph.mul %s1, %mask : !x
  %h2 = graph.einsum "bi,io->bo" %y1, %w2 : (!x, !w) -> !x
  %c2 = graph.constant dense<0.25> : !n
  %s2 = graph.mul %h2, %c2 : (!x, !n) -> !x
  %y2 = graph.mul %s2, %mask : !x
  graph.output "y" %y2 : !x
  return
}
}

// -----

// The cuts are at the narrow places, though those at the wide ones would give three calls.
// The halves that are left over are too small to be layers.
// CHECK-LABEL: module @narrow
// CHECK: func private @layer(%{{.*}}: tensor<4x2xf32>, {{.*}}) -> tensor<4x2xf32>
// CHECK: func @main
// CHECK: call @block({{.*}}) :
// CHECK-COUNT-2: call @layer({{.*}}) {graph.layer}
// CHECK-NEXT: call @block{{.*}}) :
!wide = tensor<4x9xf32>
!narrow = tensor<4x2xf32>
!down = tensor<9x2xf32>
!up = tensor<2x9xf32>
module @narrow {
func.func @main() {
  %x = graph.input "x" batch 0 : !wide
  %d0 = graph.parameter "d0" normal(1.0) : !down
  %u0 = graph.parameter "u0" normal(1.0) : !up
  %d1 = graph.parameter "d1" normal(1.0) : !down
  %u1 = graph.parameter "u1" normal(1.0) : !up
  %d2 = graph.parameter "d2" normal(1.0) : !down
  %u2 = graph.parameter "u2" normal(1.0) : !up
  %0 = graph.einsum "bi,io->bo" %x, %d0 : (!wide, !down) -> !narrow
  %1 = graph.einsum "bi,io->bo" %0, %u0 : (!narrow, !up) -> !wide
  %2 = graph.einsum "bi,io->bo" %1, %d1 : (!wide, !down) -> !narrow
  %3 = graph.einsum "bi,io->bo" %2, %u1 : (!narrow, !up) -> !wide
  %4 = graph.einsum "bi,io->bo" %3, %d2 : (!wide, !down) -> !narrow
  %5 = graph.einsum "bi,io->bo" %4, %u2 : (!narrow, !up) -> !wide
  graph.output "y" %5 : !wide
  return
}
}

// -----

// Layers that differ in an attribute take turns, with a function for each kind. A weight's
// transpose goes with its layer, wherever it is written.
// CHECK-LABEL: module @kinds
// CHECK: func private @layer(
// CHECK-NEXT: graph.copy "ij->ji"
// CHECK: func @main
// CHECK: call @layer(
// CHECK-NEXT: call @layer_0(
// CHECK-NEXT: call @layer(
// CHECK-NEXT: call @layer_0(
!x = tensor<4x3xf32>
!w = tensor<3x3xf32>
module @kinds {
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %w0 = graph.parameter "w0" normal(1.0) : !w
  %w1 = graph.parameter "w1" normal(1.0) : !w
  %w2 = graph.parameter "w2" normal(1.0) : !w
  %w3 = graph.parameter "w3" normal(1.0) : !w
  %t0 = graph.copy "ij->ji" %w0 : !w
  %t1 = graph.copy "ij->ji" %w1 : !w
  %t2 = graph.copy "ij->ji" %w2 : !w
  %t3 = graph.copy "ij->ji" %w3 : !w
  %0 = graph.einsum "bi,io->bo" %x, %t0 : (!x, !w) -> !x
  %1 = graph.rms_norm %0 epsilon 0.5 : (!x) -> !x
  %2 = graph.einsum "bi,io->bo" %1, %t1 : (!x, !w) -> !x
  %3 = graph.rms_norm %2 epsilon 0.25 : (!x) -> !x
  %4 = graph.einsum "bi,io->bo" %3, %t2 : (!x, !w) -> !x
  %5 = graph.rms_norm %4 epsilon 0.5 : (!x) -> !x
  %6 = graph.einsum "bi,io->bo" %5, %t3 : (!x, !w) -> !x
  %7 = graph.rms_norm %6 epsilon 0.25 : (!x) -> !x
  graph.output "y" %7 : !x
  return
}
}

// -----

// Branches side by side are not folded.
// CHECK-LABEL: module @branches
// CHECK-NOT: @layer
!x = tensor<4x3xf32>
!w = tensor<3x3xf32>
module @branches {
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %w0 = graph.parameter "w0" normal(1.0) : !w
  %w1 = graph.parameter "w1" normal(1.0) : !w
  %0 = graph.einsum "bi,io->bo" %x, %w0 : (!x, !w) -> !x
  %1 = graph.add %x, %0 : !x
  %2 = graph.einsum "bi,io->bo" %x, %w1 : (!x, !w) -> !x
  %3 = graph.add %1, %2 : !x
  graph.output "y" %3 : !x
  return
}
}
