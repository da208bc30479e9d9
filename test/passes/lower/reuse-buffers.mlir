// RUN: kerf-opt %s --exec-reuse-buffers | FileCheck %s

!b = memref<16xf32>

// CHECK: exec.kernel @double
// CHECK: exec.kernel @[[IN_PLACE:double[_0-9]+]]
// CHECK-NEXT: ^bb0(%[[X:[a-z0-9]*]]: memref<16xf32>):
// CHECK: exec.store %{{.*}}, %[[X]]
exec.kernel @double loops [4, 4] {
^bb0(%x: !b, %y: !b):
  %v = exec.load %x [4, 1] : !b
  %d = arith.addf %v, %v : f32
  exec.store %d, %y [4, 1] : !b
}

exec.kernel @transpose loops [4, 4] {
^bb0(%x: !b, %y: !b):
  %v = exec.load %x [1, 4] : !b
  exec.store %v, %y [4, 1] : !b
}

// CHECK-LABEL: func.func @chain(
func.func @chain(%in: !b, %out: !b) {
  // The caller's buffer is not this function's to overwrite.
  // CHECK: %[[A:.*]] = exec.alloc
  // CHECK-NEXT: exec.launch @double(%arg0, %[[A]])
  %a = exec.alloc : !b
  exec.launch @double(%in, %a) : !b, !b
  // CHECK-NEXT: exec.launch @[[IN_PLACE]](%[[A]])
  %b = exec.alloc : !b
  exec.launch @double(%a, %b) : !b, !b
  // A transpose would overwrite what it has yet to read.
  // CHECK-NEXT: %[[C:.*]] = exec.alloc
  // CHECK-NEXT: exec.launch @transpose(%[[A]], %[[C]])
  %c = exec.alloc : !b
  exec.launch @transpose(%b, %c) : !b, !b
  // This operand is needed later, through a view.
  // CHECK: %[[D:.*]] = exec.alloc
  // CHECK-NEXT: exec.launch @double(%[[C]], %[[D]])
  %view = exec.view %c at 0 : !b to !b
  %d = exec.alloc : !b
  exec.launch @double(%c, %d) : !b, !b
  exec.copy %view into %out : !b
  return
}
