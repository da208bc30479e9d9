// RUN: kerf-opt %s --split-input-file --kerf-prepare=train=false \
// RUN:   --graph-plan='cluster=h100:4 layout=micro=4096' --kerf-partition \
// RUN:   | FileCheck %s --implicit-check-not='dist.{{all|reduce|permute}}'

// One pin spreads backwards to the input, and forwards to the output.
// CHECK: graph.gelu %{{.*}} : tensor<2048x2048xf32>
// CHECK: graph.tanh %{{.*}} : tensor<2048x2048xf32>
// CHECK: dist.shard %{{.*}} <[{tp:(2)2}, {tp:2}]>
!t = tensor<4096x4096xf32>
func.func @main() {
  graph.mesh ["x", "y"] [2, 2]
  %x = graph.input "x" batch 0 : !t
  %0 = graph.gelu %x : !t
  %1 = graph.pin %0 [{y}, {x}] : !t
  %2 = graph.tanh %1 : !t
  graph.output "y" %2 : !t
  return
}

// -----

// From rows to columns is one all-to-all.
// CHECK: dist.all_to_all {{.*}} : tensor<1024x4096xf32> to tensor<4096x1024xf32>
// CHECK: graph.output
!t = tensor<4096x4096xf32>
func.func @main() {
  graph.mesh ["x"] [4]
  %x = graph.input "x" batch 0 : !t
  %0 = graph.pin %x [{x}, {}] : !t
  %1 = graph.pin %0 [{}, {x}] : !t
  graph.output "y" %1 : !t
  return
}

// -----

// A partial result splits what the product sums over, and from there to rows is a
// reduce-scatter.
// CHECK: graph.einsum {{.*}} (tensor<4096x1024xf32>, tensor<1024x4096xf32>)
// CHECK-NEXT: dist.reduce_scatter sum {{.*}} dim 0 over <tp:4>
// CHECK: graph.output
!t = tensor<4096x4096xf32>
func.func @main() {
  graph.mesh ["x"] [4]
  %x = graph.input "x" batch 0 : !t
  %w = graph.parameter "w" normal(1.0) : !t
  %0 = graph.einsum "bi,io->bo" %x, %w : (!t, !t) -> !t
  %1 = graph.pin %0 [{}, {}] sum {x} : !t
  %2 = graph.pin %1 [{x}, {}] : !t
  graph.output "y" %2 : !t
  return
}

// -----

// The rows of one operand and the columns of the other give a block of the product.
// CHECK: graph.einsum {{.*}} (tensor<2048x4096xf32>, tensor<4096x2048xf32>)
// CHECK: graph.output
!t = tensor<4096x4096xf32>
func.func @main() {
  graph.mesh ["x", "y"] [2, 2]
  %x = graph.input "x" batch 0 : !t
  %w = graph.parameter "w" normal(1.0) : !t
  %rows = graph.pin %x [{x}, {}] : !t
  %columns = graph.pin %w [{}, {y}] : !t
  %0 = graph.einsum "bi,io->bo" %rows, %columns : (!t, !t) -> !t
  graph.output "y" %0 : !t
  return
}
