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

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs #dist.axes}}
  exec.view %b at 0 chunk (2) : memref<3xf32> to memref<1xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{spans bytes -4 to 0}}
  exec.view %b at -4 : memref<3xf32> to memref<1xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{spans bytes 8 to 16}}
  exec.view %b at 8 chunk (#dist.axes<dp:2>) : memref<3xf32> to memref<1xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs a root in its group}}
  exec.collective "broadcast" %b into %b over (#dist.axes<tp:2>) : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs a root in its group}}
  exec.collective "reduce" %b into %b over (#dist.axes<tp:2>) root 2 : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs a root in its group}}
  exec.collective "all_reduce" %b into %b over (#dist.axes<tp:2>) root 0 : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs the same digits}}
  exec.collective "permute" %b into %b over (#dist.axes<tp:2>) : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs the same digits}}
  exec.collective "permute" %b into %b over (#dist.axes<tp:2>) to (#dist.axes<dp:2>) : memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>, %c: memref<2xf32>) {
  // expected-error @+1 {{needs 3 elements in operand 1}}
  exec.collective "broadcast" %b into %c over (#dist.axes<tp:2>) root 0 : memref<3xf32>, memref<2xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>, %c: memref<3xi32>) {
  // expected-error @+1 {{needs 2 counts for each run}}
  exec.grouped_gemm [2, 1, 1, 1] %b, %b into %b counts %c load 1.0 : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xi32>
  return
}

// -----

func.func @f(%b: memref<3xf32>, %c: memref<3xi32>) {
  // expected-error @+1 {{needs 1 elements in operand 1, not 3}}
  exec.grouped_gemm [1, 1, 1, 1] %b, %b into %b counts %c load 1.0 : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xi32>
  return
}

// -----

func.func @f(%b: memref<6xf32>, %c: memref<2xi32>) {
  // expected-error @+1 {{must be an all-to-all of whole rows}}
  exec.collective "all_to_all" %b into %b over(#dist.axes<dp:2>) used(%c, %c : memref<2xi32>, memref<2xi32>) of 2 : memref<6xf32>, memref<6xf32>
  return
}

// -----

func.func @f(%b: memref<4xf32>) {
  // expected-error @+1 {{needs 2 elements in operand 3, not 4}}
  exec.gemm [1, 2, 2, 2] %b, %b into %b bias %b : memref<4xf32>, memref<4xf32>, memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @f(%b: memref<4xf32>) {
  // expected-error @+1 {{must overwrite one matrix of their type}}
  exec.gemm [1, 2, 2, 2] %b, %b onto %b addend %b : memref<4xf32>, memref<4xf32>, memref<4xf32>, memref<4xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{needs 3 strides}}
  exec.attention [1, 3, 3, 1, 1, 1] %b, %b, %b, %b, %b scale 1.0 strides [0] : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>
  return
}

// -----

func.func @f(%b: memref<3xf32>) {
  // expected-error @+1 {{has positions that overlap at stride 2}}
  exec.attention [1, 1, 1, 1, 1, 3] %b, %b, %b, %b, %b scale 1.0 strides [0, 2, 0] : memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>, memref<3xf32>
  return
}
