// Two residual MLPs on a 2×2 mesh. Four pins say how they are cut: the rows
// over x, and the hidden width over y. Kerf completes the rest.
//
//   kerf plan   examples/pinned.mlir --cluster cpu:4
//   kerf verify examples/pinned.mlir --cluster cpu:8 --layout dp=2

!stream = tensor<1024x64xf32>
!wide = tensor<1024x256xf32>
!up = tensor<64x256xf32>
!down = tensor<256x64xf32>

func.func private @block(%x: !stream, %up: !up, %down: !down) -> !stream {
  // A pin lists the axes that split each dimension. Over the others the
  // value is replicated.
  %rows = graph.pin %x [{x}, {}] : !stream
  %columns = graph.pin %up [{}, {y}] : !up
  %wide = graph.einsum "bi,if->bf" %rows, %columns : (!stream, !up) -> !wide
  %active = graph.gelu %wide : !wide

  // %down needs no pin: it follows %active, and is split by rows. Each device
  // then has a term of the product, which is a partial sum over y.
  %product = graph.einsum "bf,fo->bo" %active, %down : (!wide, !down) -> !stream
  %terms = graph.pin %product [{x}, {}] sum {y} : !stream

  // From one sharding to another Kerf adds the collectives: a reduce-scatter.
  %pieces = graph.pin %terms [{x}, {y}] : !stream
  %y = graph.add %x, %pieces : !stream
  return %y : !stream
}

func.func @main() {
  // These are the layout's `tp` devices. dp, cp and pp can be added around them.
  graph.mesh ["x", "y"] [2, 2]

  %x0 = graph.input "x" batch 0 : !stream
  %target = graph.input "target" batch 0 : !stream

  %up0 = graph.parameter "block.0.up" normal(0.1) : !up
  %down0 = graph.parameter "block.0.down" normal(0.05) : !down
  %x1 = call @block(%x0, %up0, %down0) : (!stream, !up, !down) -> !stream
  %up1 = graph.parameter "block.1.up" normal(0.1) : !up
  %down1 = graph.parameter "block.1.down" normal(0.05) : !down
  %x2 = call @block(%x1, %up1, %down1) : (!stream, !up, !down) -> !stream
  graph.output "y" %x2 : !stream

  %error = graph.sub %x2, %target : !stream
  %squares = graph.mul %error, %error : !stream
  %loss = graph.reduce mean "bo->" %squares : (!stream) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
