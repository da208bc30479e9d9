// RUN: kerf-opt %s --exec-pack-operands --exec-fuse --exec-bufferize | FileCheck %s

!x = tensor<3x8xf32>
!w = tensor<8x8xf32>

// CHECK-LABEL: @bias_and_residual
// CHECK-NEXT:    exec.gemm [1, 3, 8, 8] %arg0, %arg1 into %arg3 bias %arg2 addend %arg0
// CHECK-NEXT:    return
func.func @bias_and_residual(%x: !x, %w: !w, %b: tensor<8xf32>) -> !x {
  %0 = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  %1 = graph.add %0, %b : (!x, tensor<8xf32>) -> !x
  %2 = graph.add %x, %1 : !x
  return %2 : !x
}

// CHECK-LABEL: @sum_of_products
// CHECK:         exec.gemm {{.*}} into %[[FIRST:[0-9]+]] :
// CHECK-NEXT:    exec.gemm {{.*}} into %arg2 addend %[[FIRST]]
// CHECK-NEXT:    return
func.func @sum_of_products(%x: !x, %w: !w) -> !x {
  %0 = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  %1 = graph.einsum "bi,oi->bo" %x, %w : (!x, !w) -> !x
  %2 = graph.add %0, %1 : !x
  return %2 : !x
}

// A term for each row is no bias, and one that a kernel makes on the spot is not worth storing.
// CHECK-LABEL: @left_to_kernels
// CHECK-NOT:     {{bias|addend}}
// CHECK:         return
func.func @left_to_kernels(%x: !x, %w: !w, %rows: tensor<3xf32>) -> !x {
  %0 = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  %1 = graph.add "bo,b->bo" %0, %rows : (!x, tensor<3xf32>) -> !x
  %2 = graph.exp %x : !x
  %3 = graph.einsum "bi,io->bo" %1, %w : (!x, !w) -> !x
  %4 = graph.add %2, %3 : !x
  return %4 : !x
}

// CHECK-LABEL: @first_write
// CHECK-NEXT:    exec.gemm [1, 8, 8, 3] %arg0 transposed, %arg0 into %arg1
func.func @first_write(%x: !x, %gradient: memref<64xf32>) {
  %0 = graph.einsum "bi,bo->io" %x, %x : (!x, !x) -> !w
  dist.accumulate %0, %gradient {exec.overwrites} : !w, memref<64xf32>
  return
}
