// RUN: kerf-opt %s --exec-pack-operands --exec-fuse --exec-bufferize | FileCheck %s

!x = tensor<2x4xf32>
!a = tensor<4x8xf32>
!y = tensor<2x8xf32>

// Each step's blocks travel during the GEMM before it, and the third reuses the first's buffers.
// CHECK-LABEL: @forward
// CHECK-NEXT: %[[X0:.*]] = exec.alloc : memref<8xf32>
// CHECK-NEXT: %[[X1:.*]] = exec.alloc : memref<8xf32>
// CHECK-NEXT: %[[A0:.*]] = exec.alloc : memref<32xf32>
// CHECK-NEXT: %[[A1:.*]] = exec.alloc : memref<32xf32>
// CHECK-NEXT: "broadcast" %arg0 into %[[X0]] over(#dist.axes<tp:(3)3>) root 0 token 0 :
// CHECK-NEXT: "broadcast" %arg1 into %[[A0]] over(#dist.axes<tp:3>) root 0 token 2 :
// CHECK-NEXT: "broadcast" %arg0 into %[[X1]] {{.*}} root 1 token 1
// CHECK-NEXT: "broadcast" %arg1 into %[[A1]] {{.*}} root 1 token 3
// CHECK-NEXT: exec.wait 0
// CHECK-NEXT: exec.wait 2
// CHECK-NEXT: exec.gemm [1, 2, 8, 4] %[[X0]], %[[A0]] into %arg2
// CHECK-NEXT: "broadcast" %arg0 into %[[X0]] {{.*}} root 2 token 0
// CHECK-NEXT: "broadcast" %arg1 into %[[A0]] {{.*}} root 2 token 2
// CHECK-NEXT: exec.wait 1
// CHECK-NEXT: exec.wait 3
// CHECK-NEXT: exec.gemm [1, 2, 8, 4] %[[X1]], %[[A1]] onto %arg2
// CHECK-NEXT: exec.wait 0
// CHECK-NEXT: exec.wait 2
// CHECK-NEXT: exec.gemm [1, 2, 8, 4] %[[X0]], %[[A0]] onto %arg2
// CHECK-NEXT: return
func.func @forward(%x: !x, %a: !a) -> !y {
  %0 = dist.summa "mk,kn->mn" %x along <tp:(3)3>, %a along <tp:3> : (!x, !a) -> !y
  return %0 : !y
}

// A step's product is reduced during the next GEMM.
// CHECK-LABEL: @backward
// CHECK: exec.wait 2
// CHECK-NEXT: exec.gemm [1, 2, 4, 8] %arg0, %{{.*}} transposed into %[[FIRST:[0-9]+]]
// CHECK-NEXT: "reduce" %[[FIRST]] into %arg2 over(#dist.axes<tp:(2)2>) root 0 token 4
// CHECK-NEXT: exec.wait 3
// CHECK-NEXT: exec.gemm [1, 2, 4, 8] %arg0, %{{.*}} transposed into %[[SECOND:[0-9]+]]
// CHECK-NEXT: exec.wait 4
// CHECK-NEXT: "reduce" %[[SECOND]] into %arg2 {{.*}} root 1 token 5
// CHECK-NEXT: exec.wait 5
// CHECK-NEXT: return
func.func @backward(%dy: !y, %a: !a) -> !x {
  %0 = dist.summa "mn,kn->mk" %dy, %a along <tp:2> reduced along <tp:(2)2> : (!y, !a) -> !x
  return %0 : !x
}

// A result that stays goes straight onto a gradient; one that is reduced is added afterwards.
// CHECK-LABEL: @gradients
// CHECK-COUNT-2: exec.gemm {{.*}} onto %arg2
// CHECK: "reduce" %{{.*}} into %[[SUM:[0-9]+]]
// CHECK: exec.wait 5
// CHECK-NEXT: exec.launch @accumulate(%[[SUM]], %arg2)
func.func @gradients(%x: !x, %dy: !y, %gradient: memref<32xf32>) {
  %0 = dist.summa "mk,mn->kn" %x along <tp:(2)2>, %dy along <tp:2> : (!x, !y) -> !a
  dist.accumulate %0, %gradient : !a, memref<32xf32>
  %1 = dist.summa "mk,mn->kn" %x along <tp:(2)2>, %dy reduced along <tp:2> : (!x, !y) -> !a
  dist.accumulate %1, %gradient : !a, memref<32xf32>
  return
}
