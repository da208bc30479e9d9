// RUN: kerf-opt %s --dist-join-products | FileCheck %s
// RUN: sed 's/return %%q, %%k/%%e = graph.exp %%k : !k return %%q, %%e/' %s | kerf-opt --dist-join-products \
// RUN:   | FileCheck %s --check-prefix=SOME
// RUN: sed 's/i64: 0, 1, 0/i64: 0, 0, 0/' %s | not kerf-opt --dist-join-products 2>&1 \
// RUN:   | FileCheck %s --check-prefix=TWICE
// RUN: sed '/accumulate %%dwk/d' %s | not kerf-opt --dist-join-products 2>&1 \
// RUN:   | FileCheck %s --check-prefix=UNEVEN

// TWICE:  needs one dist.shard, and in dist.joined its group, a place of its own
// UNEVEN: add once to the gradient of each

!x = tensor<6x8xf32>
!q = tensor<6x2x2xf32>
!k = tensor<6x3xf32>
// The first has its own dimensions last.
!wq = tensor<8x2x2xf32>
!wk = tensor<3x8xf32>
!bq = tensor<2x2xf32>
!bk = tensor<3xf32>

// CHECK-LABEL: @layer(
// CHECK-SAME:    %[[X:.*]]: tensor<6x8xf32>, %[[W:.*]]: tensor<56xf32>, %[[B:.*]]: tensor<7xf32>)
// CHECK-NEXT:    %[[MATRIX:.*]] = graph.reshape %[[W]] {{.*}} tensor<7x8xf32>
// CHECK-NEXT:    %[[PRODUCT:.*]] = graph.einsum "ab,nb->an" %[[X]], %[[MATRIX]]
// CHECK-NEXT:    %[[SUM:.*]] = graph.add %[[PRODUCT]], %[[B]]
// CHECK-NEXT:    return %[[SUM]] : tensor<6x7xf32>
// SOME-LABEL:  @layer(
// SOME:          %[[Q:.*]] = dist.part %{{.*}} rows 6 from 0 : tensor<6x7xf32> to tensor<6x2x2xf32>
// SOME:          return %[[Q]], %{{.*}} : tensor<6x2x2xf32>, tensor<6x3xf32>
func.func private @layer(%x: !x, %wq: !wq, %wk: !wk, %bq: !bq, %bk: !bk) -> (!q, !k) {
  %0 = graph.einsum "bh,hgd->bgd" %x, %wq : (!x, !wq) -> !q
  %q = graph.add %0, %bq : (!q, !bq) -> !q
  %1 = graph.einsum "dh,bh->bd" %wk, %x : (!wk, !x) -> !k
  %k = graph.add %bk, %1 : (!bk, !k) -> !k
  return %q, %k : !q, !k
}

