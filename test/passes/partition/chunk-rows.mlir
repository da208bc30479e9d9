// RUN: kerf-opt %s --dist-chunk-rows --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<2x300x4xf32>
!w = tensor<64x4xf32>
!wide = tensor<2x300x64xf32>
!rows = tensor<2x300xf32>

// 600 rows are two chunks of 256 and one of 88. What needs all the rows' sums comes after them.
// CHECK-LABEL: func.func @head(
// CHECK-NOT: x64xf32>
// CHECK: %[[SUMS:.*]] = exec.alloc : memref<600xf32>
// CHECK: dist.part %arg0 rows 1 from 0 : tensor<2x300x4xf32> to tensor<1x256x4xf32>
// CHECK: call @[[FULL:head_rows[_0-9]*]](
// CHECK: dist.part %arg0 rows 1 from 1024
// CHECK: exec.view %[[SUMS]] at 1024 : memref<600xf32> to memref<256xf32>
// CHECK: call @[[FULL]](
// CHECK: dist.part %arg0 rows 1 from 2048 : tensor<2x300x4xf32> to tensor<1x88x4xf32>
// CHECK: call
// CHECK: %[[ALL:.*]] = dist.load %[[SUMS]]
// CHECK: graph.reduce sum "bs->" %[[ALL]]

// CHECK: func.func private @[[FULL]](
// CHECK: graph.einsum "bsh,vh->bsv" {{.*}} -> tensor<1x256x64xf32>
// CHECK: dist.all_reduce {{.*}} tensor<1x256xf32>
// CHECK: dist.accumulate
// CHECK-COUNT-2: dist.store
func.func @head(%x: !x, %w: !w, %dw: memref<256xf32>) -> (tensor<f32>, !x) {
  %logits = graph.einsum "bsh,vh->bsv" %x, %w {dist.chunk_rows = 256} : (!x, !w) -> !wide
  %powers = graph.exp %logits : !wide
  %part = graph.reduce sum "bsv->bs" %powers : (!wide) -> !rows
  %sums = dist.all_reduce sum %part over <tp:2> : !rows to !rows
  %total = graph.reduce sum "bs->" %sums : (!rows) -> tensor<f32>
  %shares = graph.div "bsv,bs->bsv" %powers, %sums : (!wide, !rows) -> !wide
  %dx = graph.einsum "bsv,vh->bsh" %shares, %w : (!wide, !w) -> !x
  %step = graph.einsum "bsv,bsh->vh" %shares, %x : (!wide, !x) -> !w
  dist.accumulate %step, %dw : !w, memref<256xf32>
  return %total, %dx : tensor<f32>, !x
}

// -----

!wide = tensor<512x64xf32>

func.func @mixes(%x: tensor<512x4xf32>, %w: tensor<64x4xf32>) -> tensor<64xf32> {
  // expected-error @+1 {{cannot be taken in chunks: an op that needs it mixes its rows}}
  %y = graph.einsum "bh,vh->bv" %x, %w {dist.chunk_rows = 256} : (tensor<512x4xf32>, tensor<64x4xf32>) -> !wide
  %top = graph.reduce max "bv->v" %y : (!wide) -> tensor<64xf32>
  return %top : tensor<64xf32>
}

// -----

func.func @unaligned(%x: tensor<512x4xf32>, %w: tensor<64x4xf32>) {
  // expected-error @+1 {{needs dist.chunk_rows to be a multiple of 256}}
  %y = graph.einsum "bh,vh->bv" %x, %w {dist.chunk_rows = 100} : (tensor<512x4xf32>, tensor<64x4xf32>) -> tensor<512x64xf32>
  return
}
