// Left to itself, the planner finds that column, GeLU, row needs one all-reduce.
// RUN: kerf-opt %examples/mlp.mlir --kerf-prepare \
// RUN:   --graph-plan='cluster=cpu:2 layout=tp=2,scheme=auto,micro=16' -o %t
// RUN: FileCheck %s --check-prefix=PLAN < %t
// RUN: kerf-opt %t --kerf-partition | FileCheck %s --implicit-check-not='dist.{{all|reduce}}'

// PLAN: dist.mesh = #dist.axes<pp:1, dp:1, cp:1, tp:2, micro:1>
// PLAN: graph.einsum "bi,ih->bh" {{.*}} #dist.strategy<h {tp:2}>
// PLAN: graph.einsum "bh,ho->bo" {{.*}} #dist.strategy<h {tp:2}>

// CHECK: graph.einsum {{.*}} (tensor<16x256xf32>, tensor<256x512xf32>) -> tensor<16x512xf32>
// CHECK: graph.gelu %{{.*}} : tensor<16x512xf32>
// CHECK: %[[Y:.*]] = graph.einsum {{.*}} (tensor<16x512xf32>, tensor<512x256xf32>) -> tensor<16x256xf32>
// CHECK-NEXT: dist.all_reduce sum %[[Y]] over <tp:2>

// RUN: not kerf-opt %examples/mlp.mlir --kerf-prepare --graph-plan='cluster=cpu:3 layout=dp=3' 2>&1 \
// RUN:   | FileCheck %s --check-prefix=BAD
// BAD: dp=3 does not divide the batch of 16; try dp=2 or dp=4
