// RUN: kerf-opt %s --dist-insert-reshards --dist-lower-reshards --dist-localize --split-input-file --verify-diagnostics | FileCheck %s

#queries = #dist.strategy<s {cp:2}>
!q = tensor<1x7x2x4xf32>

module attributes {dist.mesh = #dist.axes<cp:2>} {
  // The gradient sums over queries, so their padding is masked.
  // CHECK-LABEL: @attend
  // CHECK: graph.attention causal {{.*}} {folded = 2 : i64} : (tensor<1x4x2x4xf32>, tensor<1x7x2x4xf32>
  // CHECK-COUNT-4: graph.select {{.*}}xf32>
  // CHECK: graph.attention_grad {{.*}} {folded = 2 : i64}
  func.func @attend(%q: !q, %k: !q, %v: !q, %dy: !q) {
    %0:2 = graph.attention causal %q, %k, %v scale 0.5 {dist.strategy = #queries}
        : (!q, !q, !q) -> (!q, tensor<1x2x7xf32>)
    %1:3 = graph.attention_grad causal %q, %k, %v, %0#0, %0#1, %dy scale 0.5 {dist.strategy = #queries}
        : (!q, !q, !q, !q, tensor<1x2x7xf32>, !q) -> (!q, !q, !q)
    return
  }
}

// -----

!q = tensor<1x8x2x4xf32>

func.func @f(%q: !q) {
  // expected-error @+1 {{splits its queries over {tp:2}, but only the whole cp axis can split them}}
  graph.attention %q, %q, %q scale 0.5 {dist.strategy = #dist.strategy<s {tp:2}>} : (!q, !q, !q) -> !q
  return
}
