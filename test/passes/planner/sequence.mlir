// DEFINE: %{cut} = kerf compile llama3-8b --cluster h100:8 --batch 1 --seq 4096 \
// DEFINE:   --stop-after partition --layout recompute=none,zero=1

// With sp, each of Megatron's all-reduces becomes a reduce-scatter and an all-gather, and the
// norms and residuals between them have an eighth of the tokens.
// RUN: %{cut},tp=8,sp=on | FileCheck %s --check-prefix=SP \
// RUN:   --implicit-check-not='dist.all_reduce {{.*}}x4096xbf16>'

// SP-LABEL: func.func private @layer(%arg0: tensor<1x512x4096xbf16>
// SP: dist.all_gather {{.*}} dim 1 over <tp:8> : tensor<1x512x4096xbf16> to tensor<1x4096x4096xbf16>
// SP: graph.attention
// SP: %[[A:.*]] = dist.reduce_scatter sum {{.*}} dim 1 over <tp:8> {{.*}} to tensor<1x512x4096xbf16>
// SP-NEXT: graph.add {{.*}}%arg0, %[[A]] : tensor<1x512x4096xbf16>
// SP: dist.all_gather {{.*}} : tensor<1x512x4096xbf16>
// SP: dist.reduce_scatter sum {{.*}} to tensor<1x512x4096xbf16>
// SP-LABEL: func.func private @layer_backward(
// SP: dist.all_gather {{.*}} : tensor<1x512x4096xbf16>
// SP: dist.reduce_scatter sum {{.*}} to tensor<1x512x4096xbf16>
// SP: dist.all_gather {{.*}} : tensor<1x512x4096xbf16>
// SP: graph.attention_grad
// SP: dist.reduce_scatter sum {{.*}} to tensor<1x512x4096xbf16>

// With cp, a layer gathers K and V and nothing else, and scatters their gradients. Its queries
// are folded, so each device has early ones and late ones.
// RUN: %{cut},cp=8 | FileCheck %s --check-prefix=CP

// CP-LABEL: func.func private @layer(%arg0: tensor<1x512x4096xbf16>
// CP-NOT: dist.{{all|reduce}}
// CP-COUNT-2: dist.all_gather {{.*}} over <cp:8> : tensor<1x512x8x128xbf16> to tensor<1x4096x8x128xbf16>
// CP-NOT: dist.{{all|reduce}}
// CP: graph.attention causal {{.*}} {folded = 8 : i64} : (tensor<1x512x8x4x128xbf16>, tensor<1x4096x8x128xbf16>,
// CP-NOT: dist.{{all|reduce}}
// CP: graph.attention_grad
// CP-COUNT-2: dist.reduce_scatter sum {{.*}} over <cp:8> {{.*}} to tensor<1x512x8x128xbf16>
// CP-NOT: dist.{{all|reduce}}
// CP: func.func
