// Left to itself, the planner finds Megatron's layout: four all-reduces in a block, and a
// split vocabulary whose loss reduces three numbers for each token.
// RUN: kerf compile llama3-8b --cluster h100:8 --batch 1 --seq 2048 --layout tp=8,scheme=auto \
// RUN:   --stop-after partition | FileCheck %s --implicit-check-not='dist.{{all|reduce}}'

// CHECK-LABEL: func.func private @layer(
// CHECK: graph.attention {{.*}} -> (tensor<1x2048x1x4x128xbf16>,
// CHECK-COUNT-2: dist.all_reduce sum {{.*}} over <tp:8> : tensor<1x2048x4096xbf16>
// CHECK-LABEL: func.func private @layer_backward(
// CHECK-COUNT-2: dist.all_reduce sum {{.*}} over <tp:8> : tensor<1x2048x4096xbf16>

// CHECK: graph.embedding {{.*}} (tensor<16032x4096xbf16>,
// CHECK-NEXT: dist.all_reduce sum

// CHECK: graph.einsum {{.*}} -> tensor<1x2048x16032xbf16>
// CHECK: dist.all_reduce max {{.*}} : tensor<1x2048xf32>
// CHECK-COUNT-2: dist.all_reduce sum {{.*}} : tensor<1x2048xf32>
// CHECK: dist.all_reduce sum {{.*}} : tensor<1x2048x4096xbf16>
