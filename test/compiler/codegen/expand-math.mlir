// RUN: kerf-opt %s -exec-expand-math | FileCheck %s --check-prefixes=CHECK,HOST \
// RUN:   --implicit-check-not='math.{{(exp|log|tanh|erf|sin|cos) }}'
// RUN: kerf-opt %s -exec-expand-math=native-exp2 | FileCheck %s --check-prefixes=CHECK,GPU \
// RUN:   --implicit-check-not='math.{{(exp|log|tanh|erf|sin|cos) }}'

// CHECK-LABEL: @exponential
// HOST: arith.shli
// GPU: llvm.nvvm.ex2.approx.ftz.f
llvm.func @exponential(%x: f32) -> f32 {
  %y = math.exp %x : f32
  llvm.return %y : f32
}

// The angle is reduced in f64.
// CHECK-LABEL: @angles
// CHECK: math.fma {{.*}} : vector<4xf64>
llvm.func @angles(%x: vector<4xf32>) -> vector<4xf32> {
  %sin = math.sin %x : vector<4xf32>
  %cos = math.cos %sin : vector<4xf32>
  llvm.return %cos : vector<4xf32>
}

// Every target has an instruction for the root.
// CHECK-LABEL: @others
// CHECK: math.sqrt
llvm.func @others(%x: f32) -> f32 {
  %log = math.log %x : f32
  %tanh = math.tanh %log : f32
  %erf = math.erf %tanh : f32
  %root = math.sqrt %erf : f32
  llvm.return %root : f32
}
