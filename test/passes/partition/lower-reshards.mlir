// RUN: kerf-opt %s --dist-lower-reshards | FileCheck %s

!whole = tensor<8x8xf32>
!rows = tensor<8x8xf32, #dist.sharding<[{tp:4}, {}]>>
!columns = tensor<8x8xf32, #dist.sharding<[{}, {tp:4}]>>
!halves = tensor<8x8xf32, #dist.sharding<[{tp:2}, {}]>>
!blocks = tensor<8x8xf32, #dist.sharding<[{tp:2}, {tp:(2)2}]>>
!transposed = tensor<8x8xf32, #dist.sharding<[{tp:(2)2}, {tp:2}]>>
!sum = tensor<8x8xf32, #dist.sharding<[{}, {}], sum {tp:4}>>
!max = tensor<8x8xf32, #dist.sharding<[{}, {}], max {tp:4}>>

func.func @f(%whole: !whole, %rows: !rows, %sum: !sum, %max: !max, %blocks: !blocks) {
  // CHECK: dist.slice %arg0 dim 0 over <tp:4>
  dist.reshard %whole : !whole to !rows
  // CHECK-NEXT: dist.make_partial %arg0 over <tp:4>
  dist.reshard %whole : !whole to !sum
  // CHECK-NEXT: dist.all_to_all %arg1 gather 0 split 1 over <tp:4>
  dist.reshard %rows : !rows to !columns
  // CHECK-NEXT: dist.all_gather %arg1 dim 0 over <tp:(2)2>
  dist.reshard %rows : !rows to !halves
  // CHECK-NEXT: %[[QUARTER:.*]] = dist.reduce_scatter sum %arg2 dim 0 over <tp:4>
  // CHECK-NEXT: dist.all_gather %[[QUARTER]] dim 0 over <tp:(2)2>
  dist.reshard %sum : !sum to !halves
  // CHECK-NEXT: dist.all_reduce max %arg3 over <tp:4>
  dist.reshard %max : !max to !whole
  // CHECK-NEXT: dist.permute %arg4 from <tp:4> to <tp:(2)2, tp:2>
  dist.reshard %blocks : !blocks to !transposed
  // CHECK-NEXT: return
  return
}
