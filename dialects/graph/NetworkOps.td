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

    With `stride`, the last dimension is a row of such pairs x₁, x₂, each of that
    length, and counts as zero past its end. A stride of 1 turns neighbours. To turn
    only the first r elements, use r/2, and tables of 1 and 0 for the others.
  }];
  let arguments = (ins Graph_FloatTensor:$input, Graph_FloatTensor:$cos,
      Graph_FloatTensor:$sin,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$stride);
  let results = (outs Graph_FloatTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$input,
      "::mlir::Value":$cos, "::mlir::Value":$sin),
    [{ build($_builder, $_state, type, input, cos, sin, nullptr); }]>];
  let assemblyFormat = [{
    $input `,` $cos `,` $sin (`stride` $stride^)? attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

// What attention and its derivative have in common, after their own operands.
class Graph_AttentionBase<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, !listconcat(traits, [
        Pure, Graph_HasRule, AttrSizedOperandSegments])> {
  dag options = (ins Optional<Graph_IndexTensor>:$mask,
      Optional<Graph_IndexTensor>:$seeds, F64Attr:$scale, UnitAttr:$causal,
      OptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>>:$window,
      OptionalAttr<F64Attr>:$softcap, OptionalAttr<F64Attr>:$dropout,
      OptionalAttr<I64Attr>:$folded);
  code optionsFormat = [{
    (`mask` $mask^)? (`seeds` $seeds^)? `scale` $scale
    oilist(`window` $window | `softcap` $softcap | `dropout` $dropout)
    attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_AttentionOp : Graph_AttentionBase<"attention", [
    Graph_HasDerivative, AllElementTypesMatch<["q", "k", "v", "result"]>]> {
  let summary = "softmax(scale · q·kᵀ)·v, without ever holding the scores";
  let description = [{
    `k` and `v` are [batch, keys, heads, size]. `q` and the result are [batch,
    queries, heads, size], or [batch, queries, heads, group, size] when a group of
    queries shares each key head. The size of `v` and the result may differ from
    that of `q` and `k`. `mask` is [batch, keys], 0 where a key is hidden.

    Under `causal`, query i sees keys 0 to i, or with `window` the last so many of
    those. `softcap` c turns each scaled score x into c·tanh(x/c).

    `dropout` is the share of the probabilities to drop. It acts only with `seeds`,
    one random number for each row of `q`, which `--dropout config` adds.
    Partitioning adds `folded` when the queries are one device's chunk of a sequence
    that lies on a `cp` axis of that size.

    ```mlir
    %o = graph.attention causal %q, %k, %v scale 0.25 window 16
        : (tensor<2x32x4x16xf32>, tensor<2x32x4x16xf32>, tensor<2x32x4x16xf32>)
        -> tensor<2x32x4x16xf32>
    ```
  }];
  let arguments = !con((ins Graph_FloatTensor:$q, Graph_FloatTensor:$k,
      Graph_FloatTensor:$v), options);
  let results = (outs Graph_FloatTensor:$result,
      Optional<Graph_FloatTensor>:$statistic);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$q,
      "::mlir::Value":$k, "::mlir::Value":$v, "::mlir::Value":$mask,
      "double":$scale, "bool":$causal), [{
    build($_builder, $_state, type, ::mlir::Type(), q, k, v, mask, ::mlir::Value(),
          ::llvm::APFloat(scale), causal, nullptr, nullptr, nullptr, nullptr);
  }]>];
  let assemblyFormat = "(`causal` $causal^)? $q `,` $k `,` $v" # optionsFormat;
}

def Graph_AttentionGradOp : Graph_AttentionBase<"attention_grad"> {
  let summary = "The derivative of `graph.attention`";
  let arguments = !con((ins Graph_FloatTensor:$q, Graph_FloatTensor:$k,
      Graph_FloatTensor:$v, Graph_FloatTensor:$out, Graph_FloatTensor:$statistic,
      Graph_FloatTensor:$dOut), options);
  let results = (outs Graph_FloatTensor:$dq, Graph_FloatTensor:$dk,
      Graph_FloatTensor:$dv);
  let assemblyFormat = [{
    (`causal` $causal^)? $q `,` $k `,` $v `,` $out `,` $statistic `,` $dOut
  }] # optionsFormat;
}

#endif // KERF_GRAPH_NETWORK_OPS_TD
