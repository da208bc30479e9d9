// RUN: kerf-opt %s --split-input-file --verify-diagnostics

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{which is no kernel}}
  exec.launch @f(%b) : memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs 2 elements in operand 1, not 3}}
  exec.gemm [1, 3, 2, 1] %b, %b into %b : memref<3xf32>, memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs 1 elements in operand 4}}
  exec.attention [1, 1, 1, 1, 1, 3] %b, %b, %b, %b, %b scale 1.0 : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{the gradients of out, q, k and v}}
  exec.attention [1, 3, 3, 1, 1, 1] %b, %b, %b, %b, %b gradients %b scale 1.0 : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs #dist.axes}}
  exec.collective "all_reduce" %b into %b over (2) : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs 6 elements in operand 1}}
  exec.collective "all_gather" %b into %b over (#dist.axes<tp:2>) : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{unknown kind}}
  exec.collective "scan" %b into %b over (#dist.axes<tp:2>) : memref<3xf32>, memref<3xf32>
  return
}

// -----

exec.kernel @k loops [] {
^bb0(%b: memref<3xf32>):
}
func.func @f() {
  // expected-error @+1 {{does not match the arguments of @k}}
  exec.apply @k() : () -> tensor<4xf32>
  return
}
