// RUN: kerf-opt %s -split-input-file -verify-diagnostics

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a letter for each index}}
  graph.windows "_s->_st" %x along "s" taps "t" : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs distinct indices in `along` and `taps`}}
  graph.windows "bs->bst" %x along "s" taps "s" : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{slides along an index that its input or its result lacks}}
  graph.windows "bs->bst" %x along "u" taps "t" : (tensor<2x8xf32>) -> tensor<2x8x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a stride for each of "s"}}
  graph.windows "bs->bst" %x along "s" taps "t" stride [2, 2] : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a tap for each of "s": one of "bt", or _}}
  graph.windows "bs->bst" %x along "s" taps "u" : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a positive size, stride and spacing}}
  graph.windows "bs->bst" %x along "s" taps "t" spacing [0] : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{slides over more than 2^29 positions}}
  graph.windows "bs->bst" %x along "s" taps "t" padding [4294967296] : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{must give the indices of its input, and the taps}}
  graph.windows "bs->bst" %x along "s" taps "_" : (tensor<2x8xf32>) -> tensor<2x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{has size 2 in operand 0 but 3 in result 0}}
  graph.windows "bs->bst" %x along "s" taps "t" : (tensor<2x8xf32>) -> tensor<3x4x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3x8xf32>, %w: tensor<4x3x2xf32>) {
  // expected-error @+1 {{gives f32 for f32}}
  graph.convolution "bcs,oct->bos" %x, %w along "s" taps "t"
      : (tensor<2x3x8xf32>, tensor<4x3x2xf32>) -> tensor<2x4x7xbf16>
  return
}

// -----

func.func @f(%x: tensor<2x3x8xf32>, %w: tensor<4x3x2xf32>) {
  // expected-error @+1 {{has index 't' in the wrong tensors}}
  graph.convolution "bcs,oct->bos" %x, %w along "s" taps "_"
      : (tensor<2x3x8xf32>, tensor<4x3x2xf32>) -> tensor<2x4x7xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %w: tensor<8x2xf32>) {
  // expected-error @+1 {{slides along an index of its weight}}
  graph.convolution "bs,st->bs" %x, %w along "s" taps "t"
      : (tensor<2x8xf32>, tensor<8x2xf32>) -> tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2x2x2x2x2x2xf32>, %w: tensor<2x2xf32>) {
  // expected-error @+1 {{has more than 8 indices with its taps}}
  graph.convolution "abcdehw,ij->abcdehw" %x, %w along "hw" taps "ij"
      : (tensor<2x2x2x2x2x2x2xf32>, tensor<2x2xf32>) -> tensor<2x2x2x2x2x2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x2x2x2x2x2x2xf32>) {
  // expected-error @+1 {{has more than 8 indices with its taps}}
  graph.max_pool "abcdehw->abcdehw" %x along "hw" size [2, 2]
      : (tensor<2x2x2x2x2x2x2xf32>) -> tensor<2x2x2x2x2x2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{must give the indices of its input}}
  graph.max_pool "bs->s" %x along "s" size [2] : (tensor<2x8xf32>) -> tensor<7xf32>
  return
}
