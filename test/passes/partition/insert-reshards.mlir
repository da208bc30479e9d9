// RUN: kerf-opt %s --dist-insert-reshards --split-input-file --verify-diagnostics | FileCheck %s

!x = tensor<4x8xf32>
#columns = #dist.strategy<b {tp:2}>

// An argument arrives as its share has it. Two users of one partial value get one reshard.
// CHECK-LABEL: @rows
// CHECK-SAME: %arg0: tensor<4x8xf32, #dist.sharding<[{}, {tp:2}]>>
// CHECK-NEXT: %[[W:.*]] = dist.reshard %arg1 : tensor<8x8xf32> to tensor<8x8xf32, #dist.sharding<[{tp:2}, {}]>>
// CHECK-NEXT: %[[H:.*]] = graph.einsum "bi,io->bo" %arg0, %[[W]] {{.*}} sum {tp:2}>>
// CHECK-NEXT: %[[WHOLE:.*]] = dist.reshard %[[H]] {{.*}} to tensor<4x8xf32>{{$}}
// CHECK-NEXT: graph.gelu %[[WHOLE]]
// CHECK-NEXT: graph.mul %{{.*}}, %[[WHOLE]]
func.func @rows(%x: !x, %w: tensor<8x8xf32>) -> !x {
  %0 = graph.share %x {dist.strategy = #columns} : !x
  %h = graph.einsum "bi,io->bo" %0, %w {dist.strategy = #dist.strategy<i {tp:2}>}
      : (!x, tensor<8x8xf32>) -> !x
  %1 = graph.gelu %h : !x
  %2 = graph.mul %1, %h : !x
  return %2 : !x
}

// An input is loaded as it is wanted; a parameter as its own strategy says.
// CHECK-LABEL: @main
// CHECK: %[[X:.*]] = dist.shard %{{.*}} <[{}, {tp:2}]>
// CHECK: %[[W:.*]] = dist.shard %{{.*}} <[{}, {}], sum {dp:2}> : tensor<8x8xf32> to tensor<8x8xf32>
// CHECK: call @rows(%[[X]], %[[W]])
func.func @main() {
  %x = graph.input "x" : !x
  %w = graph.parameter "w" normal(1.0) {dist.strategy = #dist.strategy<sum {dp:2}>} : tensor<8x8xf32>
  %y = call @rows(%x, %w) : (!x, tensor<8x8xf32>) -> !x
  return
}

// -----

func.func @nonlinear(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot be cut by #dist.strategy<sum {tp:2}>}}
  %y = graph.gelu %x {dist.strategy = #dist.strategy<sum {tp:2}>} : tensor<4xf32>
  return
}
