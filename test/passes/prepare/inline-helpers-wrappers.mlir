// RUN: kerf-opt %s --graph-inline-helpers --graph-fold-repeats | FileCheck %s --implicit-check-not=@model --implicit-check-not=@unrolled

!x = tensor<4x3xf32>
!w = tensor<3x3xf32>

func.func private @dense(%x: !x, %w: !w) -> !x {
  %y = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  return %y : !x
}

// Called once, but no larger than @dense is, so it stays a layer.
func.func private @head(%x: !x, %w: !w) -> !x {
  %h = call @dense(%x, %w) : (!x, !w) -> !x
  %y = graph.tanh %h : !x
  return %y : !x
}

func.func private @unrolled(%x: !x, %a: !w, %b: !w, %c: !w) -> !x {
  %0 = graph.einsum "bi,oi->bo" %x, %a : (!x, !w) -> !x
  %1 = graph.einsum "bi,oi->bo" %0, %b : (!x, !w) -> !x
  %2 = graph.einsum "bi,oi->bo" %1, %c : (!x, !w) -> !x
  return %2 : !x
}

func.func private @model(%x: !x, %a: !w, %b: !w, %c: !w) -> !x {
  %0 = call @dense(%x, %a) : (!x, !w) -> !x
  %1 = call @dense(%0, %b) : (!x, !w) -> !x
  %2 = call @unrolled(%1, %a, %b, %c) : (!x, !w, !w, !w) -> !x
  %3 = call @head(%2, %c) : (!x, !w) -> !x
  return %3 : !x
}

// CHECK-LABEL: func @main
// CHECK-COUNT-2: call @dense({{.*}}) {graph.layer}
// CHECK-COUNT-3: call @layer({{.*}}) {graph.layer, graph.products = 1 : i64}
// CHECK-NEXT: call @head({{.*}}) {graph.layer}
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %a = graph.parameter "a" normal(1.0) : !w
  %b = graph.parameter "b" normal(1.0) : !w
  %c = graph.parameter "c" normal(1.0) : !w
  %y = call @model(%x, %a, %b, %c) : (!x, !w, !w, !w) -> !x
  graph.output "y" %y : !x
  return
}
