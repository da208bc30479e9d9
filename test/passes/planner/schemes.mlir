// The local shapes of a 256 -> 1024 -> 256 MLP on 16 rows, under each tensor scheme.
// DEFINE: %{cut} = kerf compile %examples/mlp.mlir --stop-after partition --layout micro=16,recompute=none

// CHECK: graph.gelu %{{.*}} : tensor<[[HIDDEN]]xf32>
// CHECK: graph.sub %{{.*}} : tensor<[[OUTPUT]]xf32>
// CHECK: graph.input "x"
// CHECK-NEXT: dist.shard {{.*}} to tensor<[[INPUT]]xf32>
// CHECK: graph.parameter "w1"
// CHECK-NEXT: dist.shard {{.*}} to tensor<[[W1]]xf32>
// CHECK: graph.parameter "w2"
// CHECK-NEXT: dist.shard {{.*}} to tensor<[[W2]]xf32>

// RUN: %{cut},tp=2,scheme=1d --cluster cpu:2 | FileCheck %s \
// RUN:   -DW1=256x512 -DW2=512x256 -DINPUT=16x256 -DHIDDEN=16x512 -DOUTPUT=16x256

// RUN: %{cut},tp=4,scheme=2d --cluster cpu:4 -o %t.2d
// RUN: FileCheck %s < %t.2d \
// RUN:   -DW1=128x512 -DW2=512x128 -DINPUT=8x128 -DHIDDEN=8x512 -DOUTPUT=8x128

// RUN: %{cut},tp=8,scheme=2.5d,depth=2 --cluster cpu:8 -o %t.2.5d
// RUN: FileCheck %s < %t.2.5d \
// RUN:   -DW1=128x512 -DW2=512x128 -DINPUT=4x128 -DHIDDEN=4x512 -DOUTPUT=4x128

// Each weight is an eighth of the whole.
// RUN: %{cut},tp=8,scheme=3d --cluster cpu:8 | FileCheck %s \
// RUN:   -DW1=64x512 -DW2=256x128 -DINPUT=4x128 -DHIDDEN=4x512 -DOUTPUT=4x128

// All five products are SUMMAs, and nothing is gathered.
// DEFINE: %{summa} = FileCheck %s --check-prefix=SUMMA --implicit-check-not=graph.einsum \
// DEFINE:   --implicit-check-not=dist.all_gather
// RUN: %{summa} < %t.2d
// RUN: %{summa} < %t.2.5d
// SUMMA-COUNT-5: dist.summa
