// RUN: kerf-opt %s --graph-infer-ports -verify-diagnostics

func.func @main() {
  %x = graph.input "x" batch 0 : tensor<4xf32>
  %last = graph.parameter "last" constant(0.0) buffer : tensor<4xf32>
  // expected-error @+1 {{gives a buffer a dimension of the batch or the sequence}}
  graph.assign %x to %last : tensor<4xf32>
  return
}
