// Each phase prints IR that the next can parse, and the result is that of one run.
// DEFINE: %{plan} = --graph-plan='cluster=cpu:8 layout=dp=2,tp=2,pp=2,micro=1'
// RUN: kerf-opt %examples/transformer.mlir --kerf-prepare | kerf-opt %{plan} \
// RUN:   | kerf-opt --kerf-partition | kerf-opt --kerf-stage | kerf-opt --kerf-lower > %t.steps
// RUN: kerf-opt %examples/transformer.mlir --kerf-prepare %{plan} --kerf-partition \
// RUN:   --kerf-stage --kerf-lower | kerf-opt > %t.whole
// RUN: diff %t.steps %t.whole
// RUN: FileCheck %s --implicit-check-not=graph.einsum < %t.whole

// CHECK-DAG: exec.gemm
// CHECK-DAG: exec.attention
// CHECK-DAG: exec.collective "all_reduce"
// CHECK-DAG: dist.stage 1
