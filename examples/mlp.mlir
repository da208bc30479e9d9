// Two layers, 256 -> 1024 -> 256, trained on the mean squared error.
//
//   kerf plan   examples/mlp.mlir --cluster cpu:2 --batch 16 --layout tp=2
//   kerf verify examples/mlp.mlir --cluster cpu:2 --batch 16 --layout tp=2
//
// A model is written for one device and its whole batch. It says nothing of
// devices, gradients or the optimizer: Kerf adds those.

func.func @main() {
  // `kerf run --inputs` supplies these by name. `batch 0` marks the dimension
  // that --batch resizes and that data parallelism splits; every tensor made
  // from them follows.
  %x = graph.input "x" batch 0 : tensor<16x256xf32>
  %target = graph.input "target" batch 0 : tensor<16x256xf32>

  // A parameter is read from --weights by name, or else drawn as it says here.
  %w1 = graph.parameter "w1" normal(0.0625) : tensor<256x1024xf32>
  %b1 = graph.parameter "b1" constant(0.0) : tensor<1024xf32>
  %w2 = graph.parameter "w2" normal(0.03125) : tensor<1024x256xf32>
  %b2 = graph.parameter "b2" constant(0.0) : tensor<256xf32>

  // An einsum names each dimension, and sums over those that the result lacks.
  // The planner may split any of b, i and h across devices.
  %product1 = graph.einsum "bi,ih->bh" %x, %w1
      : (tensor<16x256xf32>, tensor<256x1024xf32>) -> tensor<16x1024xf32>
  // An operand of lower rank is broadcast over the leading dimensions.
  %sum1 = graph.add %product1, %b1
      : (tensor<16x1024xf32>, tensor<1024xf32>) -> tensor<16x1024xf32>
  // Where all of an op's types are the same, one is enough.
  %hidden = graph.gelu %sum1 : tensor<16x1024xf32>

  %product2 = graph.einsum "bh,ho->bo" %hidden, %w2
      : (tensor<16x1024xf32>, tensor<1024x256xf32>) -> tensor<16x256xf32>
  %y = graph.add %product2, %b2
      : (tensor<16x256xf32>, tensor<256xf32>) -> tensor<16x256xf32>
  // With --mode forward, `kerf run --outputs` writes this.
  graph.output "y" %y : tensor<16x256xf32>

  // The mean is over the global batch, however that is split.
  %error = graph.sub %y, %target : tensor<16x256xf32>
  %squares = graph.mul %error, %error : tensor<16x256xf32>
  %loss = graph.reduce mean "bo->" %squares : (tensor<16x256xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
