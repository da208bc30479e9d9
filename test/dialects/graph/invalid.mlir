// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @main() {
  // expected-error @+1 {{static, positive sizes}}
  graph.input "x" : tensor<?xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{f32, bf16 or i32 tensor}}
  graph.input "x" : tensor<4xi64>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{2^48 elements}}
  graph.input "x" : tensor<100000000x100000000xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{tags dimension 1, but has rank 1}}
  graph.input "x" batch 1 : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{both batch and sequence}}
  graph.input "x" batch 0 sequence 0 : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{but no default_value}}
  graph.input "x" {unless_default = "no"} : tensor<3xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{it stands in @main}}
  graph.parameter "w" normal(1.0) : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{an impossible shape}}
  graph.parameter "w" normal(1.0) of [0] offset 0 strides [1] : tensor<3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{2 dimensions but 1 strides}}
  graph.parameter "w" normal(1.0) of [6] offset 0 strides [1] : tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{reaches outside}}
  graph.parameter "w" normal(1.0) of [4] offset 2 strides [1] : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{it has 2 operands}}
  graph.add %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{expected 2 operand types}}
  graph.add %x, %x : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>, %n: tensor<3xi32>) {
  // expected-error @+1 {{all floats or all integers}}
  graph.add %x, %n : (tensor<3xf32>, tensor<3xi32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %y: tensor<2xf32>) {
  // expected-error @+1 {{has size 3 in operand 0 but 2 in operand 1}}
  graph.add %x, %y : (tensor<2x3xf32>, tensor<2xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{has 2 operands and 1 results}}
  graph.add "i->i" %x, %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{operand 0 has rank 1}}
  graph.exp "ij->i" %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{is not a letter}}
  graph.exp "1->1" %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{needs a letter for each index}}
  graph.exp "_->_" %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3x3xf32>) {
  // expected-error @+1 {{stands twice in operand 0}}
  graph.exp "ii->i" %x : (tensor<3x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{drops index 'i'}}
  graph.exp "ij->j" %x : (tensor<2x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>, %n: tensor<3xi32>) {
  // expected-error @+1 {{two kinds of number}}
  graph.compare eq %x, %n : (tensor<3xf32>, tensor<3xi32>) -> tensor<3xi1>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{must give i1}}
  graph.compare eq %x, %x : tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{needs an i1 condition}}
  graph.select %x, %x, %x : tensor<3xf32>
  return
}

// -----

func.func @f(%c: tensor<3xi1>, %x: tensor<3xf32>, %n: tensor<3xi32>) {
  // expected-error @+1 {{two kinds of number}}
  graph.select %c, %x, %n : (tensor<3xi1>, tensor<3xf32>, tensor<3xi32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{no function of one number}}
  graph.chain of "add" %x, %x : tensor<3xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{needs a dense}}
  graph.constant sparse<[[0]], [1.0]> : tensor<3xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{another shape or type}}
  graph.constant dense<1.0> : tensor<3xf32> -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>, %y: tensor<3xbf16>) {
  // expected-error @+1 {{one element type}}
  graph.einsum "i,i->i" %x, %y : (tensor<3xf32>, tensor<3xbf16>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{gives f32 for f32}}
  graph.einsum "i,i->i" %x, %x : (tensor<3xf32>, tensor<3xf32>) -> tensor<3xbf16>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %y: tensor<3xf32>) {
  // expected-error @+1 {{index 'i' in one tensor only}}
  graph.einsum "ij,j->j" %x, %y : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{gives index 'i'}}
  graph.reduce sum "j->ij" %x : (tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{turns 6 elements into 3}}
  graph.reshape %x : (tensor<2x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{slices dimension 1, but has rank 1}}
  graph.slice %x dim 1 from 0 : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{needs a letter}}
  graph.slice "_" %x dim 0 from 0 : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<3xf32>) {
  // expected-error @+1 {{positions away}}
  graph.slice %x dim 0 from 3000000000 : (tensor<3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{operand 0 has rank 0}}
  graph.softmax %x : (tensor<f32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %n: tensor<3xi32>) {
  // expected-error @+1 {{has size 2 in operand 0 but 3 in operand 1}}
  graph.cross_entropy %x, %n : (tensor<2x3xf32>, tensor<3xi32>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x3xf32>, %t: tensor<2x3xf32>) {
  // expected-error @+1 {{even size, not 3}}
  graph.rope %x, %t, %t : (tensor<1x2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1x2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x3xf32>, %t: tensor<2x3xf32>) {
  // expected-error @+1 {{stride of at most half of 3, not 2}}
  graph.rope %x, %t, %t stride 2 : (tensor<1x2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<1x2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x1x4xf32>) {
  // expected-error @+1 {{has a window, which needs `causal`}}
  graph.attention %x, %x, %x scale 1.0 window 1 : (tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>) -> tensor<1x2x1x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x1x4xf32>) {
  // expected-error @+1 {{needs a softcap from}}
  graph.attention %x, %x, %x scale 1.0 softcap 0.0 : (tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>) -> tensor<1x2x1x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x1x4xf32>) {
  // expected-error @+1 {{needs a dropout from 0 to 1}}
  graph.attention %x, %x, %x scale 1.0 dropout 1.5 : (tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>) -> tensor<1x2x1x4xf32>
  return
}

// -----

func.func @f(%x: tensor<1x2x1x4xf32>, %s: tensor<1x2x1xi32>) {
  // expected-error @+1 {{has seeds, which need `dropout`}}
  graph.attention %x, %x, %x seeds %s scale 1.0 : (tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>, tensor<1x2x1x4xf32>, tensor<1x2x1xi32>) -> tensor<1x2x1x4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @+1 {{operand 0 has rank 2}}
  graph.attention %x, %x, %x scale 1.0 : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%p: !graph.pullback) {
  // expected-error @+1 {{a pullback that a call returned}}
  graph.pull %p() : () -> ()
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{has strides that run into each other}}
  graph.parameter "w" normal(1.0) of [6] offset 0 strides [2, 1] : tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %at: tensor<4xi32>) {
  // expected-error @+1 {{needs exactly one index of "uv" that "i" lacks}}
  graph.take "uv,i->i" %x, %at : (tensor<2x3xf32>, tensor<4xi32>) -> tensor<4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %at: tensor<4xi32>) {
  // expected-error @+1 {{has size 4 in operand 1 but 5 in result 0}}
  graph.take "av,i->ai" %x, %at : (tensor<2x3xf32>, tensor<4xi32>) -> tensor<2x5xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %at: tensor<4xi32>) {
  // expected-error @+1 {{needs a letter for each index}}
  graph.take "a_,i->ai" %x, %at : (tensor<2x8xf32>, tensor<4xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %at: tensor<4xi32>) {
  // expected-error @+1 {{needs positions with the indices "j", and any others of "aj"}}
  graph.take "av,i->aj" %x, %at : (tensor<2x8xf32>, tensor<4xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>, %at: tensor<8xi32>) {
  // expected-error @+1 {{needs exactly one index of "uv" that "ai" lacks}}
  graph.scatter "ai,i->uv" %x, %at : (tensor<2x8xf32>, tensor<8xi32>) -> tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: tensor<2x8xf32>) {
  // expected-error @+1 {{sums along dimension 2 of 2}}
  graph.cumsum %x dim 2 : tensor<2x8xf32>
  return
}
