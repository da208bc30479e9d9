// RUN: kerf-opt %s --dist-insert-reshards --dist-lower-reshards --dist-localize --split-input-file --verify-diagnostics | FileCheck %s

#blocks = #dist.strategy<a {tp:2}, b {tp:(2)2}>
#summa = #dist.strategy<m {tp:2}, k {step:2}, n {tp:(2)2}, grid {tp:2, tp:(2)2}>
!x = tensor<16x256xf32>
!a = tensor<256x1024xf32>
!y = tensor<16x1024xf32>

// One strategy cuts all three products, and nothing is resharded.
// CHECK-LABEL: @products(%arg0: tensor<8x128xf32>, %arg1: tensor<128x512xf32>)
// CHECK-NEXT: %[[Y:.*]] = dist.summa "mk,kn->mn" %arg0 along <tp:(2)2>, %arg1 along <tp:2> {{.*}} -> tensor<8x512xf32>
// CHECK-NEXT: dist.summa "mn,kn->mk" %[[Y]], %arg1 along <tp:2> reduced along <tp:(2)2> {{.*}} -> tensor<8x128xf32>
// CHECK-NEXT: dist.summa "mn,mk->kn" %[[Y]], %arg0 along <tp:(2)2> reduced along <tp:2> {{.*}} -> tensor<128x512xf32>
// CHECK-NEXT: return
func.func @products(%whole_x: !x, %whole_a: !a) {
  %x = graph.share %whole_x {dist.strategy = #blocks} : !x
  %a = graph.share %whole_a {dist.strategy = #blocks} : !a
  %y = graph.einsum "mk,kn->mn" %x, %a {dist.strategy = #summa} : (!x, !a) -> !y
  %dx = graph.einsum "mn,kn->mk" %y, %a {dist.strategy = #summa} : (!y, !a) -> !x
  %da = graph.einsum "mn,mk->kn" %y, %x {dist.strategy = #summa} : (!y, !x) -> !a
  return
}

// Each operand masks k by the part that it lies on.
// CHECK-LABEL: @uneven
// CHECK: dist.index <tp:(2)2>
// CHECK: %[[X:.*]] = graph.select {{.*}} %arg0
// CHECK: dist.index <tp:2>
// CHECK: %[[A:.*]] = graph.select {{.*}} %arg1
// CHECK-NEXT: dist.summa "mk,kn->mn" %[[X]] along <tp:(2)2>, %[[A]] along <tp:2>
func.func @uneven(%whole_x: tensor<4x5xf32>, %whole_a: tensor<5x4xf32>) {
  %x = graph.share %whole_x {dist.strategy = #blocks} : tensor<4x5xf32>
  %a = graph.share %whole_a {dist.strategy = #blocks} : tensor<5x4xf32>
  %y = graph.einsum "mk,kn->mn" %x, %a {dist.strategy = #summa}
      : (tensor<4x5xf32>, tensor<5x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

#batch = #dist.strategy<b {step:2}, m {tp:2}, n {tp:(2)2}, grid {tp:2, tp:(2)2}>

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{cannot be cut by}}
  graph.einsum "bm,bn->bmn" %x, %x {dist.strategy = #batch} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4x4xf32>
  return
}

// -----

#summa = #dist.strategy<a {tp:2}, v {step:2}, w {tp:(2)2}, grid {tp:2, tp:(2)2}>

func.func @f(%table: tensor<8x4xf32>, %ids: tensor<2xi32>) {
  // expected-error @+1 {{cannot be taken in steps}}
  graph.embedding %table, %ids {dist.strategy = #summa} : (tensor<8x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return
}
