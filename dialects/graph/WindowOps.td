// Ops that slide a window along some dimensions, which are never split.

#ifndef KERF_GRAPH_WINDOW_OPS_TD
#define KERF_GRAPH_WINDOW_OPS_TD

include "dialects/graph/GraphDialect.td"

class Graph_SlidingOp<string mnemonic, list<Trait> traits>
    : Graph_Op<mnemonic, !listconcat([Pure, Graph_HasRule, Graph_HasDerivative], traits)> {
  dag slidingArguments = (ins StrAttr:$spec, StrAttr:$along,
      OptionalAttr<DenseI64ArrayAttr>:$stride, OptionalAttr<DenseI64ArrayAttr>:$padding,
      OptionalAttr<DenseI64ArrayAttr>:$dilation);
  code slidingFormat = [{
    (`stride` $stride^)? (`padding` $padding^)? (`dilation` $dilation^)?
  }];
  code typesFormat = "attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_WindowsOp : Graph_SlidingOp<"windows", [
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "The elements under a window at each of its places";
  let description = [{
    Each index in `along` has a tap in `taps`, or `_` for a window of one element. At place
    `p` and tap `t` the result is the input's position
    `(p·stride + t·dilation - padding) / spacing`, or `fill` if there is none. The result's
    type says how many places and taps there are.

    The input may have taps too. Exchanging `stride` with `spacing`, and negating `dilation`
    and `padding`, then gives the op's own transpose, up to a sum over the taps.

    ```mlir
    %odd = graph.windows "bs->bs" %x along "s" taps "_" stride [2] padding [-1]
        : (tensor<4x8xf32>) -> tensor<4x4xf32>
    %pairs = graph.windows "bs->bst" %x along "s" taps "t" stride [2]
        : (tensor<4x8xf32>) -> tensor<4x4x2xf32>
    ```
  }];
  let arguments = !con((ins Graph_Tensor:$input, StrAttr:$taps), slidingArguments,
      (ins OptionalAttr<DenseI64ArrayAttr>:$spacing,
           DefaultValuedOptionalAttr<F64Attr, "0.0">:$fill));
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$spec $input `along` $along `taps` $taps" # slidingFormat #
      "(`spacing` $spacing^)? (`fill` $fill^)?" # typesFormat;
}

def Graph_ConvolutionOp : Graph_SlidingOp<"convolution", [Graph_Decomposes]> {
  let summary = "An einsum of a weight with the `graph.windows` of the input";
  let description = [{
    The weight has the taps. An index that all three tensors have counts groups. `padding` is
    that before the first position; what follows the last depends on the result's size. The
    backward pass makes the windows again, so only the input is saved.

    ```mlir
    %y = graph.convolution "bchw,ocij->bohw" %x, %w along "hw" taps "ij"
        stride [2, 2] padding [1, 1]
        : (tensor<4x3x8x8xf32>, tensor<16x3x3x3xf32>) -> tensor<4x16x4x4xf32>
    ```
  }];
  let arguments = !con((ins Graph_FloatTensor:$input, Graph_FloatTensor:$weight,
      StrAttr:$taps), slidingArguments);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$spec $input `,` $weight `along` $along `taps` $taps" #
      slidingFormat # typesFormat;
}

def Graph_MaxPoolOp : Graph_SlidingOp<"max_pool", [Graph_Decomposes]> {
  let summary = "The largest element of each window";
  let description = [{
    Of equal elements the first gets the gradient, as in PyTorch. Differentiation adds the
    `statistic` that says which.

    ```mlir
    %y = graph.max_pool "bchw->bchw" %x along "hw" size [2, 2] stride [2, 2]
        : (tensor<4x3x8x8xf32>) -> tensor<4x3x4x4xf32>
    ```
  }];
  let arguments = !con((ins Graph_FloatTensor:$input, DenseI64ArrayAttr:$size),
      slidingArguments);
  let results = (outs Graph_FloatTensor:$result, Optional<Graph_FloatTensor>:$statistic);
  let assemblyFormat = "$spec $input `along` $along `size` $size" # slidingFormat #
      typesFormat;
}

#endif // KERF_GRAPH_WINDOW_OPS_TD
