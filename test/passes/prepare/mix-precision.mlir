// RUN: kerf-opt %examples/mlp.mlir --graph-mix-precision | FileCheck %s

// CHECK: %[[X:.*]] = graph.input "x" batch 0 : tensor<16x256xf32>
// CHECK: graph.parameter "w1" {{.*}} : tensor<256x1024xbf16>
// CHECK: %[[NARROW:.*]] = graph.copy %[[X]] : (tensor<16x256xf32>) -> tensor<16x256xbf16>
// CHECK: graph.einsum "bi,ih->bh" %[[NARROW]], {{.*}} -> tensor<16x1024xbf16>
// CHECK: graph.gelu %{{.*}} : tensor<16x1024xbf16>
// CHECK: graph.reduce mean {{.*}} (tensor<16x256xbf16>) -> tensor<f32>
