// Mixtures of experts. A model writes `graph.top_k` and `graph.expert_linear`;
// `--graph-sort-tokens` turns the latter into the other ops.

#ifndef KERF_GRAPH_EXPERT_OPS_TD
#define KERF_GRAPH_EXPERT_OPS_TD

include "dialects/graph/GraphDialect.td"

def Graph_TopKOp : Graph_Op<"top_k", [Pure, Graph_HasRule, Graph_Decomposes]> {
  let summary = "The positions of each row's largest elements, the largest first";
  let description = [{
    The result's last dimension says how many. Of equal elements the earlier comes
    first, and NaN counts as the least.

    ```mlir
    %choices = graph.top_k %scores : (tensor<8x128x16xf32>) -> tensor<8x128x2xi32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$scores);
  let results = (outs Graph_IndexTensor:$result);
  let assemblyFormat = "$scores attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_ExpertLinearOp : Graph_Op<"expert_linear", [
    Pure, Graph_HasRule, AllElementTypesMatch<["input", "weights", "result"]>]> {
  let summary = "Multiplies each token by the weights of the experts that it chose";
  let description = [{
    `choices` is [tokens…, k] and `weights` is [experts, out, in]. `input` is
    [tokens…, in], or [tokens…, k, in] with a row for each choice. The result is
    [tokens…, k, out], or [tokens…, out] for the sum over the choices. The batch comes
    first among the tokens' dimensions. A token's choices differ from each other, and
    one that names no expert gives zeros.

    ```mlir
    %h = graph.expert_linear %x, %up, %choices
        : (tensor<8x64xf32>, tensor<16x256x64xf32>, tensor<8x2xi32>) -> tensor<8x2x256xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$input, Graph_FloatTensor:$weights,
      Graph_IndexTensor:$choices);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_RouteOp : Graph_Op<"route", [Pure, Graph_HasRule]> {
  let summary = "Where each choice goes when a device sorts its tokens by expert";
  let description = [{
    The experts are cut into as many *banks* as there are devices to hold them, and the
    batch into as many *sources*. `counts` is [sources, banks, experts in a bank]. In
    `places`, a choice has `row · banks + bank`, or -1 if it names no expert.
  }];
  let arguments = (ins Graph_IndexTensor:$choices);
  let results = (outs Graph_IndexTensor:$places, Graph_IndexTensor:$counts);
  let assemblyFormat = "$choices attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_DispatchOp : Graph_Op<"dispatch", [
    Pure, Graph_HasRule, Graph_HasDerivative, AllElementTypesMatch<["tokens", "sorted"]>]> {
  let summary = "Copies tokens to the rows that `graph.route` gave their choices";
  let description = [{
    `tokens` is [tokens…, k, width], and may lack either of the last two. `sorted` is
    [sources, banks, slots…, width]. The slots have a dimension for each of `places`, so
    that the same axes split them, but a device's piece of them is simply a list of rows.
    The first rows are used, and the others may hold anything.
  }];
  let arguments = (ins Graph_FloatTensor:$tokens, Graph_IndexTensor:$places);
  let results = (outs Graph_FloatTensor:$sorted);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_CombineOp : Graph_Op<"combine", [
    Pure, Graph_HasRule, Graph_HasDerivative, AllElementTypesMatch<["tokens", "sorted"]>]> {
  let summary = "Brings sorted rows back to their tokens: the transpose of `graph.dispatch`";
  let description = "If the result has no dimension for the choices, it is their sum.";
  let arguments = (ins Graph_FloatTensor:$sorted, Graph_IndexTensor:$places);
  let results = (outs Graph_FloatTensor:$tokens);
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
  let hasVerifier = 1;
}

def Graph_GroupedEinsumOp : Graph_Op<"grouped_einsum", [
    Pure, Graph_HasRule, Graph_HasDerivative, AllElementTypesMatch<["lhs", "rhs"]>]> {
  let summary = "One product for each expert, over the sorted rows that are that expert's";
  let description = [{
    `spec` is `i,oi->o`, or that of a derivative: `o,oi->i` or `o,i->oi`. A tensor with one
    index holds sorted rows, and one with two holds a matrix for each expert. Experts and
    banks are one factor. `load` is the share of the rows that even routing would use.
  }];
  let arguments = (ins StrAttr:$spec, Graph_FloatTensor:$lhs, Graph_FloatTensor:$rhs,
      Graph_IndexTensor:$counts, F64Attr:$load);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $spec operands `load` $load attr-dict `:` functional-type(operands, results)
  }];
  let extraClassDeclaration = [{
    /// Whether the result is the experts' matrices.
    bool sumsRows() { return getSpec() == "o,i->oi"; }
  }];
  let hasVerifier = 1;
}

def Graph_ExchangeRowsOp : Graph_Op<"exchange_rows", [
    Pure, AllElementTypesMatch<["input", "result"]>,
    AllElementCountsMatch<["input", "result"]>]> {
  let summary = "One device's all-to-all of sorted rows, which moves only those that are used";
  let description = [{
    It has a run of `rows` rows for each device on `axes`. `sent` and `received` say how
    many of each run hold a token.
  }];
  let arguments = (ins Graph_FloatTensor:$input, Graph_IndexTensor:$sent,
      Graph_IndexTensor:$received, AnyAttr:$axes, I64Attr:$rows);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    operands `over` `(` $axes `)` `of` $rows attr-dict `:` functional-type(operands, results)
  }];
}

#endif // KERF_GRAPH_EXPERT_OPS_TD
