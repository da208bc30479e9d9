// The worked example of docs/cost-model.md: two large GEMMs, forward only.

func.func @main() {
  %x = graph.input "x" batch 0 : tensor<8192x4096xf32>
  %up = graph.parameter "up" normal(0.02) : tensor<4096x16384xf32>
  %down = graph.parameter "down" normal(0.02) : tensor<16384x4096xf32>

  %wide = graph.einsum "bi,ih->bh" %x, %up
      : (tensor<8192x4096xf32>, tensor<4096x16384xf32>) -> tensor<8192x16384xf32>
  %hidden = graph.gelu %wide : tensor<8192x16384xf32>
  %y = graph.einsum "bh,ho->bo" %hidden, %down
      : (tensor<8192x16384xf32>, tensor<16384x4096xf32>) -> tensor<8192x4096xf32>
  graph.output "y" %y : tensor<8192x4096xf32>
  return
}
