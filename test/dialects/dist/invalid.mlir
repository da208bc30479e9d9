// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{must be positive}}
  dist.index <tp:0> : tensor<i32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{parts of an axis overlap}}
  dist.index <tp:4, tp:(2)2> : tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{parts of an axis overlap}}
  dist.reshard %x : tensor<3xf32> to tensor<3xf32, #dist.sharding<[{tp:2}], sum {tp:2} >>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{parts of an axis overlap}}
  graph.exp %x {dist.strategy = #dist.strategy<a {tp:2}, sum {tp:2}>} : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{a factor's letter}}
  graph.exp %x {dist.strategy = #dist.strategy<rows {tp:2}>} : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot have dist.strategy}}
  graph.exp %x {dist.strategy = 1} : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{a sharding of another rank}}
  dist.reshard %x : tensor<2x3xf32> to tensor<2x3xf32, #dist.sharding<[{tp:2}]>>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot turn}}
  dist.reshard %x : tensor<2x3xf32> to tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot turn}}
  dist.all_gather %x dim 0 over <tp:4> : tensor<3xf32> to tensor<6xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{names dimension 1, but has rank 1}}
  dist.reduce_scatter sum %x dim 1 over <tp:3> : tensor<3xf32> to tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{cannot cross micro-batches}}
  dist.all_reduce sum %x over <micro:2> : tensor<3xf32> to tensor<3xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{which is no variable}}
  dist.ref @nothing : memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs a 'memref<6xf32>'}}
  dist.load %b : memref<3xf32> to tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %b: memref<3xf32>) {
  // expected-error @+1 {{needs a 'memref<6xf32>'}}
  dist.store %x, %b : tensor<2x3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xbf16>, %b: memref<3xbf16>) {
  // expected-error @+1 {{needs a 'memref<3xf32>'}}
  dist.accumulate %x, %b : tensor<3xbf16>, memref<3xbf16>
  return
}

// -----

dist.variable @v private : memref<3xf32>
func.func @f() {
  // expected-error @+1 {{must have the variable's type}}
  dist.ref @v : memref<4xf32>
  return
}

// -----

func.func private @f(tensor<f32>)
dist.stage 0 {
  // expected-error @+1 {{needs a function without arguments and results}}
  dist.run @f micro 0
}

// -----

dist.stage 0 {
  dist.exchange {
    // expected-error @+1 {{which is no variable}}
    dist.send @nothing to 1 micro 0
  }
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs the same digits on both sides}}
  dist.permute %x from <tp:4> to <dp:2, tp:2> : tensor<2x3xf32> to tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot turn}}
  dist.permute %x from <dp:2, tp:2> to <tp:2, dp:2> : tensor<2x3xf32> to tensor<3x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{cannot cross micro-batches}}
  dist.permute %x from <micro:2, tp:2> to <tp:2, micro:2> : tensor<2x3xf32> to tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{index 'k' of "mk,kn->mn" has size 3}}
  dist.summa "mk,kn->mn" %x along <tp:(2)2>, %x along <tp:2> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs two tensors that move}}
  dist.summa "mk,nk->mn" %x along <tp:2>, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{needs two tensors that move}}
  dist.summa "mk,nk->mn" %x along <tp:2>, %x along <dp:2> reduced along <cp:2> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{along axes of one size}}
  dist.summa "mk,nk->mn" %x along <tp:(2)3>, %x along <tp:2> : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{a grid has two parts of one size}}
  graph.exp %x {dist.strategy = #dist.strategy<grid {tp:4}>} : tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{a grid has two parts of one size}}
  graph.exp %x {dist.strategy = #dist.strategy<grid {tp:2, tp:(2)4}>} : tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{cannot take 'tensor<4x6xf32>' as 8 rows}}
  %0 = dist.part %x rows 8 from 0 : tensor<4x6xf32> to tensor<8x1xf32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>, %b: memref<24xf32>) {
  // expected-error @+1 {{needs 2 columns from 5 on, of only 6}}
  dist.insert %x, %b rows 4 from 5 : tensor<4x2xf32>, memref<24xf32>
  return
}

// -----

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{needs 4 columns in its result, not 5}}
  %0 = dist.join %x, %x rows 4 : (tensor<4x2xf32>, tensor<4x2xf32>) -> tensor<4x5xf32>
  return
}

// -----

dist.stage 0 {
  // expected-error @+1 {{has `beside`, so a dist.run must follow it}}
  dist.exchange beside {
  }
}
