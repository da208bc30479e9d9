// RUN: kerf-opt %s --graph-infer-ports | FileCheck %s

func.func @look_up(%table: tensor<10x7xf32>, %ids: tensor<2xi32>) -> tensor<2x7xf32> {
  %x = graph.embedding %table, %ids : (tensor<10x7xf32>, tensor<2xi32>) -> tensor<2x7xf32>
  return %x : tensor<2x7xf32>
}

func.func @pass_on(%ids: tensor<2xi32>) -> tensor<2xi32> {
  return %ids : tensor<2xi32>
}

func.func @main() {
  // CHECK: graph.input "ids" batch 0 {limit = 10 : i64}
  %ids = graph.input "ids" batch 0 : tensor<2xi32>
  // CHECK: graph.input "labels" batch 0 {ignored = -100 : i64, limit = 7 : i64}
  %labels = graph.input "labels" batch 0 : tensor<2xi32>
  // A label that is also looked up can be neither ignored nor past either limit.
  // CHECK: graph.input "both" batch 0 {limit = 7 : i64}
  %both = graph.input "both" batch 0 : tensor<2xi32>
  %table = graph.parameter "table" normal(1.0) : tensor<10x7xf32>
  %passed = call @pass_on(%ids) : (tensor<2xi32>) -> tensor<2xi32>
  %x = call @look_up(%table, %passed) : (tensor<10x7xf32>, tensor<2xi32>) -> tensor<2x7xf32>
  %y = call @look_up(%table, %both) : (tensor<10x7xf32>, tensor<2xi32>) -> tensor<2x7xf32>
  %0 = graph.cross_entropy %x, %labels : (tensor<2x7xf32>, tensor<2xi32>) -> tensor<2xf32>
  %1 = graph.cross_entropy %y, %both : (tensor<2x7xf32>, tensor<2xi32>) -> tensor<2xf32>
  %turned = graph.copy "bh->hb" %x : (tensor<2x7xf32>) -> tensor<7x2xf32>
  // CHECK: graph.output "turned" %{{.*}} batch 1
  graph.output "turned" %turned : tensor<7x2xf32>
  return
}
