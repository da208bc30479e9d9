// RUN: kerf-opt %s --kerf-prepare=optimizer=sgd | FileCheck %s
// RUN: not kerf-opt %s --graph-add-optimizer=optimizer=lion 2>&1 | FileCheck %s --check-prefix=BAD

// BAD: there is no optimizer "lion"; use adamw or sgd

// CHECK: %[[W:.*]] = graph.parameter "trained"
// CHECK-NOT: graph.update
// CHECK: graph.update sgd %[[W]]
// CHECK-NEXT: return
func.func @main() {
  %unused = graph.parameter "unused" normal(1.0) : tensor<f32>
  %frozen = graph.parameter "frozen" normal(1.0) frozen : tensor<f32>
  %trained = graph.parameter "trained" normal(1.0) : tensor<f32>
  %loss = graph.mul %frozen, %trained : tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}
