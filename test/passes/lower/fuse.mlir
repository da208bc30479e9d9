// RUN: kerf-opt %s --graph-decompose --exec-fuse --split-input-file | FileCheck %s

!x = tensor<4x8xf32>

// A residual, a norm and its weight are one kernel, which also writes the sum and the statistic.
// CHECK-LABEL: @norm
// CHECK-NEXT: exec.apply @[[NORM:.*]](%arg0, %arg1, %arg2) {{.*}} -> (tensor<4x8xf32>, tensor<4xf32>, tensor<4x8xf32>)
// CHECK-NEXT: return
// CHECK: exec.kernel @[[NORM]] loops [4, 8] reduce [1]
// CHECK-COUNT-2: exec.reduce sum
// CHECK: exec.store %{{.*}} [1, 0] : memref<4xf32>
func.func @norm(%x: !x, %r: !x, %w: tensor<8xf32>) -> (!x, tensor<4xf32>, !x) {
  %sum = graph.add %x, %r : !x
  %n, %scale = graph.layer_norm %sum epsilon 1.0e-5 : (!x) -> (!x, tensor<4xf32>)
  %y = graph.mul %n, %w : (!x, tensor<8xf32>) -> !x
  return %sum, %scale, %y : !x, tensor<4xf32>, !x
}

// -----

!x = tensor<4x4xf32>

// A value that a GEMM needs first is not pulled past it, and equal kernels are emitted once.
// CHECK-LABEL: @barrier
// CHECK-NEXT: exec.apply @exp(%arg0)
// CHECK-NEXT: graph.einsum
// CHECK-NEXT: exec.apply @add(
// CHECK-NEXT: graph.einsum
// CHECK-NEXT: exec.apply @exp(
// CHECK-COUNT-2: exec.kernel
// CHECK-NOT: exec.kernel
func.func @barrier(%x: !x) -> !x {
  %0 = graph.exp %x : !x
  %1 = graph.einsum "ik,kj->ij" %0, %x : (!x, !x) -> !x
  %2 = graph.add %0, %1 : !x
  %3 = graph.einsum "ik,kj->ij" %2, %x : (!x, !x) -> !x
  %4 = graph.exp %3 : !x
  return %4 : !x
}

// -----

// A bias's gradient is summed straight onto its buffer, and a table's rows onto theirs.
// CHECK-LABEL: @gradients
// CHECK-NEXT: exec.apply @reduce_accumulate(%arg0, %arg2) {{.*}} -> ()
// CHECK-NEXT: exec.apply @scatter(%arg1, %arg3, %arg0) {{.*}} -> ()
// CHECK-NEXT: return
// CHECK: exec.kernel @scatter loops [4, 8] reduce [0] serial
func.func @gradients(%dy: tensor<4x8xf32>, %ids: tensor<4xi32>, %bias: memref<8xf32>, %table: memref<80xf32>) {
  %0 = graph.reduce sum "bh->h" %dy : (tensor<4x8xf32>) -> tensor<8xf32>
  dist.accumulate %0, %bias : tensor<8xf32>, memref<8xf32>
  %1 = graph.scatter %dy, %ids : (tensor<4x8xf32>, tensor<4xi32>) -> tensor<10x8xf32>
  dist.accumulate %1, %table : tensor<10x8xf32>, memref<80xf32>
  return
}

// -----

!v = tensor<4xf32>

// An update happens in place, unless some point reads what another writes.
// CHECK-LABEL: @in_place
// CHECK-NEXT: exec.apply @exp(%arg0) : (memref<4xf32>) -> ()
// CHECK-NEXT: %[[MOVED:.*]] = exec.apply @slice(%arg1)
// CHECK-NEXT: dist.store %[[MOVED]], %arg1
func.func @in_place(%a: memref<4xf32>, %b: memref<4xf32>) {
  %0 = dist.load %a : memref<4xf32> to !v
  %1 = graph.exp %0 : !v
  dist.store %1, %a : !v, memref<4xf32>
  %2 = dist.load %b : memref<4xf32> to !v
  %3 = graph.slice %2 dim 0 from 1 : (!v) -> !v
  dist.store %3, %b : !v, memref<4xf32>
  return
}

// -----

// Positions are computed where they are needed.
// CHECK-LABEL: @pick
// CHECK-NEXT: exec.apply @take(%arg0) : (tensor<2x3x5xi1>) -> tensor<2x6x5xi1>
// CHECK: exec.kernel @take loops [2, 6, 5]
// CHECK: %[[POSITION:.*]] = arith.divsi
// CHECK: exec.load %{{.*}} [15, 0, 1] row %[[POSITION]] * 5 if
func.func @pick(%x: tensor<2x3x5xi1>) -> tensor<2x6x5xi1> {
  %0 = graph.iota : tensor<6xi32>
  %1 = graph.constant dense<2> : tensor<i32>
  %2 = graph.quotient %0, %1 : (tensor<6xi32>, tensor<i32>) -> tensor<6xi32>
  %3 = graph.take "avc,b->abc" %x, %2 : (tensor<2x3x5xi1>, tensor<6xi32>) -> tensor<2x6x5xi1>
  return %3 : tensor<2x6x5xi1>
}

// -----

!v = tensor<4xf32>

// The collective overwrites what the first op reads, so that op cannot wait for the second.
// CHECK-LABEL: @fenced
// CHECK: exec.apply @exp
// CHECK-NEXT: exec.collective
// CHECK-NEXT: exec.apply @tanh
func.func @fenced(%a: memref<4xf32>) -> !v {
  %0 = dist.load %a : memref<4xf32> to !v
  %1 = graph.exp %0 : !v
  exec.collective "all_reduce" %a into %a over (#dist.axes<dp:2>) : memref<4xf32>, memref<4xf32>
  %2 = graph.tanh %1 : !v
  return %2 : !v
}

// -----

!x = tensor<4x8xf32>

// Neighbours that read one tensor read it once, even if one of them only reduces its rows.
// CHECK-LABEL: @siblings
// CHECK-NEXT: exec.apply {{.*}}(%arg0, %arg1) {{.*}} -> (tensor<4xf32>, tensor<4x8xf32>)
// CHECK-NEXT: graph.einsum
// CHECK-NEXT: exec.apply {{.*}} -> (tensor<4x8xf32>, tensor<4x8xf32>)
// CHECK-NEXT: return
func.func @siblings(%x: !x, %y: !x, %w: tensor<8x8xf32>) -> (tensor<4xf32>, !x, !x) {
  %0 = graph.reduce sum "bh->b" %x : (!x) -> tensor<4xf32>
  %1 = graph.mul %x, %y : !x
  %2 = graph.einsum "ik,kj->ij" %1, %w : (!x, tensor<8x8xf32>) -> !x
  %3 = graph.exp %2 : !x
  %4 = graph.mul %2, %y : !x
  return %0, %3, %4 : tensor<4xf32>, !x, !x
}

// Without a tensor in common, one kernel would gain nothing.
// CHECK-LABEL: @strangers
// CHECK-COUNT-2: exec.apply
func.func @strangers(%x: !x, %y: !x) -> (!x, !x) {
  %0 = graph.exp %x : !x
  %1 = graph.exp %y : !x
  return %0, %1 : !x, !x
}
