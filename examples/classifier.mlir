// A classifier whose first features skip three layers. Cut into three stages, it
// sends them past the middle one, and their gradient back.
//
//   kerf verify examples/classifier.mlir --cluster cpu:3 --batch 8 --layout pp=3

!features = tensor<8x48xf32>
!weight = tensor<48x48xf32>
!bias = tensor<48xf32>
!scores = tensor<8x10xf32>

func.func private @dense(%x: !features, %w: !weight, %b: !bias) -> !features {
  %product = graph.einsum "bi,oi->bo" %x, %w : (!features, !weight) -> !features
  %sum = graph.add %product, %b : (!features, !bias) -> !features
  %y = graph.tanh %sum : !features
  return %y : !features
}

func.func @main() {
  %pixels = graph.input "pixels" batch 0 : tensor<8x64xf32>
  %labels = graph.input "labels" batch 0 : tensor<8xi32>

  // A frozen parameter is loaded and saved, but has no gradient or optimizer state.
  %scale = graph.parameter "scale" constant(2.0) frozen : tensor<64xf32>
  %stem = graph.parameter "stem" uniform(0.125) : tensor<48x64xf32>
  %scaled = graph.mul %pixels, %scale : (tensor<8x64xf32>, tensor<64xf32>) -> tensor<8x64xf32>
  %x0 = graph.einsum "bi,oi->bo" %scaled, %stem
      : (tensor<8x64xf32>, tensor<48x64xf32>) -> !features

  %w0 = graph.parameter "dense.0.weight" uniform(0.25) : !weight
  %b0 = graph.parameter "dense.0.bias" constant(0.0) : !bias
  %x1 = call @dense(%x0, %w0, %b0) : (!features, !weight, !bias) -> !features
  %w1 = graph.parameter "dense.1.weight" uniform(0.25) : !weight
  %b1 = graph.parameter "dense.1.bias" constant(0.0) : !bias
  %x2 = call @dense(%x1, %w1, %b1) : (!features, !weight, !bias) -> !features
  %w2 = graph.parameter "dense.2.weight" uniform(0.25) : !weight
  %b2 = graph.parameter "dense.2.bias" constant(0.0) : !bias
  %x3 = call @dense(%x2, %w2, %b2) : (!features, !weight, !bias) -> !features

  %joined = graph.add %x3, %x0 : !features
  %normal = graph.layer_norm %joined epsilon 1.0e-5 : (!features) -> !features
  %head = graph.parameter "head" uniform(0.15) : tensor<10x48xf32>
  %scores = graph.einsum "bi,ci->bc" %normal, %head : (!features, tensor<10x48xf32>) -> !scores
  %probabilities = graph.softmax %scores : (!scores) -> !scores
  graph.output "probabilities" %probabilities : !scores

  %losses = graph.cross_entropy %scores, %labels : (!scores, tensor<8xi32>) -> tensor<8xf32>
  %loss = graph.reduce mean "b->" %losses : (tensor<8xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
