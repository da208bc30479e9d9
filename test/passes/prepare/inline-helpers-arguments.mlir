// RUN: kerf-opt %s --graph-inline-helpers --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=graph.pin --implicit-check-not=func.func

// A parameter's pins move into the layer. Calls that are pinned alike share a copy of it.
// CHECK: func.func private @layer(
// CHECK-NEXT: graph.mul %arg0, %arg1
// CHECK: func.func private @[[PINNED:.*]](
// CHECK-NEXT: %[[W:.*]] = graph.pin %arg1 [{x}]
// CHECK-NEXT: graph.mul %arg0, %[[W]]
// CHECK: func.func @main
// CHECK: %[[V:.*]] = graph.parameter "v"
// CHECK: %[[X:.*]] = graph.pin
// CHECK-NEXT: call @[[PINNED]](%[[X]], %[[V]]) {graph.layer}
// CHECK-NEXT: call @[[PINNED]](
// CHECK-NEXT: call @layer(
!v = tensor<4xf32>
func.func private @layer(%x: !v, %w: !v) -> !v {
  %y = graph.mul %x, %w : !v
  return %y : !v
}
func.func @main() {
  graph.mesh ["x"] [2]
  %x = graph.input "x" : !v
  %v = graph.parameter "v" normal(1.0) : !v
  %w = graph.parameter "w" normal(1.0) : !v
  %px = graph.pin %x [{x}] : !v
  %pv = graph.pin %v [{x}] : !v
  %pw = graph.pin %w [{x}] : !v
  %0 = call @layer(%px, %pv) : (!v, !v) -> !v
  %1 = call @layer(%0, %pw) : (!v, !v) -> !v
  %2 = call @layer(%1, %w) : (!v, !v) -> !v
  graph.output "y" %2 : !v
  return
}

// -----

// An unused argument goes, and so does what computed it. A parameter stays, to be saved.
// CHECK: func.func private @layer(%arg0: tensor<4xf32>, %arg1: tensor<4xf32>)
// CHECK: func.func @main
// CHECK-NEXT: %[[X:.*]] = graph.input
// CHECK-NEXT: graph.parameter "spare"
// CHECK-NEXT: %[[W:.*]] = graph.parameter "w"
// CHECK-NEXT: %[[Y:.*]] = call @layer(%[[X]], %[[W]])
// CHECK-NEXT: call @layer(%[[Y]], %[[W]])
!v = tensor<4xf32>
func.func private @layer(%x: !v, %unused: !v, %w: !v) -> !v {
  %y = graph.mul %x, %w : !v
  return %y : !v
}
func.func @main() {
  %x = graph.input "x" : !v
  %spare = graph.parameter "spare" normal(1.0) : !v
  %w = graph.parameter "w" normal(1.0) : !v
  %0 = call @layer(%x, %spare, %w) : (!v, !v, !v) -> !v
  %1 = graph.tanh %0 : !v
  %2 = call @layer(%0, %1, %w) : (!v, !v, !v) -> !v
  graph.output "y" %2 : !v
  return
}