// CHECK-LABEL: @layer_backward(
// CHECK-SAME:    %[[X:.*]]: tensor<6x8xf32>, %[[Y:.*]]: tensor<6x7xf32>, %[[W:.*]]: tensor<56xf32>,
// CHECK-SAME:    %[[DW:.*]]: memref<56xf32>, %[[DB:.*]]: memref<7xf32>)
// CHECK-DAG:     %[[Q:.*]] = dist.part %[[Y]] rows 6 from 0
// CHECK-DAG:     %[[K:.*]] = dist.part %[[Y]] rows 6 from 4
// CHECK-NEXT:    %[[DK:.*]] = graph.exp %[[K]]
// CHECK-NEXT:    %[[DQ:.*]] = graph.exp %[[Q]]
// CHECK-NEXT:    %[[DY:.*]] = dist.join %[[DQ]], %[[DK]] rows 6
// CHECK-NEXT:    %[[MATRIX:.*]] = graph.reshape %[[W]]
// CHECK-NEXT:    %[[DX:.*]] = graph.einsum "an,nb->ab" %[[DY]], %[[MATRIX]]
// CHECK-NEXT:    %[[OF_W:.*]] = graph.einsum "an,ab->nb" %[[DY]], %[[X]]
// CHECK-NEXT:    dist.accumulate %[[OF_W]], %[[DW]]
// CHECK-NEXT:    %[[OF_B:.*]] = graph.reduce sum "an->n" %[[DY]]
// CHECK-NEXT:    dist.accumulate %[[OF_B]], %[[DB]]
// CHECK-NEXT:    %[[TOTAL:.*]] = graph.add %[[X]], %[[DX]]
// CHECK-NEXT:    return %[[TOTAL]]
func.func private @layer_backward(
    %x: !x, %q: !q, %k: !k, %wq: !wq, %wk: !wk, %gwq: memref<32xf32>, %gwk: memref<24xf32>,
    %gbq: memref<4xf32>, %gbk: memref<3xf32>) -> !x {
  %dk = graph.exp %k : !k
  %xk = graph.einsum "bd,dh->bh" %dk, %wk : (!k, !wk) -> !x
  %dwk = graph.einsum "bd,bh->dh" %dk, %x : (!k, !x) -> !wk
  dist.accumulate %dwk, %gwk : !wk, memref<24xf32>
  %dbk = graph.reduce sum "bd->d" %dk : (!k) -> !bk
  dist.accumulate %dbk, %gbk : !bk, memref<3xf32>
  %dq = graph.exp %q : !q
  %xq = graph.einsum "bgd,hgd->bh" %dq, %wq : (!q, !wq) -> !x
  %dwq = graph.einsum "bgd,bh->hgd" %dq, %x : (!q, !x) -> !wq
  dist.accumulate %dwq, %gwq : !wq, memref<32xf32>
  %dbq = graph.reduce sum "bgd->gd" %dq : (!q) -> !bq
  dist.accumulate %dbq, %gbq : !bq, memref<4xf32>
  %0 = graph.add %x, %xk : !x
  %1 = graph.add %0, %xq : !x
  return %1 : !x
}

// CHECK-LABEL: @main
// CHECK:         graph.parameter "wq" {{.*}} of [8, 2, 2] offset 0 strides [2, 1, 4] : tensor<2x2x8xf32>
// CHECK:         %[[W:.*]] = dist.join %{{.*}} rows 1 : (tensor<2x2x8xf32>, tensor<3x8xf32>)
// CHECK:         %[[B:.*]] = dist.join %{{.*}} rows 1 : (tensor<2x2xf32>, tensor<3xf32>)
// CHECK-NEXT:    %[[Y:.*]] = call @layer(%[[X:.*]], %[[W]], %[[B]])
// CHECK-NEXT:    %[[DW:.*]] = dist.gradient %[[W]]
// CHECK-NEXT:    %[[DB:.*]] = dist.gradient %[[B]]
// CHECK-NEXT:    call @layer_backward(%[[X]], %[[Y]], %[[W]], %[[DW]], %[[DB]])
func.func @main() {
  %x = graph.input "x" : !x
  %0 = graph.parameter "wq" normal(1.0) {dist.joined = array<i64: 0, 0, 1>} : !wq
  %wq = dist.shard %0 <[{}, {}, {}]> : !wq to !wq
  %1 = graph.parameter "wk" normal(1.0) {dist.joined = array<i64: 0, 1, 0>} : !wk
  %wk = dist.shard %1 <[{}, {}]> : !wk to !wk
  %2 = graph.parameter "bq" normal(1.0) {dist.joined = array<i64: 1, 0, 0>} : !bq
  %bq = dist.shard %2 <[{}, {}]> : !bq to !bq
  %3 = graph.parameter "bk" normal(1.0) {dist.joined = array<i64: 1, 1, 0>} : !bk
  %bk = dist.shard %3 <[{}]> : !bk to !bk
  %q, %k = call @layer(%x, %wq, %wk, %bq, %bk) : (!x, !wq, !wk, !bq, !bk) -> (!q, !k)
  %gwq = dist.gradient %wq : !wq to memref<32xf32>
  %gwk = dist.gradient %wk : !wk to memref<24xf32>
  %gbq = dist.gradient %bq : !bq to memref<4xf32>
  %gbk = dist.gradient %bk : !bk to memref<3xf32>
  %dx = call @layer_backward(%x, %q, %k, %wq, %wk, %gwq, %gwk, %gbq, %gbk) {dist.backward}
      : (!x, !q, !k, !wq, !wk, memref<32xf32>, memref<24xf32>, memref<4xf32>, memref<3xf32>) -> !x
  return
}
