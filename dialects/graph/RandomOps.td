// Random numbers that depend on where an element is in the whole tensor, and not
// on which device draws them, or when.

#ifndef KERF_GRAPH_RANDOM_OPS_TD
#define KERF_GRAPH_RANDOM_OPS_TD

include "dialects/graph/GraphDialect.td"

def Graph_Word : Type<0DTensorOf<[I32]>.predicate, "i32 tensor of rank 0",
                      "::mlir::RankedTensorType">,
    BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getI32Type())">;

def Graph_DropoutOp : Graph_Op<"dropout", [
    Pure, Graph_HasRule, Graph_HasDerivative, Graph_Decomposes,
    AllTypesMatch<["input", "result"]>]> {
  let summary = "Zeroes each element with probability `rate`, and scales up the rest";
  let description = [{
    It acts only in training under `--dropout config`. A model leaves out `key` and `stream`.
    The backward pass draws the mask again, so nothing is saved.

    ```mlir
    %y = graph.dropout %x rate 0.1 : tensor<8x64xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$input, Variadic<Graph_Word>:$key, F64Attr:$rate,
      OptionalAttr<I64Attr>:$stream);
  let results = (outs Graph_FloatTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Value":$input, "double":$rate), [{
    build($_builder, $_state, input.getType(), input, ::mlir::ValueRange(),
          $_builder.getF64FloatAttr(rate), nullptr);
  }]>];
  let assemblyFormat = [{
    $input `rate` $rate (`key` $key^)? (`stream` $stream^)? attr-dict `:` type($input)
  }];
  let hasVerifier = 1;
}

def Graph_KeyOp : Graph_Op<"key", [Pure]> {
  let summary = "The two words of a key for `graph.random_bits`";
  let description = [{
    The runtime derives the first from `--seed` and the step. The second is `site`. Both lie in
    memory, so calls with different keys share their function and its kernels.
  }];
  let arguments = (ins I32Attr:$site);
  let results = (outs Graph_Word:$first, Graph_Word:$second);
  let assemblyFormat = "$site attr-dict";
}

def Graph_RandomBitsOp : Graph_Op<"random_bits", [
    Pure, Graph_HasRule, DeclareOpInterfaceMethods<Graph_ElementwiseOp>]> {
  let summary = "32 random bits for each position in a tensor of shape `sizes`";
  let description = [{
    The operands are a key's two words, and then the position along each dimension. The result
    is the first word of Threefry-2x32-13, with `stream` added to the key's second word, and the
    row-major position as the counter.
  }];
  let arguments = (ins Variadic<Graph_IndexTensor>:$inputs, OptionalAttr<StrAttr>:$spec,
      DenseI64ArrayAttr:$sizes, I64Attr:$stream);
  let results = (outs Graph_IndexTensor:$result);
  let assemblyFormat = [{
    ($spec^)? $inputs `sizes` $sizes `stream` $stream attr-dict `:`
    functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // KERF_GRAPH_RANDOM_OPS_TD
