// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<4x2xf32>) {
  // expected-error @+1 {{picks 3 of only 2 elements}}
  graph.top_k %x : (tensor<4x2xf32>) -> tensor<4x3xi32>
  return
}

// -----

func.func @f(%x: tensor<1x1x1x1x1x1x1x2xf32>) {
  // expected-error @+1 {{takes up to 7 dimensions}}
  graph.top_k %x : (tensor<1x1x1x1x1x1x1x2xf32>) -> tensor<1x1x1x1x1x1x1x1xi32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>, %w: tensor<4x5x3xf32>, %c: tensor<2xi32>) {
  // expected-error @+1 {{with 1 to 4 dimensions of tokens}}
  graph.expert_linear %x, %w, %c : (tensor<3xf32>, tensor<4x5x3xf32>, tensor<2xi32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<8x3xf32>, %w: tensor<4x3x5xf32>, %c: tensor<8x2xi32>) {
  // expected-error @+1 {{has size 3 in operand 0 but 5 in operand 1}}
  graph.expert_linear %x, %w, %c : (tensor<8x3xf32>, tensor<4x3x5xf32>, tensor<8x2xi32>) -> tensor<8x5xf32>
  return
}

// -----

!rows = tensor<1x1x8x2x3xf32>
func.func @f(%x: !rows, %w: tensor<4x3x3xf32>, %c: tensor<1x1x4xi32>) {
  // expected-error @+1 {{needs the indices i,oi->o, o,oi->i or o,i->oi}}
  graph.grouped_einsum "i,io->o" %x, %w, %c load 1.0 : (!rows, tensor<4x3x3xf32>, tensor<1x1x4xi32>) -> !rows
  return
}

// -----

!rows = tensor<1x1x8x2x3xf32>
func.func @f(%x: !rows, %w: tensor<4x3x3xf32>, %c: tensor<1x1x3xi32>) {
  // expected-error @+1 {{needs a count for each of its 4 experts}}
  graph.grouped_einsum "i,oi->o" %x, %w, %c load 1.0 : (!rows, tensor<4x3x3xf32>, tensor<1x1x3xi32>) -> !rows
  return
}
