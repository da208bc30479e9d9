// RUN: kerf-opt %s --graph-check-model=train=false --split-input-file --verify-diagnostics

func.func @main() {
  %x = graph.input "x" : tensor<4xf32>
  // expected-error @+1 {{needs a graph.mesh in @main}}
  %y = graph.pin %x [{x}] : tensor<4xf32>
  graph.output "y" %y : tensor<4xf32>
  return
}

// -----

func.func @main() {
  graph.mesh ["x"] [2]
  %x = graph.input "x" : tensor<4xf32>
  // expected-error @+1 {{uses the axis "y", but the mesh has ["x"]}}
  %y = graph.pin %x [{}] sum {y} : tensor<4xf32>
  graph.output "y" %y : tensor<4xf32>
  return
}

// -----

func.func @main() {
  graph.mesh ["x"] [2]
  // expected-error @+1 {{a model has one mesh; give it all the axes}}
  graph.mesh ["y"] [2]
  %x = graph.input "x" : tensor<4xf32>
  graph.output "y" %x : tensor<4xf32>
  return
}
