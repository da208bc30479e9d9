// RUN: kerf-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{has a loop of size 0}}
exec.kernel @k loops [0] {
^bb0(%x: memref<8xf32>):
}

// -----

// expected-error @below {{in increasing order, each below 2}}
exec.kernel @k loops [2, 4] reduce [1, 0] {
^bb0(%x: memref<8xf32>):
}

// -----

// expected-error @below {{in increasing order, each below 1}}
exec.kernel @k loops [8] reduce [1] {
^bb0(%x: memref<8xf32>):
}

// -----

// expected-error @below {{has an argument of type 'memref<?xf32>'}}
exec.kernel @k loops [8] {
^bb0(%x: memref<?xf32>):
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  %v = exec.load %x [1] : memref<8xf32>
  // expected-error @below {{is not one of the ops that a kernel may hold}}
  %t = math.tan %v : f32
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{gives 'f64', but a kernel computes in f32, i32 and i1}}
  %c = arith.constant 1.0 : f64
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{names loop 1, but the kernel has 1}}
  %i = exec.index 1
}

// -----

exec.kernel @k loops [4294967296] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{which i32 cannot count}}
  %i = exec.index 0
}

// -----

exec.kernel @k loops [2, 4] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{has 1 strides for 2 loops}}
  %v = exec.load %x [1] : memref<8xf32>
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{needs both a row and a row stride}}
  %v = "exec.load"(%x) <{strides = array<i64: 1>, rowStride = 8,
      operandSegmentSizes = array<i32: 1, 0, 0>}> : (memref<8xf32>) -> f32
}

// -----

exec.kernel @k loops [9] {
^bb0(%x: memref<8xf32>):
  // expected-error @below {{reaches element 8 of a buffer of 8}}
  %v = exec.load %x [1] : memref<8xf32>
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  %v = exec.load %x [1] : memref<8xf32>
  // expected-error @below {{reaches element -1 of a buffer of 8}}
  exec.store %v, %x [-1] offset 6 : memref<8xf32>
}

// -----

exec.kernel @k loops [8] {
^bb0(%x: memref<8xf32>):
  %v = exec.load %x [1] : memref<8xf32>
  // expected-error @below {{writes one element from every point of parallel loop 0}}
  exec.store %v, %x [0] : memref<8xf32>
}

// -----

exec.kernel @k loops [8] reduce [0] serial {
^bb0(%x: memref<8xf32>):
  %v = exec.load %x [1] : memref<8xf32>
  // expected-error @below {{cannot be in a `serial` kernel}}
  %s = exec.reduce sum %v : f32
}
