// RUN: kerf-opt %s --graph-set-sizes='batch=6 sequence=5' --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// Tags follow factors, not sizes: the width is 2 as well, and stays so.
// CHECK: func.func @f(%arg0: tensor<6x5x2xf32>) -> tensor<5x6x2xf32>
func.func @f(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %0 = graph.copy "bsh->sbh" %x : tensor<2x2x2xf32>
  return %0 : tensor<2x2x2xf32>
}
func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<2x2x2xf32>
  %y = call @f(%x) : (tensor<2x2x2xf32>) -> tensor<2x2x2xf32>
  // They also flow back to what is combined with a tagged tensor.
  // CHECK: graph.constant dense<1.000000e+00> : tensor<6x2xf32>
  %ones = graph.constant dense<1.0> : tensor<2x2xf32>
  %z = graph.add %y, %ones : (tensor<2x2x2xf32>, tensor<2x2xf32>) -> tensor<2x2x2xf32>
  // CHECK: graph.reshape {{.*}} -> tensor<5x12xf32>
  %flat = graph.reshape %z : (tensor<2x2x2xf32>) -> tensor<2x4xf32>
  return
}

// -----

// Batch and sequence may be merged into rows, and taken apart again.
func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<2x3x4xf32>
  // CHECK: graph.reshape {{.*}} -> tensor<30x4xf32>
  %rows = graph.reshape %x : (tensor<2x3x4xf32>) -> tensor<6x4xf32>
  // CHECK: graph.exp {{.*}} tensor<30x4xf32>
  %e = graph.exp %rows : tensor<6x4xf32>
  // CHECK: graph.reshape {{.*}} -> tensor<6x5x2x2xf32>
  %back = graph.reshape %e : (tensor<6x4xf32>) -> tensor<2x3x2x2xf32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<2x3xf32>
  // expected-error @+1 {{--seq cannot change from 3 to 5: the parameter "p" has that dimension}}
  %p = graph.parameter "p" normal(1.0) : tensor<3xf32>
  %y = graph.add %x, %p : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" batch 0 : tensor<2xf32>
  // expected-error @+1 {{has size 3 along the dimension that --batch sets}}
  %y = graph.input "y" batch 0 : tensor<3xf32>
  return
}

// -----

// expected-error @+1 {{--seq needs a graph.input with a `sequence` dimension}}
func.func @main() {
  %x = graph.input "x" batch 0 : tensor<2xf32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<1x3xf32>
  // expected-error @+1 {{--batch or --seq cannot be followed through this reshape}}
  %y = graph.reshape %x : (tensor<1x3xf32>) -> tensor<3xf32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<2x3xf32>
  // expected-error @+1 {{the input "y" has that dimension, untagged}}
  %y = graph.input "y" : tensor<2x3xf32>
  %z = graph.add %x, %y : tensor<2x3xf32>
  return
}

// -----

// CHECK: graph.constant dense<6> : tensor<i32>
// CHECK: graph.constant dense<5> : tensor<i32>
// CHECK: graph.constant dense<2> : tensor<i32>
func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 {graph.sequence_range = array<i64: 1, 5>} : tensor<2x3xf32>
  %rows = graph.constant {graph.follows = "batch"} dense<2> : tensor<i32>
  %positions = graph.constant {graph.follows = "sequence"} dense<3> : tensor<i32>
  %two = graph.constant dense<2> : tensor<i32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{--seq cannot be 5: the model holds only for 1 to 4}}
  %x = graph.input "x" batch 0 sequence 1 {graph.sequence_range = array<i64: 1, 4>} : tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{--batch cannot be 6: the model holds only for 8 or more;}}
  %x = graph.input "x" batch 0 sequence 1 {graph.batch_range = array<i64: 8, 2147483647>} : tensor<8x3xf32>
  return
}

// -----

func.func @main() {
  // expected-error @+1 {{needs array<i64: least, most> as its graph.batch_range}}
  %x = graph.input "x" batch 0 sequence 1 {graph.batch_range = 4} : tensor<2x3xf32>
  return
}

// -----

func.func @main() {
  %x = graph.input "x" batch 0 sequence 1 : tensor<2x3xf32>
  // expected-error @+1 {{follows the batch, so it must be a tensor<i32>}}
  %rows = graph.constant {graph.follows = "batch"} dense<2.0> : tensor<f32>
  return
}
