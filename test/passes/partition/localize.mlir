// RUN: kerf-opt %s --dist-insert-reshards --dist-lower-reshards --dist-localize | FileCheck %s

#split = #dist.strategy<a {tp:2}>

// Five over two devices is chunks of three. The padding is masked with each reduction's identity.
// CHECK-LABEL: @reduce(%arg0: tensor<3xf32>)
// CHECK: dist.index <tp:2>
// CHECK: %[[SIZE:.*]] = graph.constant dense<5>
// CHECK-NEXT: %[[REAL:.*]] = graph.compare lt %{{.*}}, %[[SIZE]]
// CHECK-NEXT: %[[LOW:.*]] = graph.constant dense<0xFF800000>
// CHECK-NEXT: %[[MASKED:.*]] = graph.select %[[REAL]], %arg0, %[[LOW]]
// CHECK-NEXT: graph.reduce max "a->" %[[MASKED]]
// CHECK: %[[ZERO:.*]] = graph.constant dense<0.000000e+00>
// CHECK-NEXT: %[[ZEROED:.*]] = graph.select %{{.*}}, %arg0, %[[ZERO]]
// CHECK-NEXT: graph.reduce sum "a->" %[[ZEROED]]
// A gather moves whole chunks, and then trims.
// CHECK-NEXT: %[[ALL:.*]] = dist.all_gather {{.*}} tensor<3xf32> to tensor<6xf32>
// CHECK-NEXT: graph.slice %[[ALL]] dim 0 from 0 : (tensor<6xf32>) -> tensor<5xf32>
func.func @reduce(%x: tensor<5xf32>) {
  %0 = graph.share %x {dist.strategy = #split} : tensor<5xf32>
  %1 = graph.reduce max "a->" %0 {dist.strategy = #split} : (tensor<5xf32>) -> tensor<f32>
  %2 = graph.reduce sum "a->" %0 {dist.strategy = #split} : (tensor<5xf32>) -> tensor<f32>
  %3 = graph.exp %0 : tensor<5xf32>
  return
}

// A splat is made at its local size, not made whole and then sliced.
// CHECK-LABEL: @splat
// CHECK: %[[ONES:.*]] = graph.constant dense<1.000000e+00> : tensor<4xf32>
// CHECK-NEXT: graph.exp %[[ONES]]
func.func @splat() {
  %0 = graph.constant dense<1.0> : tensor<8xf32>
  %1 = graph.exp %0 {dist.strategy = #split} : tensor<8xf32>
  return
}

// Ids become positions in this device's rows. A parameter's padding is zero already.
// CHECK-LABEL: @look_up(%arg0: tensor<6x4xf32>
// CHECK-NOT: graph.select
// CHECK: graph.constant dense<6>
// CHECK-NEXT: graph.mul
// CHECK-NEXT: %[[FIRST:.*]] = graph.add
// CHECK-NEXT: %[[IDS:.*]] = graph.sub %arg1, %[[FIRST]]
// CHECK-NEXT: graph.embedding %arg0, %[[IDS]] :
func.func @look_up(%table: tensor<11x4xf32> {graph.parameter}, %ids: tensor<2xi32>) {
  %0 = graph.share %table {dist.strategy = #split} : tensor<11x4xf32>
  %1 = graph.embedding %0, %ids {dist.strategy = #dist.strategy<v {tp:2}>}
      : (tensor<11x4xf32>, tensor<2xi32>) -> tensor<2x4xf32>
  return
}

// Six over two and two is 2, 1, 2 and 1: a device's second element is real if it lies within
// its half. Each part is gathered in a step of its own.
// CHECK-LABEL: @nested(%arg0: tensor<2xf32>)
// CHECK: dist.index <tp:2>
// CHECK: %[[HALF:.*]] = graph.constant dense<3>
// CHECK-NEXT: graph.compare lt %{{.*}}, %[[HALF]]
// CHECK-NOT: dist.index
// CHECK: graph.reduce sum
// CHECK-NEXT: dist.all_gather {{.*}} <tp:2> : tensor<2xf32> to tensor<4xf32>
// CHECK-NEXT: graph.slice {{.*}} -> tensor<3xf32>
// CHECK-NEXT: dist.all_gather {{.*}} <dp:2> : tensor<3xf32> to tensor<6xf32>
func.func @nested(%x: tensor<6xf32>) {
  %0 = graph.share %x {dist.strategy = #dist.strategy<a {dp:2, tp:2}>} : tensor<6xf32>
  %1 = graph.reduce sum "a->" %0 {dist.strategy = #dist.strategy<a {dp:2, tp:2}>}
      : (tensor<6xf32>) -> tensor<f32>
  %2 = graph.exp %0 : tensor<6xf32>
  return
}

// There, the chunks start at 0, 2, 3 and 5.
// CHECK-LABEL: @nested_positions
// CHECK: dist.index <tp:2>
// CHECK-NEXT: graph.constant dense<2>
// CHECK: dist.index <dp:2>
// CHECK-NEXT: graph.constant dense<3>
// CHECK-NEXT: graph.mul
// CHECK-NEXT: %[[POSITIONS:.*]] = graph.add
// CHECK: return %[[POSITIONS]]
func.func @nested_positions() -> tensor<6xi32> {
  %0 = graph.iota {dist.strategy = #dist.strategy<a {dp:2, tp:2}>} : tensor<6xi32>
  return %0 : tensor<6xi32>
}

// A reshaped parameter keeps its zero padding.
// CHECK-LABEL: @reshaped(
// CHECK-NEXT: %[[VIEW:.*]] = graph.reshape %arg0
// CHECK-NEXT: graph.reduce sum "abc->" %[[VIEW]]
func.func @reshaped(%w: tensor<5x6xf32> {graph.parameter}) {
  %0 = graph.share %w {dist.strategy = #split} : tensor<5x6xf32>
  %1 = graph.reshape %0 {dist.strategy = #split} : (tensor<5x6xf32>) -> tensor<5x2x3xf32>
  %2 = graph.reduce sum "abc->" %1 {dist.strategy = #split} : (tensor<5x2x3xf32>) -> tensor<f32>
  return
}
