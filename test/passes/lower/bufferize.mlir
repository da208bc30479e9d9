// RUN: kerf-opt %s --exec-bufferize --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<4x8xf32>
!w = tensor<8x8xf32>

// The product is computed and reduced in the caller's buffer. An argument is never overwritten.
// CHECK-LABEL: func.func @rows(%arg0: memref<32xf32>, %arg1: memref<64xf32>, %arg2: memref<32xf32>, %arg3: memref<32xf32>, %arg4: memref<32xf32>)
// CHECK-NEXT: exec.gemm [1, 4, 8, 8] %arg0, %arg1 transposed into %arg2
// CHECK-NEXT: exec.collective "all_reduce" %arg2 into %arg2
// CHECK-NEXT: exec.collective "all_reduce" max %arg0 into %arg3
// CHECK-NEXT: exec.copy %arg0 into %arg4
func.func @rows(%x: !x, %w: !w) -> (tensor<32xf32>, !x, !x) {
  %0 = graph.einsum "bi,oi->bo" %x, %w : (!x, !w) -> !x
  %1 = dist.all_reduce sum %0 over <tp:2> : !x to !x
  %2 = graph.reshape %1 : (!x) -> tensor<32xf32>
  %3 = dist.all_reduce max %x over <tp:2> : !x to !x
  return %2, %3, %x : tensor<32xf32>, !x, !x
}

// CHECK-LABEL: @weight_gradient
// CHECK-NEXT: exec.gemm [1, 8, 8, 4] %arg1 transposed, %arg0 onto %arg2
// CHECK-NEXT: return
func.func @weight_gradient(%dy: !x, %x: !x, %gradient: memref<64xf32>) {
  %0 = graph.einsum "bo,bi->io" %dy, %x : (!x, !x) -> !w
  dist.accumulate %0, %gradient : !w, memref<64xf32>
  return
}

// CHECK-LABEL: @index
// CHECK-NEXT: dist.ref @index_0
// CHECK: dist.variable @index_0 index : memref<1xi32> {source = #dist.axes<tp:2>}
func.func @index() -> tensor<i32> {
  %0 = dist.index <tp:2> : tensor<i32>
  return %0 : tensor<i32>
}

// -----

func.func @unfused(%x: tensor<4xf32>) {
  // expected-error @+1 {{is no command; run --exec-pack-operands and --exec-fuse first}}
  %0 = graph.exp %x : tensor<4xf32>
  return
}
