// RUN: kerf-opt %s --split-input-file --verify-diagnostics | kerf-opt | FileCheck %s

// CHECK: graph.mesh ["x", "y", "z z"] [2, 3, 1]
// CHECK: graph.pin %{{.*}} [{}, {y, x}] : tensor<4x6xf32>
// CHECK: graph.pin %{{.*}} [{"z z"}, {}] sum {x, y} : tensor<4x6xf32>
func.func @main() {
  graph.mesh ["x", "y", "z z"] [2, 3, 1]
  %0 = graph.input "x" : tensor<4x6xf32>
  %1 = graph.pin %0 [{}, {y, x}] : tensor<4x6xf32>
  %2 = graph.pin %1 [{"z z"}, {}] sum {x, y} : tensor<4x6xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{has 2 names but 1 sizes}}
  graph.mesh ["x", "y"] [4]
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{names the axis "x" twice}}
  graph.mesh ["x", "x"] [2, 2]
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{needs positive sizes}}
  graph.mesh ["x"] [0]
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{at most 16777216 devices}}
  graph.mesh ["x", "y"] [4294967296, 4294967296]
  return
}

// -----

func.func @layer() {
  // expected-error @+1 {{@main}}
  graph.mesh ["x"] [2]
  return
}

// -----

func.func @f(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{cannot change the element type}}
  %0 = graph.pin %x [{}, {}] : (tensor<4x6xf32>) -> tensor<4x6xbf16>
  return
}

// -----

func.func @f(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{lists 1 dimensions, but has rank 2}}
  %0 = graph.pin %x [{x}] : tensor<4x6xf32>
  return
}

// -----

func.func @f(%x: tensor<4x6xi32>) {
  // expected-error @+1 {{can make only floats a partial sum}}
  %0 = graph.pin %x [{}, {}] sum {x} : tensor<4x6xi32>
  return
}

// -----

func.func @f(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{uses the axis "x" twice}}
  %0 = graph.pin %x [{x}, {}] sum {x} : tensor<4x6xf32>
  return
}

// -----

func.func @f(%x: tensor<4x6xf32>) {
  // expected-error @+1 {{needs a list of names for each dimension}}
  %0 = "graph.pin"(%x) <{dims = [[], [1]], partial = []}> : (tensor<4x6xf32>) -> tensor<4x6xf32>
  return
}
