// RUN: kerf-opt %s --exec-pack-operands --exec-fuse --exec-bufferize | FileCheck %s

!all = tensor<2x3x24xf32>
!head = tensor<2x3x1x8xf32>

// Attention reads parts and writes pieces where they lie. A kernel does both inside the whole.
// CHECK-LABEL: @attends(
// CHECK-SAME:    %[[ALL:[^:]*]]: memref<144xf32>, {{.*}} %[[RESULT:[^:]*]]: memref<144xf32>)
// CHECK-DAG:     %[[Q:.*]] = exec.view %[[ALL]] at 0 : memref<144xf32> to memref<128xf32>
// CHECK-DAG:     %[[K:.*]] = exec.view %[[ALL]] at 32
// CHECK-DAG:     %[[V:.*]] = exec.view %[[ALL]] at 64
// CHECK-DAG:     %[[DQ:.*]] = exec.view %[[RESULT]] at 0
// CHECK-DAG:     %[[DK:.*]] = exec.alloc
// CHECK-DAG:     %[[DV:.*]] = exec.view %[[RESULT]] at 64
// CHECK:         exec.attention {{.*}} %[[Q]], %[[K]], %[[V]], {{.*}} %[[DQ]], %[[DK]], %[[DV]]
// CHECK-SAME:      strides [24, 24, 24, 24, 0, 24]
// CHECK-NEXT:    exec.launch @[[KERNEL:.*]](%[[DK]], %[[ALL]], %[[RESULT]])
// CHECK-NEXT:    return
func.func @attends(%all: !all, %out: !head, %statistic: tensor<2x1x3xf32>) -> !all {
  %q = dist.part %all rows 6 from 0 : !all to !head
  %k = dist.part %all rows 6 from 8 : !all to !head
  %flat = dist.part %all rows 6 from 16 : !all to tensor<2x3x8xf32>
  %v = graph.reshape %flat : (tensor<2x3x8xf32>) -> !head
  %dq, %dk, %dv = graph.attention_grad %q, %k, %v, %out, %statistic, %out scale 1.0
      : (!head, !head, !head, !head, tensor<2x1x3xf32>, !head) -> (!head, !head, !head)
  %scaled = graph.mul %dk, %k : !head
  %joined = dist.join %dq, %scaled, %dv rows 6 : (!head, !head, !head) -> !all
  return %joined : !all
}

// A run of a buffer is a buffer if it is aligned. Anything else is copied for a GEMM.
// CHECK-LABEL: @multiplies(
// CHECK-SAME:    %[[X:[^:]*]]: memref<48xf32>, %[[W:[^:]*]]: memref<128xf32>,
// CHECK-NEXT:    %[[DENSE:.*]] = exec.alloc
// CHECK-NEXT:    exec.launch @{{.*}}(%[[X]], %[[DENSE]])
// CHECK-NEXT:    %[[HALF:.*]] = exec.view %[[W]] at 256
// CHECK-NEXT:    exec.gemm [1, 3, 8, 8] %[[DENSE]], %[[HALF]]
func.func @multiplies(%x: tensor<3x16xf32>, %w: tensor<128xf32>) -> tensor<3x8xf32> {
  %a = dist.part %x rows 3 from 8 : tensor<3x16xf32> to tensor<3x8xf32>
  %b = dist.part %w rows 1 from 64 : tensor<128xf32> to tensor<8x8xf32>
  %y = graph.einsum "bi,io->bo" %a, %b : (tensor<3x8xf32>, tensor<8x8xf32>) -> tensor<3x8xf32>
  return %y : tensor<3x8xf32>
}

// CHECK:       exec.kernel @[[KERNEL]]
// CHECK:         exec.load %{{.*}} [24, 8, 8, 1] :
// CHECK:         exec.load %{{.*}} [72, 24, 24, 1] offset 8
// CHECK:         exec.store %{{.*}} [72, 24, 24, 1] offset 8
