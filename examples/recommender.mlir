// A recommender: a huge table, a tower of narrow layers, and a softmax over many items. No one
// way to cut it suits all three, and the plan gives each its own.
//
//   kerf plan examples/recommender.mlir --cluster h100:8

!ids = tensor<32768x8xi32>
!labels = tensor<32768xi32>
!table = tensor<2000000x512xf32>
!rows = tensor<32768x8x512xf32>
!x = tensor<32768x512xf32>
!w = tensor<512x512xf32>
!items = tensor<10000x512xf32>
!scores = tensor<32768x10000xf32>

func.func @main() {
  %features = graph.input "features" batch 0 : !ids
  %table = graph.parameter "table" normal(1.0) : !table
  %rows = graph.embedding %table, %features : (!table, !ids) -> !rows
  %x0 = graph.reduce mean "bnh->bh" %rows : (!rows) -> !x

  // Written out, as an exported model is. Kerf finds the repeats and plans one layer.
  %w0 = graph.parameter "tower.0" normal(0.04) : !w
  %h0 = graph.einsum "bi,oi->bo" %x0, %w0 : (!x, !w) -> !x
  %x1 = graph.gelu %h0 : !x
  %w1 = graph.parameter "tower.1" normal(0.04) : !w
  %h1 = graph.einsum "bi,oi->bo" %x1, %w1 : (!x, !w) -> !x
  %x2 = graph.gelu %h1 : !x
  %w2 = graph.parameter "tower.2" normal(0.04) : !w
  %h2 = graph.einsum "bi,oi->bo" %x2, %w2 : (!x, !w) -> !x
  %x3 = graph.gelu %h2 : !x
  %w3 = graph.parameter "tower.3" normal(0.04) : !w
  %h3 = graph.einsum "bi,oi->bo" %x3, %w3 : (!x, !w) -> !x
  %x4 = graph.gelu %h3 : !x
  %w4 = graph.parameter "tower.4" normal(0.04) : !w
  %h4 = graph.einsum "bi,oi->bo" %x4, %w4 : (!x, !w) -> !x
  %x5 = graph.gelu %h4 : !x
  %w5 = graph.parameter "tower.5" normal(0.04) : !w
  %h5 = graph.einsum "bi,oi->bo" %x5, %w5 : (!x, !w) -> !x
  %x6 = graph.gelu %h5 : !x

  %items = graph.parameter "items" normal(0.04) : !items
  %scores = graph.einsum "bh,ch->bc" %x6, %items : (!x, !items) -> !scores
  %labels = graph.input "labels" batch 0 : !labels
  %losses = graph.cross_entropy %scores, %labels : (!scores, !labels) -> tensor<32768xf32>
  %loss = graph.reduce mean "b->" %losses : (tensor<32768xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
