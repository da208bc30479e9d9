// DEFINE: %{schedule} = 1f1b
// DEFINE: %{stages} = kerf-opt %s --kerf-prepare=batch=1000 \
// DEFINE:   --graph-plan='cluster=cpu:6 layout=dp=2,pp=3,micro=1,schedule=%{schedule}' \
// DEFINE:   --kerf-partition --dist-form-stages
// RUN: %{stages} | FileCheck %s
// REDEFINE: %{schedule} = gpipe
// RUN: %{stages} | FileCheck %s --check-prefix=GPIPE

// The first and last layers share a weight, and the first's result skips the second.
!x = tensor<4x8xf32>
!w = tensor<8x8xf32>
func.func @main() {
  %x = graph.input "x" batch 0 : !x
  %tied = graph.parameter "tied" normal(0.3) : !w
  %middle = graph.parameter "middle" normal(0.3) : !w
  %0 = graph.einsum "bi,io->bo" %x, %tied : (!x, !w) -> !x
  %1 = graph.einsum "bi,io->bo" %0, %middle : (!x, !w) -> !x
  %2 = graph.einsum "bi,oi->bo" %1, %tied : (!x, !w) -> !x
  %3 = graph.mul %2, %0 : !x
  %loss = graph.reduce mean "bo->" %3 : (!x) -> tensor<f32>
  graph.loss %loss : tensor<f32>
  return
}

// The loss is reduced here. An update says over what its gradient still has to be.
// CHECK-LABEL: func.func @update0
// CHECK-NEXT: dist.update "adamw" {{.*}} over <dp:2> stages [0, 2]
// CHECK-LABEL: func.func @update1
// CHECK-NEXT: dist.update "adamw" {{.*}} over <dp:2>{{$}}
// CHECK-LABEL: func.func @end2
// CHECK: dist.all_reduce sum %{{.*}} over <dp:2> : tensor<1xf32>
// CHECK-NEXT: dist.store
// CHECK-LABEL: func.func @update2
// CHECK-NEXT: dist.update "adamw" {{.*}} over <dp:2> stages [0, 2]

// The middle stage holds what arrives for two micro-batches, of 500.
// CHECK: dist.variable @[[SKIP:private.[0-9]+]] private : memref<8xf32> stage 1 slots 2
// GPIPE: private : memref<8xf32> stage 1 slots 500

// CHECK-LABEL: dist.stage 1 {
// CHECK: dist.repeat 498 {
// CHECK-NEXT: dist.run @{{forward1|backward1}}
// CHECK-NEXT: dist.exchange {
// CHECK: dist.send @[[SKIP]] to 2
// CHECK: dist.run @end1

// An evaluation has only the forward work and its messages.
// CHECK: dist.stage 1 evaluate
// CHECK-NOT: {{backward|to 0|from 2}}
// CHECK: dist.run @end_evaluation1
