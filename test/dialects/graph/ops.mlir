// Every op prints in a form that parses again.
// RUN: kerf-opt %s | kerf-opt | FileCheck %s
// RUN: kerf-opt %s --mlir-print-op-generic | kerf-opt | FileCheck %s
// RUN: kerf-opt %examples/transformer.mlir --kerf-prepare | kerf-opt -o %t

// CHECK-LABEL: @main
func.func @main() {
  // CHECK: graph.input "ids" batch 0 sequence 1 : tensor<2x8xi32>
  %ids = graph.input "ids" sequence 1 batch 0 : tensor<2x8xi32>
  // CHECK: graph.parameter "table" normal(5.000000e-01) frozen : tensor<10x4xf32>
  %table = graph.parameter "table" normal(0.5) frozen : tensor<10x4xf32>
  // CHECK: of [4, 8] offset 4 strides [8, 2, 1] : tensor<4x2x2xf32>
  %k = graph.parameter "kv" uniform(0.5) of [4, 8] offset 4 strides [8, 2, 1] : tensor<4x2x2xf32>
  // CHECK: graph.embedding %{{.*}}, %{{.*}} frozen_row 3 :
  %x = graph.embedding %table, %ids frozen_row 3
      : (tensor<10x4xf32>, tensor<2x8xi32>) -> tensor<2x8x4xf32>
  // CHECK: graph.einsum "bsi,ikd->bskd"
  %h = graph.einsum "bsi,ikd->bskd" %x, %k
      : (tensor<2x8x4xf32>, tensor<4x2x2xf32>) -> tensor<2x8x2x2xf32>
  // CHECK: graph.attention causal %{{.*}} mask %{{.*}} scale 5.000000e-01
  %o = graph.attention causal %h, %h, %h mask %ids scale 0.5
      : (tensor<2x8x2x2xf32>, tensor<2x8x2x2xf32>, tensor<2x8x2x2xf32>, tensor<2x8xi32>)
      -> tensor<2x8x2x2xf32>
  // CHECK: graph.gelu %{{.*}} : tensor<2x8x4xf32>
  %g = graph.gelu %x : (tensor<2x8x4xf32>) -> tensor<2x8x4xf32>
  // CHECK: graph.slice %{{.*}} dim 1 from -1 fill -1.000000e+02
  %next = graph.slice %ids dim 1 from -1 fill -100.0 : (tensor<2x8xi32>) -> tensor<2x8xi32>
  // CHECK: graph.compare lt "bs,sb->bs"
  %turned = graph.copy "bs->sb" %next : (tensor<2x8xi32>) -> tensor<8x2xi32>
  %less = graph.compare lt "bs,sb->bs" %ids, %turned
      : (tensor<2x8xi32>, tensor<8x2xi32>) -> tensor<2x8xi1>
  %losses = graph.cross_entropy %g, %next : (tensor<2x8x4xf32>, tensor<2x8xi32>) -> tensor<2x8xf32>
  // CHECK: graph.reduce mean "bs->"
  %loss = graph.reduce mean "bs->" %losses : (tensor<2x8xf32>) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  // CHECK: graph.output "o"
  graph.output "o" %o : tensor<2x8x2x2xf32>
  return
}
