// A language model of two blocks, with four heads and a tied head.
//
//   kerf verify examples/transformer.mlir --cluster cpu:4 --batch 4 --layout tp=2,pp=2

// Type aliases keep the lines short. --batch and --seq resize the 4 and the 16.
!tokens = tensor<4x16xi32>
!stream = tensor<4x16x64xf32>
!heads = tensor<4x16x4x16xf32>
!wide = tensor<4x16x256xf32>
!logits = tensor<4x16x100xf32>
!gain = tensor<64xf32>
!square = tensor<64x64xf32>
!up = tensor<64x256xf32>
!down = tensor<256x64xf32>
!table = tensor<100x64xf32>

// Calls between functions are inlined, so they cost nothing.
func.func private @norm(%x: !stream, %gain: !gain) -> !stream {
  %unit = graph.rms_norm %x epsilon 1.0e-5 : (!stream) -> !stream
  %y = graph.mul %unit, %gain : (!stream, !gain) -> !stream
  return %y : !stream
}

// A split of the projection's columns passes through the reshape, as a split of
// the heads.
func.func private @project(%x: !stream, %w: !square) -> !heads {
  %flat = graph.einsum "bsi,io->bso" %x, %w : (!stream, !square) -> !stream
  %heads = graph.reshape %flat : (!stream) -> !heads
  return %heads : !heads
}

// A function that @main calls with parameters is a layer: it is planned and
// compiled once, and `stages=` counts its calls.
func.func private @block(%x: !stream, %gain1: !gain, %wq: !square, %wk: !square,
                         %wv: !square, %wo: !square, %gain2: !gain, %up: !up,
                         %down: !down) -> !stream {
  %n1 = call @norm(%x, %gain1) : (!stream, !gain) -> !stream
  %q = call @project(%n1, %wq) : (!stream, !square) -> !heads
  %k = call @project(%n1, %wk) : (!stream, !square) -> !heads
  %v = call @project(%n1, %wv) : (!stream, !square) -> !heads
  %mixed = graph.attention causal %q, %k, %v scale 0.25
      : (!heads, !heads, !heads) -> !heads
  %joined = graph.reshape %mixed : (!heads) -> !stream
  %attended = graph.einsum "bsi,io->bso" %joined, %wo : (!stream, !square) -> !stream
  %middle = graph.add %x, %attended : !stream

  %n2 = call @norm(%middle, %gain2) : (!stream, !gain) -> !stream
  %wide = graph.einsum "bsi,if->bsf" %n2, %up : (!stream, !up) -> !wide
  %active = graph.gelu_tanh %wide : !wide
  %narrow = graph.einsum "bsf,fo->bso" %active, %down : (!wide, !down) -> !stream
  %y = graph.add %middle, %narrow : !stream
  return %y : !stream
}

func.func @main() {
  %ids = graph.input "ids" batch 0 sequence 1 : !tokens
  %targets = graph.input "targets" batch 0 sequence 1 : !tokens

  %table = graph.parameter "embedding" normal(0.1) : !table
  %x0 = graph.embedding %table, %ids : (!table, !tokens) -> !stream

  %gain1_0 = graph.parameter "block.0.gain1" constant(1.0) : !gain
  %wq_0 = graph.parameter "block.0.q" normal(0.1) : !square
  %wk_0 = graph.parameter "block.0.k" normal(0.1) : !square
  %wv_0 = graph.parameter "block.0.v" normal(0.1) : !square
  %wo_0 = graph.parameter "block.0.o" normal(0.05) : !square
  %gain2_0 = graph.parameter "block.0.gain2" constant(1.0) : !gain
  %up_0 = graph.parameter "block.0.up" normal(0.1) : !up
  %down_0 = graph.parameter "block.0.down" normal(0.03) : !down
  %x1 = call @block(%x0, %gain1_0, %wq_0, %wk_0, %wv_0, %wo_0, %gain2_0, %up_0, %down_0)
      : (!stream, !gain, !square, !square, !square, !square, !gain, !up, !down) -> !stream

  %gain1_1 = graph.parameter "block.1.gain1" constant(1.0) : !gain
  %wq_1 = graph.parameter "block.1.q" normal(0.1) : !square
  %wk_1 = graph.parameter "block.1.k" normal(0.1) : !square
  %wv_1 = graph.parameter "block.1.v" normal(0.1) : !square
  %wo_1 = graph.parameter "block.1.o" normal(0.05) : !square
  %gain2_1 = graph.parameter "block.1.gain2" constant(1.0) : !gain
  %up_1 = graph.parameter "block.1.up" normal(0.1) : !up
  %down_1 = graph.parameter "block.1.down" normal(0.03) : !down
  %x2 = call @block(%x1, %gain1_1, %wq_1, %wk_1, %wv_1, %wo_1, %gain2_1, %up_1, %down_1)
      : (!stream, !gain, !square, !square, !square, !square, !gain, !up, !down) -> !stream

  // Using the table again ties the head to the embedding, across stages too.
  %final = graph.rms_norm %x2 epsilon 1.0e-5 : (!stream) -> !stream
  %logits = graph.einsum "bsh,vh->bsv" %final, %table : (!stream, !table) -> !logits
  graph.output "logits" %logits : !logits

  %losses = graph.cross_entropy %logits, %targets : (!logits, !tokens) -> tensor<4x16xf32>
  %loss = graph.reduce mean "bs->" %losses : (tensor<4x16xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
