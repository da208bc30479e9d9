// RUN: kerf-opt %s --dist-close-pullbacks | FileCheck %s
// RUN: sed 's/recompute = "full"/recompute = "most"/' %s | not kerf-opt --dist-close-pullbacks 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BAD

// BAD: 'func.call' op has dist.recompute = "most"; use none, selective or full

!half = tensor<2x8xf32>
!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

// Without recomputation, both values that the pullback uses are saved.
// CHECK-LABEL: func.func @layer(
// CHECK: %[[ALL:.*]] = dist.all_gather
// CHECK: %[[T:.*]] = graph.tanh
// CHECK: return %{{.*}}, %[[T]], %[[ALL]] :
// CHECK-LABEL: func.func private @layer_backward(
// CHECK-NOT: dist.recompute

// Full recomputation saves nothing. Each op comes once, when it is first needed, and the last
// one, which only the result needs, not at all.
// CHECK-LABEL: func.func @layer_full(
// CHECK-SAME: {graph.parameter}) -> tensor<2x8xf32> {
// CHECK-LABEL: func.func private @layer_full_backward(
// CHECK-SAME: %arg0: tensor<2x8xf32>, %arg1: tensor<2x8xf32>, %arg2: tensor<8x8xf32>, %arg3: memref<64xf32>)
// CHECK-NEXT: %[[DU:.*]] = dist.all_gather %arg0
// CHECK-NEXT: %[[ALL:.*]] = dist.all_gather %arg1 {{.*}} {dist.recompute = "full"}
// CHECK-NEXT: %[[H:.*]] = graph.einsum "bi,io->bo" %[[ALL]], %arg2 {dist.recompute = "full"}
// CHECK-NEXT: %[[T:.*]] = graph.tanh %[[H]]
// CHECK-NEXT: %[[DH:.*]] = graph.mul %[[DU]], %[[T]]
// CHECK-NEXT: %[[DW:.*]] = graph.einsum "bi,bo->io" %[[ALL]], %[[DH]] :
// CHECK-NEXT: dist.accumulate %[[DW]], %arg3
// CHECK-NEXT: return

// Selective recomputation saves the GEMM's result, and gathers again.
// CHECK-LABEL: func.func @layer_selective(
// CHECK: %[[H:.*]] = graph.einsum
// CHECK: return %{{.*}}, %[[H]] :
// CHECK-LABEL: func.func private @layer_selective_backward(
// CHECK-NEXT: dist.all_gather %arg0
// CHECK-NEXT: graph.tanh %arg1
// CHECK-NEXT: graph.mul
// CHECK-NEXT: dist.all_gather %arg2
// CHECK-NEXT: graph.einsum "bi,bo->io"
func.func @layer(%x: !half, %w: !w {graph.parameter}) -> (!half, !graph.pullback) {
  %all = dist.all_gather %x dim 0 over <tp:2> : !half to !x
  %h = graph.einsum "bi,io->bo" %all, %w : (!x, !w) -> !x
  %t = graph.tanh %h : !x
  %y = dist.reduce_scatter sum %t dim 0 over <tp:2> : !x to !half
  %back = graph.pullback {
  ^bb0(%dy: !half):
    %dt = dist.all_gather %dy dim 0 over <tp:2> : !half to !x
    %dh = graph.mul %dt, %t : !x
    %dw = graph.einsum "bi,bo->io" %all, %dh : (!x, !x) -> !w
    graph.accumulate %dw for %w : !w, !w
    graph.yield
  }
  return %y, %back : !half, !graph.pullback
}

// Calls that recompute alike share their functions.
// CHECK-LABEL: @main
// CHECK: call @layer(
// CHECK-NEXT: call @layer_selective(
// CHECK-NEXT: call @layer_full(
// CHECK-NEXT: call @layer_full(
// CHECK: call @layer_backward(
// CHECK: call @layer_selective_backward(
// CHECK-COUNT-2: call @layer_full_backward(
func.func @main() {
  %x = graph.input "x" : !half
  %w = graph.parameter "w" normal(1.0) : !w
  %a:2 = call @layer(%x, %w) : (!half, !w) -> (!half, !graph.pullback)
  %b:2 = call @layer(%x, %w) {dist.recompute = "selective"} : (!half, !w) -> (!half, !graph.pullback)
  %c:2 = call @layer(%x, %w) {dist.recompute = "full"} : (!half, !w) -> (!half, !graph.pullback)
  %d:2 = call @layer(%x, %w) {dist.recompute = "full"} : (!half, !w) -> (!half, !graph.pullback)
  graph.pull %a#1(%x) : (!half) -> ()
  graph.pull %b#1(%x) : (!half) -> ()
  graph.pull %c#1(%x) : (!half) -> ()
  graph.pull %d#1(%x) : (!half) -> ()
  return
}
