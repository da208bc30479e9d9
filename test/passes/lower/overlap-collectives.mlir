// RUN: kerf-opt %s --exec-overlap-collectives | FileCheck %s
// RUN: sed 's/overlap = 2/overlap = 8/' %s | kerf-opt --exec-overlap-collectives \
// RUN:   | FileCheck %s --check-prefix=EIGHT
// RUN: sed 's/overlap = 2/overlap = 1/' %s | kerf-opt --exec-overlap-collectives \
// RUN:   | FileCheck %s --check-prefix=ONE
// RUN: sed 's/, dist.overlap = 2//' %s | kerf-opt --exec-overlap-collectives \
// RUN:   | FileCheck %s --check-prefix=NONE

// Eight rows of 64, a device's two of them, and a weight.
!rows = memref<512xf32>
!shard = memref<128xf32>
!w = memref<4096xf32>
#tp = #dist.axes<tp:4>

// NONE-NOT: token
// ONE-NOT: exec.view

module attributes {dist.mesh = #dist.axes<dp:2, tp:4>, dist.overlap = 2} {

// Of a matrix times its own transpose, only the first operand is cut.
// CHECK-LABEL: @gram
// CHECK: exec.gemm [1, 8, 16, 32] {{.*}}%{{[0-9]+}}, %arg0 into
func.func @gram(%x: !rows, %y: memref<256xf32>) {
  exec.gemm [1, 16, 16, 32] %x, %x into %y : !rows, !rows, memref<256xf32>
  exec.collective "all_reduce" %y into %y over (#tp) : memref<256xf32>, memref<256xf32>
  return
}

// The bias is for every row, and the addend is cut with the result.
// CHECK-LABEL: @sum
// CHECK: %[[X0:.*]] = exec.view %arg0 at 0 : memref<512xf32> to memref<256xf32>
// CHECK-NEXT: %[[Y0:.*]] = exec.view %arg2 at 0
// CHECK-NEXT: %[[R0:.*]] = exec.view %arg4 at 0
// CHECK-NEXT: exec.gemm [1, 4, 64, 64] %[[X0]], %arg1 into %[[Y0]] bias %arg3 addend %[[R0]]
// CHECK-NEXT: %[[S0:.*]] = exec.view %arg2 at 0
// CHECK-NEXT: "all_reduce" %[[S0]] into %[[S0]] over(#dist.axes<tp:4>) token 0
// CHECK-NOT: exec.wait
// CHECK: exec.gemm [1, 4, 64, 64]
// CHECK-NEXT: %[[S1:.*]] = exec.view %arg2 at 1024
// CHECK-NEXT: "all_reduce" %[[S1]] into %[[S1]] {{.*}} token 1
// CHECK-NEXT: exec.wait 0
// CHECK-NEXT: exec.wait 1
// CHECK-NEXT: return
func.func @sum(%x: !rows, %w: !w, %y: !rows, %bias: memref<64xf32>, %r: !rows) {
  exec.gemm [1, 8, 64, 64] %x, %w into %y bias %bias addend %r : !rows, !w, !rows, memref<64xf32>, !rows
  exec.collective "all_reduce" %y into %y over (#tp) : !rows, !rows
  return
}

// Devices 0 and 1 own the first piece, which they hand to 2 and 3.
// CHECK-LABEL: @gather
// CHECK: %[[P0:.*]] = exec.view %arg1 at 0 : memref<512xf32> to memref<256xf32>
// CHECK-NEXT: %[[O0:.*]] = exec.view %[[P0]] at 0 chunk(#dist.axes<tp:(2)2>)
// CHECK-NEXT: "broadcast" %arg0 into %[[O0]] over(#dist.axes<tp:2>) root 0 token 0
// CHECK-NEXT: "all_gather" %[[O0]] into %[[P0]] over(#dist.axes<tp:(2)2>) token 2
// CHECK: "broadcast" %arg0 into {{.*}} root 1 token 1
// CHECK-NEXT: "all_gather" {{.*}} token 3
// CHECK-NEXT: exec.wait 0
// CHECK-NEXT: exec.wait 2
// CHECK: exec.gemm [1, 4, 64, 64]
// CHECK-NEXT: exec.wait 1
// CHECK-NEXT: exec.wait 3
// CHECK: exec.gemm [1, 4, 64, 64]
// CHECK-NEXT: return

// With more pieces than devices, each is a part of one device's rows.
// EIGHT-LABEL: @gather
// EIGHT: %[[LATE:.*]] = exec.view %arg0 at 256 : memref<128xf32> to memref<64xf32>
// EIGHT-NEXT: "broadcast" %[[LATE]] into {{.*}} over(#dist.axes<tp:4>) root 0 token 1
// EIGHT-NOT: all_gather
// EIGHT-LABEL: @scatter
func.func @gather(%own: !shard, %x: !rows, %w: !w, %y: !rows) {
  exec.collective "all_gather" %own into %x over (#tp) : !shard, !rows
  exec.gemm [1, 8, 64, 64] %x, %w transposed into %y : !rows, !w, !rows
  return
}

// CHECK-LABEL: @scatter
// CHECK: exec.gemm [1, 4, 64, 64]
// CHECK-NEXT: %[[P0:.*]] = exec.view %0 at 0
// CHECK-NEXT: %[[O0:.*]] = exec.view %[[P0]] at 0 chunk(#dist.axes<tp:(2)2>)
// CHECK-NEXT: "reduce_scatter" %[[P0]] into %[[O0]] over(#dist.axes<tp:(2)2>) token 0
// CHECK-NEXT: "reduce" %[[O0]] into %arg2 over(#dist.axes<tp:2>) root 0 token 2
// CHECK-NOT: exec.wait
// CHECK: exec.gemm [1, 4, 64, 64]
// CHECK: "reduce" {{.*}} into %arg2 {{.*}} root 1 token 3
// CHECK-COUNT-4: exec.wait
func.func @scatter(%x: !rows, %w: !w, %own: !shard) {
  %y = exec.alloc : !rows
  exec.gemm [1, 8, 64, 64] %x, %w into %y : !rows, !w, !rows
  exec.collective "reduce_scatter" %y into %own over (#tp) : !rows, !shard
  return
}

// The last gradient that can wait does. The other's operand is overwritten.
// ONE-LABEL: @backward
// ONE-NEXT: exec.gemm {{.*}} into %arg3
// ONE-NEXT: exec.gemm {{.*}} onto %arg6
// ONE-NEXT: dist.zero
// ONE-NEXT: "all_reduce" %arg3 into %arg3 {{.*}} token 0
// ONE-NEXT: exec.gemm {{.*}} onto %arg5
// ONE-NEXT: exec.wait 0
// ONE-NOT: token
// CHECK-LABEL: @backward
func.func @backward(%dy: !rows, %x: !rows, %z: !rows, %dx: !rows, %w: !w, %dw: !w, %dv: !w) {
  exec.gemm [1, 8, 64, 64] %dy, %w into %dx : !rows, !w, !rows
  exec.gemm [1, 64, 64, 8] %dy transposed, %x onto %dw : !rows, !rows, !w
  exec.gemm [1, 64, 64, 8] %dy transposed, %z onto %dv : !rows, !rows, !w
  dist.zero %z : !rows
  exec.collective "all_reduce" %dx into %dx over (#tp) : !rows, !rows
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: token
func.func @left_alone(%own: !shard, %x: !rows, %w: !w, %y: !rows, %narrow: memref<8xf32>,
                      %v: memref<64xf32>) {
  // Another axis.
  exec.gemm [1, 8, 64, 64] %x, %w into %y : !rows, !w, !rows
  exec.collective "all_reduce" %y into %y over (#dist.axes<dp:2>) : !rows, !rows
  // The caller's product would be overwritten.
  exec.gemm [1, 8, 64, 64] %x, %w into %y : !rows, !w, !rows
  exec.collective "reduce_scatter" %y into %own over (#tp) : !rows, !shard
  // What is gathered is summed over, and then the gradient is what is summed.
  exec.collective "all_gather" %own into %x over (#tp) : !shard, !rows
  exec.gemm [1, 64, 64, 8] %x transposed, %y onto %w : !rows, !rows, !w
  exec.collective "all_reduce" %w into %w over (#tp) : !w, !w
  // A piece would not be aligned.
  exec.gemm [1, 8, 1, 64] %x, %v into %narrow : !rows, memref<64xf32>, memref<8xf32>
  exec.collective "all_reduce" %narrow into %narrow over (#tp) : memref<8xf32>, memref<8xf32>
  return
}

}
