// RUN: kerf-opt %examples/mlp.mlir --graph-mix-precision | FileCheck %s

// CHECK: %[[X:.*]] = graph.input "x" batch 0 : tensor<16x256xf32>
// CHECK: graph.parameter "w1" {{.*}} : tensor<256x1024xbf16>
// CHECK: %[[NARROW:.*]] = graph.copy %[[X]] : (tensor<16x256xf32>) -> tensor<16x256xbf16>
// CHECK: graph.einsum "bi,ih->bh" %[[NARROW]], {{.*}} -> tensor<16x1024xbf16>
// CHECK: graph.gelu %{{.*}} : tensor<16x1024xbf16>
// CHECK: graph.reduce mean {{.*}} (tensor<16x256xbf16>) -> tensor<f32>

// RUN: kerf-opt %s --graph-mix-precision | FileCheck %s --check-prefix=LAYERS

!x = tensor<4x3xf32>
!w = tensor<3x3xf32>

func.func private @layer(%x: !x, %w: !w) -> !x {
  %y = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  return %y : !x
}

// The input is narrowed once, and nothing is widened between the layers.
// LAYERS-LABEL: @main
// LAYERS: graph.copy {{.*}} -> tensor<4x3xbf16>
// LAYERS-NEXT: call @layer
// LAYERS-NEXT: call @layer
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %w = graph.parameter "w" normal(1.0) : !w
  %0 = call @layer(%x, %w) : (!x, !w) -> !x
  %1 = call @layer(%0, %w) : (!x, !w) -> !x
  graph.output "y" %1 : !x
  return
}
