// RUN: kerf-opt %s --dist-insert-reshards --dist-lower-reshards --dist-localize --split-input-file --verify-diagnostics | FileCheck %s

#folded = #dist.strategy<b {cp:2}>

module attributes {dist.mesh = #dist.axes<cp:2>} {
  // Of 0 1 2 3 4 5, device 0 has 0 1 5 and device 1 has 2 3 4.
  // CHECK-LABEL: @positions
  // CHECK: %[[LOCAL:.*]] = graph.iota "a" : tensor<3xi32>
  // CHECK: %[[HALF:.*]] = graph.constant dense<2>
  // CHECK-NEXT: %[[FRONT:.*]] = graph.compare lt %[[LOCAL]], %[[HALF]]
  // CHECK: graph.constant dense<-1>
  // CHECK: graph.constant dense<3>
  // CHECK: %[[OFFSET:.*]] = graph.select %[[FRONT]]
  // CHECK-NEXT: %[[GLOBAL:.*]] = graph.add %[[LOCAL]], %[[OFFSET]]
  // CHECK: return %[[GLOBAL]]
  func.func @positions() -> tensor<6xi32> {
    %0 = graph.iota {dist.strategy = #dist.strategy<a {cp:2}>} : tensor<6xi32>
    return %0 : tensor<6xi32>
  }

  // CHECK-LABEL: @slice_and_gather
  // CHECK: graph.take "av,b->ab" %arg0, {{.*}} -> tensor<2x4xi1>
  // CHECK: %[[CHUNKS:.*]] = dist.all_gather {{.*}} tensor<2x4xi1> to tensor<2x8xi1>
  // CHECK: graph.quotient
  // CHECK: graph.take "av,b->ab" %[[CHUNKS]], {{.*}} -> tensor<2x7xi1>
  func.func @slice_and_gather(%x: tensor<2x7xi1>) {
    %0 = graph.copy %x {dist.strategy = #folded} : tensor<2x7xi1>
    %1 = graph.copy %0 : tensor<2x7xi1>
    return
  }

  // Even a size that divides is put in the order of the chunks first.
  // CHECK-LABEL: @scatter
  // CHECK: %[[ORDERED:.*]] = graph.take {{.*}} -> tensor<2x8xf32>
  // CHECK-NEXT: dist.reduce_scatter sum %[[ORDERED]] dim 1 over <cp:2>
  func.func @scatter(%x: tensor<2x8xf32>) {
    %0 = graph.share %x {dist.strategy = #dist.strategy<sum {cp:2}>} : tensor<2x8xf32>
    %1 = graph.exp %0 {dist.strategy = #folded} : tensor<2x8xf32>
    return
  }
}

// -----

func.func @f(%table: tensor<8x4xf32>, %ids: tensor<2xi32>) {
  // expected-error @+1 {{cannot split 'v' over the folded cp axis}}
  graph.embedding %table, %ids {dist.strategy = #dist.strategy<v {cp:2}>}
      : (tensor<8x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<8xf32>) {
  // expected-error @+1 {{the folded cp axis needs a step to itself}}
  dist.slice %x dim 0 over <cp:2, tp:2> : tensor<8xf32> to tensor<8xf32, #dist.sharding<[{cp:2, tp:2}]>>
  return
}
