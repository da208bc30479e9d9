// RUN: kerf-opt %s --dist-bucket-parameters | FileCheck %s --check-prefixes=CHECK,ONCE
// RUN: sed 's/micro:1/micro:2/' %s | kerf-opt --dist-bucket-parameters \
// RUN:   | FileCheck %s 
// RUN: sed 's/\[@dc, @da\]/[@da, @dc]/' %s | not kerf-opt --dist-bucket-parameters 2>&1 \
// RUN:   | FileCheck %s --check-prefix=APART

// APART: must span parameters of one bucket

!w = tensor<10xf32>
!m = memref<10xf32>
module attributes {dist.mesh = #dist.axes<pp:1, dp:1, cp:1, tp:1, micro:1>} {
  func.func @main() {
    %0 = graph.parameter "a" normal(1.0) {dist.bucket = 0} : !w
    %1 = graph.parameter "table" normal(1.0) {dist.bucket = 0} : tensor<5x2xf32>
    %2 = graph.parameter "c" normal(1.0) {dist.bucket = 0} : !w
    return
  }

  // CHECK-LABEL: @block(
  // ONCE:          dist.accumulate %arg0, %arg1 {exec.overwrites}
  // CHECK-NOT:     exec.overwrites
  func.func private @block(%both: tensor<20xf32>, %sum: memref<20xf32>, %table: !m) {
    dist.accumulate %both, %sum : tensor<20xf32>, memref<20xf32>
    %rows = graph.constant dense<1.0> : tensor<3x2xf32>
    %ids = graph.iota : tensor<3xi32>
    %0 = graph.scatter %rows, %ids : (tensor<3x2xf32>, tensor<3xi32>) -> tensor<5x2xf32>
    dist.accumulate %0, %table : tensor<5x2xf32>, !m
    return
  }

  // Only the table, which is scattered into, needs zeros if there is one micro-batch.
  // CHECK-LABEL: @begin
  // CHECK-NEXT:    %[[ZEROED:.*]] = dist.ref @da.bucket
  // ONCE-NEXT:     %[[ZEROED:.*]] = exec.view %{{.*}} at 0 : {{.*}} to memref<128xf32>
  // CHECK-NEXT:    dist.zero %[[ZEROED]]
  // CHECK-NEXT:    return
  func.func @begin() {
    return
  }
  func.func @backward() {
    %0 = dist.ref @both : memref<20xf32>
    %1 = dist.load %0 : memref<20xf32> to tensor<20xf32>
    %2 = dist.ref @dboth : memref<20xf32>
    %3 = dist.ref @db : !m
    call @block(%1, %2, %3) : (tensor<20xf32>, memref<20xf32>, !m) -> ()
    return
  }
  func.func @end() {
    dist.update "sgd" @a, @da
    dist.update "sgd" @b, @db
    dist.update "sgd" @c, @dc
    return
  }

  // CHECK: @a weight {{.*}} within @a.bucket at 138
  // CHECK: @b weight {{.*}} within @a.bucket at 0
  // CHECK: @c weight {{.*}} within @a.bucket at 128
  // CHECK: @both private {{.*}} within @a.bucket at 128
  // CHECK: @dboth private {{.*}} within @da.bucket at 128
  dist.variable @a weight : !m stage 0 {global = !w, source = 0}
  dist.variable @b weight : !m stage 0 {global = tensor<5x2xf32>, source = 1}
  dist.variable @c weight : !m stage 0 {global = !w, source = 2}
  dist.variable @da gradient : !m stage 0 {global = !w, source = 0}
  dist.variable @db gradient : !m stage 0 {global = tensor<5x2xf32>, source = 1}
  dist.variable @dc gradient : !m stage 0 {global = !w, source = 2}
  dist.variable @both private : memref<20xf32> stage 0 {source = [@c, @a]}
  dist.variable @dboth private : memref<20xf32> stage 0 {source = [@dc, @da]}
  dist.stage 0 {
    dist.run @begin micro 0
    dist.run @backward micro 0
    dist.run @end micro 0
  }
}
