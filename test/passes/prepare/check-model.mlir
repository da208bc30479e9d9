// RUN: kerf-opt %s --graph-check-model --split-input-file --verify-diagnostics | FileCheck %s

// Training has no use for outputs.
// CHECK: graph.loss
// CHECK-NOT: graph.output
func.func @main() {
  %x = graph.input "x" : tensor<f32>
  graph.loss %x : tensor<f32>
  graph.output "x" %x : tensor<f32>
  return
}

// -----

// expected-error @+1 {{a model needs a func.func @main()}}
module {}

// -----

// expected-error @+1 {{@main must have no arguments and no results}}
func.func @main(%x: tensor<f32>) { return }

// -----

// expected-error @+1 {{neither a graph.loss nor a graph.output}}
func.func @main() { return }

// -----

// expected-error @+1 {{training needs a graph.loss; add one, or use --mode forward}}
func.func @main() {
  %x = graph.input "x" : tensor<f32>
  graph.output "x" %x : tensor<f32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" : tensor<f32>
  graph.loss %x : tensor<f32>
  // expected-error @+1 {{a model has one loss}}
  graph.loss %x : tensor<f32>
  return
}

// -----

// expected-error @+1 {{@f calls itself}}
func.func @f() {
  call @f() : () -> ()
  return
}
func.func @main() { return }

// -----

// expected-error @+1 {{@f needs a body of one block}}
func.func private @f()
func.func @main() { return }

// -----

// expected-error @+1 {{a model's functions take tensors of static shape}}
func.func @f(%x: f32) { return }
func.func @main() { return }

// -----

func.func @main() {
  // expected-error @+1 {{cannot be in a model}}
  %x = arith.constant 1.0 : f32
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{has a sharding in its type}}
  %x = graph.input "x" : tensor<2xf32, #dist.sharding<[{tp:2}]>>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" : tensor<f32>
  // expected-error @+1 {{repeats the name "x"}}
  %y = graph.input "x" : tensor<f32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{defaults to "y", which must be an input of the same type}}
  %x = graph.input "x" {default_input = "y"} : tensor<f32>
  return
}

// -----

func.func @main() {
  %a = graph.parameter "w" normal(1.0) : tensor<2xf32>
  // expected-error @+1 {{to tie a weight, use one parameter twice}}
  %b = graph.parameter "w" normal(1.0) : tensor<2xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{view 2 of the 4 elements of "w"}}
  %a = graph.parameter "w" normal(1.0) of [4] offset 0 strides [1] : tensor<2xf32>
  return
}

// -----

func.func @main() {
  %a = graph.parameter "w" normal(1.0) of [2, 4] offset 0 strides [4, 1] : tensor<2x2xf32>
  // expected-error @+1 {{overlaps another view of "w"}}
  %b = graph.parameter "w" normal(1.0) of [2, 4] offset 1 strides [4, 1] : tensor<2x2xf32>
  return
}

// -----

// Views may interleave.
// CHECK: offset 1 strides [4, 2]
func.func @main() {
  %a = graph.parameter "w" normal(1.0) of [2, 4] offset 0 strides [4, 2] : tensor<2x2xf32>
  %b = graph.parameter "w" normal(1.0) of [2, 4] offset 1 strides [4, 2] : tensor<2x2xf32>
  %loss = graph.einsum "ij,ij->" %a, %b : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// A prediction needs no target.
// RUN: kerf-opt %examples/mlp.mlir --graph-check-model=train=false \
// RUN:   | FileCheck %s --check-prefix=FORWARD --implicit-check-not=graph.loss
// FORWARD: graph.input "target" batch 0 {default_value = 0.000000e+00 : f64}
