// Two row-parallel branches are added while still partial, and reduced once.
// RUN: kerf-opt %s --kerf-prepare=train=false --graph-plan='cluster=cpu:2 layout=tp=2,scheme=auto' \
// RUN:   --kerf-partition | FileCheck %s --implicit-check-not='dist.{{all|reduce}}'

!x = tensor<64x256xf32>
!h = tensor<64x2048xf32>
!up = tensor<256x2048xf32>
!down = tensor<2048x256xf32>

func.func @branch(%x: !x, %up: !up, %down: !down) -> !x {
  %0 = graph.einsum "bi,ih->bh" %x, %up : (!x, !up) -> !h
  %1 = graph.gelu %0 : !h
  %2 = graph.einsum "bh,ho->bo" %1, %down : (!h, !down) -> !x
  return %2 : !x
}

// CHECK: %[[SUM:.*]] = graph.add
// CHECK-NEXT: dist.all_reduce sum %[[SUM]]
func.func @layer(%x: !x, %a: !up, %b: !down, %c: !up, %d: !down) -> !x {
  %0 = call @branch(%x, %a, %b) : (!x, !up, !down) -> !x
  %1 = call @branch(%x, %c, %d) : (!x, !up, !down) -> !x
  %2 = graph.add %0, %1 : !x
  return %2 : !x
}

func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %a = graph.parameter "a" normal(0.1) : !up
  %b = graph.parameter "b" normal(0.1) : !down
  %c = graph.parameter "c" normal(0.1) : !up
  %d = graph.parameter "d" normal(0.1) : !down
  %y = call @layer(%x, %a, %b, %c, %d) : (!x, !up, !down, !up, !down) -> !x
  graph.output "y" %y : !x
  return
}
