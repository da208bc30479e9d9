// The layers of neural networks that save less, or run faster, as one op.
//
// Where an op has a `statistic`, one f32 for each row, differentiation adds that
// result; a model leaves it out.

#ifndef KERF_GRAPH_NETWORK_OPS_TD
#define KERF_GRAPH_NETWORK_OPS_TD

include "dialects/graph/GraphDialect.td"

class Graph_LayerOp<string mnemonic> : Graph_Op<mnemonic, [
    Pure, Graph_HasRule, Graph_HasDerivative, Graph_Decomposes]>;

def Graph_SoftmaxOp : Graph_LayerOp<"softmax"> {
  let summary = "Softmax over the last dimension";
  let arguments = (ins Graph_FloatTensor:$input);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
}

class Graph_NormOp<string mnemonic> : Graph_LayerOp<mnemonic> {
  let arguments = (ins Graph_FloatTensor:$input, F64Attr:$epsilon);
  let results = (outs Graph_FloatTensor:$result,
      Optional<Graph_FloatTensor>:$statistic);
  let assemblyFormat = [{
    $input `epsilon` $epsilon attr-dict `:` functional-type(operands, results)
  }];
}

def Graph_LayerNormOp : Graph_NormOp<"layer_norm"> {
  let summary = "(x - mean) / √(variance + epsilon) over the last dimension";
  let description = [{
    A norm's weight and bias are a `graph.mul` and a `graph.add` after it; the
    three become one kernel.

    ```mlir
    %n = graph.layer_norm %x epsilon 1.0e-5 : (tensor<8x64xf32>) -> tensor<8x64xf32>
    ```
  }];
}

def Graph_RmsNormOp : Graph_NormOp<"rms_norm"> {
  let summary = "x / √(mean(x²) + epsilon) over the last dimension";
}

def Graph_CrossEntropyOp : Graph_LayerOp<"cross_entropy"> {
  let summary = "Each row's cross-entropy against its label";
  let description = [{
    Classes are the last dimension. A row whose label is -100 gives 0.

    ```mlir
    %losses = graph.cross_entropy %logits, %labels
        : (tensor<16x10xf32>, tensor<16xi32>) -> tensor<16xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$logits, Graph_IndexTensor:$labels);
  let results = (outs Graph_FloatTensor:$result,
      Optional<Graph_FloatTensor>:$statistic);
  let assemblyFormat = [{
    $logits `,` $labels attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = "static constexpr int64_t kIgnoredLabel = -100;";
}

def Graph_RopeOp : Graph_LayerOp<"rope"> {
  let summary = "Rotary position embedding";
  let description = [{
    `x·cos + [-x₂, x₁]·sin`, where x₁ and x₂ are the halves of the last dimension.
    `x` is [batch, positions, heads…, size] and the tables are [positions, size].
    The tables get no gradient.
  }];
  let arguments = (ins Graph_FloatTensor:$input, Graph_FloatTensor:$cos,
      Graph_FloatTensor:$sin);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $input `,` $cos `,` $sin attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_AttentionOp : Graph_Op<"attention", [
    Pure, Graph_HasRule, Graph_HasDerivative,
    AllElementTypesMatch<["q", "k", "v", "result"]>]> {
  let summary = "softmax(scale · q·kᵀ)·v, without ever holding the scores";
  let description = [{
    `k` and `v` are [batch, keys, heads, size]. `q` and the result are [batch,
    queries, heads, size], or [batch, queries, heads, group, size] when a group of
    queries shares each key head. `mask` is [batch, keys], 0 where a key is hidden.
    Under `causal`, query i sees keys 0 to i. Partitioning adds `folded` when the
    queries are one device's chunk of a sequence that lies on a `cp` axis of that size.

    ```mlir
    %o = graph.attention causal %q, %k, %v scale 0.25
        : (tensor<2x32x4x16xf32>, tensor<2x32x4x16xf32>, tensor<2x32x4x16xf32>)
        -> tensor<2x32x4x16xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$q, Graph_FloatTensor:$k,
      Graph_FloatTensor:$v, Optional<Graph_IndexTensor>:$mask, F64Attr:$scale,
      UnitAttr:$causal, OptionalAttr<I64Attr>:$folded);
  let results = (outs Graph_FloatTensor:$result,
      Optional<Graph_FloatTensor>:$statistic);
  let assemblyFormat = [{
    (`causal` $causal^)? $q `,` $k `,` $v (`mask` $mask^)? `scale` $scale
    attr-dict `:` functional-type(operands, results)
  }];
}

def Graph_AttentionGradOp : Graph_Op<"attention_grad", [Pure, Graph_HasRule]> {
  let summary = "The derivative of `graph.attention`";
  let arguments = (ins Graph_FloatTensor:$q, Graph_FloatTensor:$k,
      Graph_FloatTensor:$v, Graph_FloatTensor:$out, Graph_FloatTensor:$statistic,
      Graph_FloatTensor:$dOut, Optional<Graph_IndexTensor>:$mask, F64Attr:$scale,
      UnitAttr:$causal, OptionalAttr<I64Attr>:$folded);
  let results = (outs Graph_FloatTensor:$dq, Graph_FloatTensor:$dk,
      Graph_FloatTensor:$dv);
  let assemblyFormat = [{
    (`causal` $causal^)? $q `,` $k `,` $v `,` $out `,` $statistic `,` $dOut
    (`mask` $mask^)? `scale` $scale attr-dict `:` functional-type(operands, results)
  }];
}

#endif // KERF_GRAPH_NETWORK_OPS_TD
