// RUN: kerf-opt %s --graph-recognize-composites | FileCheck %s

!x = tensor<4x8xf32>
!rows = tensor<4xf32>
!n = tensor<f32>

// The weight comes first and the sum is divided by hand.
// CHECK-LABEL: @rms_norm
// CHECK-NEXT: %[[N:.*]] = graph.rms_norm %arg0 epsilon 2.500000e-01
// CHECK-NEXT: graph.mul %[[N]], %arg1
// CHECK-NEXT: return
func.func @rms_norm(%x: !x, %w: tensor<8xf32>) -> !x {
  %size = graph.constant dense<8.0> : !n
  %epsilon = graph.constant dense<0.25> : !n
  %squares = graph.mul %x, %x : !x
  %sum = graph.reduce sum "ij->i" %squares : (!x) -> !rows
  %mean = graph.div %sum, %size : (!rows, !n) -> !rows
  %safe = graph.add %epsilon, %mean : (!n, !rows) -> !rows
  %root = graph.sqrt %safe : !rows
  %weighted = graph.mul %w, %x : (tensor<8xf32>, !x) -> !x
  %y = graph.div "bh,b->bh" %weighted, %root : (!x, !rows) -> !x
  return %y : !x
}

// CHECK-LABEL: @scaled_by_its_column
// CHECK-NOT: graph.rms_norm
func.func @scaled_by_its_column(%x: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %squares = graph.mul %x, %x : tensor<4x4xf32>
  %mean = graph.reduce mean "ij->i" %squares : (tensor<4x4xf32>) -> !rows
  %scale = graph.rsqrt %mean : !rows
  %y = graph.mul %x, %scale : (tensor<4x4xf32>, !rows) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}

// CHECK-LABEL: @gates
// CHECK-NEXT: graph.silu %arg0
// CHECK-NOT: graph.silu
func.func @gates(%x: !x) -> (!x, !x) {
  %gate = graph.sigmoid %x : !x
  %silu = graph.mul %gate, %x : !x
  %slope = graph.constant dense<1.702> : !n
  %steep = graph.mul %x, %slope : (!x, !n) -> !x
  %quick = graph.sigmoid %steep : !x
  %other = graph.mul %x, %quick : !x
  return %silu, %other : !x, !x
}

!q = tensor<2x3x8xf32>
!s = tensor<2x3x3xf32>

// One head gets a dimension of size 1. The mask is a table.
// CHECK-LABEL: @attention
// CHECK-COUNT-3: graph.reshape {{.*}} -> tensor<2x3x1x8xf32>
// CHECK-NEXT: graph.attention causal {{.*}} scale 1.000000e+00 dropout 5.000000e-01
// CHECK-NEXT: graph.reshape
// CHECK-NEXT: return
func.func @attention(%q: !q, %k: !q, %v: !q) -> !q {
  %mask = graph.constant dense<[[0.0, -1.0e9, -1.0e9], [0.0, 0.0, -1.0e9], [0.0, 0.0, 0.0]]> : tensor<3x3xf32>
  %scores = graph.einsum "bsd,btd->bst" %q, %k : (!q, !q) -> !s
  %masked = graph.add %scores, %mask : (!s, tensor<3x3xf32>) -> !s
  %p = graph.softmax %masked : (!s) -> !s
  %kept = graph.dropout %p rate 0.5 : !s
  %y = graph.einsum "bst,btd->bsd" %kept, %v : (!s, !q) -> !q
  return %y : !q
}

// CHECK-LABEL: @sees_one_ahead
// CHECK-NOT: graph.attention
func.func @sees_one_ahead(%q: !q, %k: !q, %v: !q) -> !q {
  %mask = graph.constant dense<[[0.0, 0.0, -1.0e9], [0.0, 0.0, 0.0], [0.0, 0.0, 0.0]]> : tensor<3x3xf32>
  %scores = graph.einsum "bsd,btd->bst" %q, %k : (!q, !q) -> !s
  %masked = graph.add %scores, %mask : (!s, tensor<3x3xf32>) -> !s
  %p = graph.softmax %masked : (!s) -> !s
  %y = graph.einsum "bst,btd->bsd" %p, %v : (!s, !q) -> !q
  return %y : !q
}

// CHECK-LABEL: @returns_its_probabilities
// CHECK-NOT: graph.attention
func.func @returns_its_probabilities(%q: !q, %k: !q, %v: !q) -> (!q, !s) {
  %scores = graph.einsum "bsd,btd->bst" %q, %k : (!q, !q) -> !s
  %p = graph.softmax %scores : (!s) -> !s
  %y = graph.einsum "bst,btd->bsd" %p, %v : (!s, !q) -> !q
  return %y, %p : !q, !s
}
