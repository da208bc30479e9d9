// RUN: kerf-opt %s -split-input-file -verify-diagnostics

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs its input's indices, and those of them that a statistic has}}
  graph.batch_norm "bc->d" %x epsilon 1.0e-5
      : (tensor<2x8xf32>) -> (tensor<2x8xf32>, tensor<3xf32>, tensor<3xf32>)
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs more than one element for each statistic}}
  graph.batch_norm "bc->bc" %x epsilon 1.0e-5
      : (tensor<2x8xf32>) -> (tensor<2x8xf32>, tensor<2x8xf32>, tensor<2x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{needs a rate from 0 to 1}}
  graph.dropout %x rate 1.5 : tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %k: tensor<i32>) {
  // expected-error @+1 {{needs the two words of a key and a stream, or neither}}
  graph.dropout %x rate 0.5 key %k, %k : tensor<2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %k: tensor<i32>) {
  // expected-error @+1 {{needs the two words of a key, and a position for each of its sizes}}
  graph.random_bits %k, %k sizes [2] stream 0 : (tensor<i32>, tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %k: tensor<i32>) {
  // expected-error @+1 {{has impossible sizes}}
  graph.random_bits %k, %k, %k sizes [0] stream 0
      : (tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<i32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{is a buffer, which must be f32}}
  %b = graph.parameter "b" constant(0.0) buffer : tensor<2xbf16>
  return
}

// -----

func.func @main() {
  %b = graph.parameter "b" constant(0.0) frozen : tensor<2xf32>
  // expected-error @+1 {{needs a graph.parameter that is a `buffer`}}
  graph.assign %b to %b : tensor<2xf32>
  return
}

// -----

func.func @main() {
  %b = graph.parameter "b" constant(0.0) buffer : tensor<2xf32>
  // expected-error @+1 {{is not the only one for its buffer}}
  graph.assign %b to %b : tensor<2xf32>
  graph.assign %b to %b : tensor<2xf32>
  return
}
