// RUN: kerf-opt %s --exec-pack-operands | FileCheck %s

// Grouped indices, transposed operands and swapped operands are all one GEMM as they are.
// CHECK-LABEL: @fits
// CHECK-NOT: graph.copy
// CHECK: return
func.func @fits(%x: tensor<2x3x4xf32>, %w: tensor<5x6x4xf32>) {
  graph.einsum "bsi,kdi->bskd" %x, %w : (tensor<2x3x4xf32>, tensor<5x6x4xf32>) -> tensor<2x3x5x6xf32>
  graph.einsum "bsi,kdi->kdbs" %x, %w : (tensor<2x3x4xf32>, tensor<5x6x4xf32>) -> tensor<5x6x2x3xf32>
  return
}

// CHECK-LABEL: @interleaved
// CHECK-NEXT: graph.copy "bsi->bis" %arg0
// CHECK-NEXT: graph.einsum "bis,so->bio"
// CHECK-NEXT: graph.copy "bio->boi"
func.func @interleaved(%x: tensor<2x3x4xf32>, %w: tensor<3x5xf32>) {
  graph.einsum "bsi,so->boi" %x, %w : (tensor<2x3x4xf32>, tensor<3x5xf32>) -> tensor<2x5x4xf32>
  return
}

// CHECK-LABEL: @gather_columns
// CHECK: dist.all_gather %{{.*}} dim 0 over <tp:2> : tensor<1x12xf32> to tensor<2x12xf32>
// CHECK: graph.copy "abc->bac" %{{.*}} (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
// CHECK-NEXT: graph.reshape {{.*}} -> tensor<3x8xf32>
func.func @gather_columns(%x: tensor<3x4xf32>) -> tensor<3x8xf32> {
  %0 = dist.all_gather %x dim 1 over <tp:2> : tensor<3x4xf32> to tensor<3x8xf32>
  return %0 : tensor<3x8xf32>
}

// A result that stays adds up in f32, and one copy both transposes and narrows it.
// CHECK-LABEL: @summa
// CHECK-NEXT: %[[X:.*]] = graph.copy "bsi->bis" %arg0
// CHECK-NEXT: %[[Y:.*]] = dist.summa "bis,so->bio" %[[X]] along <tp:(2)2>, %arg1 along <tp:2> {{.*}} -> tensor<2x4x5xf32>
// CHECK-NEXT: graph.copy "bio->boi" %[[Y]] {{.*}} -> tensor<2x5x4xbf16>
// CHECK-NEXT: dist.summa {{.*}} reduced along {{.*}} -> tensor<3x3xbf16>
// CHECK-NEXT: return
func.func @summa(%x: tensor<2x3x4xbf16>, %w: tensor<3x5xbf16>) {
  dist.summa "bsi,so->boi" %x along <tp:(2)2>, %w along <tp:2>
      : (tensor<2x3x4xbf16>, tensor<3x5xbf16>) -> tensor<2x5x4xbf16>
  dist.summa "mn,kn->mk" %w, %w along <tp:2> reduced along <tp:(2)2>
      : (tensor<3x5xbf16>, tensor<3x5xbf16>) -> tensor<3x3xbf16>
  return
}
