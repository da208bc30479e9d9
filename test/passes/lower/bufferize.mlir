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

// CHECK-LABEL: @permute
// CHECK-NEXT: exec.collective "permute" %arg0 into %arg1 over(#dist.axes<tp:4>) to(#dist.axes<tp:(2)2, tp:2>)
func.func @permute(%x: !x) -> !x {
  %0 = dist.permute %x from <tp:4> to <tp:(2)2, tp:2> : !x to !x
  return %0 : !x
}

// Commands pass through. The product is not computed in a buffer that is still on its way.
// CHECK-LABEL: @in_flight
// CHECK-NEXT: %[[CHUNK:.*]] = exec.view %arg2 at 0 chunk
// CHECK-NEXT: exec.collective "reduce_scatter" %arg2 into %[[CHUNK]] {{.*}} token 8 background
// CHECK-NEXT: %[[PRODUCT:.*]] = exec.alloc
// CHECK-NEXT: exec.gemm {{.*}} into %[[PRODUCT]]
// CHECK-NEXT: exec.wait 8
// CHECK-NEXT: exec.copy %[[PRODUCT]] into %arg2
func.func @in_flight(%x: !x, %w: !w, %bucket: memref<32xf32>) {
  %chunk = exec.view %bucket at 0 chunk (#dist.axes<dp:2>) : memref<32xf32> to memref<16xf32>
  exec.collective "reduce_scatter" %bucket into %chunk over (#dist.axes<dp:2>) token 8 background
      : memref<32xf32>, memref<16xf32>
  %0 = graph.einsum "bi,oi->bo" %x, %w : (!x, !w) -> !x
  exec.wait 8
  dist.store %0, %bucket : !x, memref<32xf32>
  return
}

dist.variable @bucket private : memref<64xf32>
dist.variable @member private : memref<32xf32> within @bucket at 32
dist.variable @saved private : memref<32xf32>

func.func @start() {
  %0 = dist.ref @bucket : memref<64xf32>
  exec.collective "all_reduce" %0 into %0 over (#dist.axes<dp:2>) token 9 : memref<64xf32>, memref<64xf32>
  return
}

// Nor in one whose collective another function started. No collective reaches @saved.
// CHECK-LABEL: @finish
// CHECK-DAG: %[[MEMBER:.*]] = dist.ref @member
// CHECK-DAG: %[[SAVED:.*]] = dist.ref @saved
// CHECK: exec.gemm {{.*}} into %[[PRODUCT:[0-9]+]]
// CHECK-NEXT: exec.gemm {{.*}} into %[[SAVED]]
// CHECK-NEXT: exec.wait 9
// CHECK-NEXT: exec.copy %[[PRODUCT]] into %[[MEMBER]]
// CHECK-NEXT: return
func.func @finish(%x: !x, %w: !w) {
  %0 = graph.einsum "bi,oi->bo" %x, %w : (!x, !w) -> !x
  %1 = graph.einsum "bi,io->bo" %x, %w : (!x, !w) -> !x
  exec.wait 9
  %member = dist.ref @member : memref<32xf32>
  dist.store %0, %member : !x, memref<32xf32>
  %saved = dist.ref @saved : memref<32xf32>
  dist.store %1, %saved : !x, memref<32xf32>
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
