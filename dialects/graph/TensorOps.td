// Ops that make, contract, reduce and rearrange tensors.

#ifndef KERF_GRAPH_TENSOR_OPS_TD
#define KERF_GRAPH_TENSOR_OPS_TD

include "dialects/graph/GraphDialect.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"

def Graph_ConstantOp : Graph_Op<"constant", [Pure, ConstantLike, Graph_HasRule]> {
  let summary = "A tensor known at compile time";
  let description = [{
    ```mlir
    %half = graph.constant dense<0.5> : tensor<f32>
    ```
  }];
  let arguments = (ins ElementsAttr:$value);
  let results = (outs Graph_Tensor:$result);
  let builders = [OpBuilder<(ins "::mlir::ElementsAttr":$value),
    [{ build($_builder, $_state, value.getType(), value); }]>];
  let hasCustomAssemblyFormat = 1;
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Graph_IotaOp : Graph_Op<"iota", [Pure, Graph_HasRule]> {
  let summary = "0, 1, 2, …";
  let description = [{
    ```mlir
    %positions = graph.iota : tensor<128xi32>
    ```
  }];
  let arguments = (ins OptionalAttr<StrAttr>:$index);
  let results = (outs Graph_IndexTensor:$result);
  let assemblyFormat = "($index^)? attr-dict `:` type($result)";
}

def Graph_EinsumOp : Graph_Op<"einsum", [Pure, Graph_HasRule, Graph_HasDerivative]> {
  let summary = "A product of two tensors, summed over the indices that the result lacks";
  let description = [{
    Each index stands in at least two of the three tensors. It becomes one GEMM.

    ```mlir
    %h = graph.einsum "bi,ih->bh" %x, %w
        : (tensor<16x256xf32>, tensor<256x1024xf32>) -> tensor<16x1024xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, Graph_FloatTensor:$lhs, Graph_FloatTensor:$rhs);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $spec $lhs `,` $rhs attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_Reduction : Graph_Enum<"Reduction", "how elements are combined",
    ["sum", "max", "mean"], ["Sum", "Max", "Mean"]>;

def Graph_ReduceOp : Graph_Op<"reduce", [
    Pure, Graph_HasRule, Graph_HasDerivative, Graph_Decomposes]> {
  let summary = "The sum, maximum or mean over the indices that the result lacks";
  let description = [{
    ```mlir
    %loss = graph.reduce mean "bo->" %errors : (tensor<16x256xf32>) -> tensor<f32>
    ```
  }];
  let arguments = (ins Graph_Reduction:$kind, StrAttr:$spec, Graph_FloatTensor:$input);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $kind $spec $input attr-dict `:` functional-type(operands, results)
  }];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Graph_CumsumOp : Graph_Op<"cumsum", [
    Pure, Graph_HasRule, Graph_HasDerivative, Graph_Decomposes,
    AllTypesMatch<["input", "result"]>]> {
  let summary = "The sum of the elements up to each position along `dim`";
  let description = [{
    Each sum is taken on its own, in f32, so the time is quadratic in the dimension's size, and
    integers are exact up to 2²⁴.

    ```mlir
    %positions = graph.cumsum %mask dim 1 : tensor<8x128xi32>
    ```
  }];
  let arguments = (ins Graph_NumberTensor:$input, I64Attr:$dim);
  let results = (outs Graph_NumberTensor:$result);
  let assemblyFormat = "$input `dim` $dim attr-dict `:` type($input)";
  let hasVerifier = 1;
}

def Graph_BatchNormOp : Graph_Op<"batch_norm", [
    Pure, Graph_HasRule, Graph_HasDerivative, Graph_Decomposes]> {
  let summary = "(x - mean) / √(variance + epsilon) over the indices that the right side lacks";
  let description = [{
    The statistics are those of the whole batch under every layout. They are results too, for
    running averages: `variance` is the unbiased one, and neither passes a gradient on.

    ```mlir
    %y, %mean, %variance = graph.batch_norm "bchw->c" %x epsilon 1.0e-5
        : (tensor<8x3x4x4xf32>) -> (tensor<8x3x4x4xf32>, tensor<3xf32>, tensor<3xf32>)
    ```
  }];
  let arguments = (ins StrAttr:$spec, Graph_FloatTensor:$input, F64Attr:$epsilon);
  let results = (outs Graph_FloatTensor:$result, Graph_FloatTensor:$mean,
      Graph_FloatTensor:$variance);
  let assemblyFormat = [{
    $spec $input `epsilon` $epsilon attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_DetachOp : Graph_Op<"detach", [
    Pure, Graph_HasRule, Graph_Decomposes, AllTypesMatch<["input", "result"]>]> {
  let summary = "Its operand, which gets no gradient from here";
  let arguments = (ins Graph_FloatTensor:$input);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Graph_ReshapeOp : Graph_Op<"reshape", [
    Pure, Graph_HasRule, Graph_HasDerivative, SameOperandsAndResultElementType]> {
  let summary = "The same elements in the same order, in another shape";
  let description = [{
    A split passes through it where both shapes can express it: along the major
    factor of a dimension, when the devices divide that factor.
  }];
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` functional-type(operands, results)";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Graph_SliceOp : Graph_Op<"slice", [
    Pure, Graph_HasRule, Graph_HasDerivative,
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Slices, shifts or pads along one dimension";
  let description = [{
    Position `i` of the result along `dim` is position `i + from` of the input,
    or `fill` if there is none. A scalar after `plus` adds to `from` at run time.

    ```mlir
    %next = graph.slice %labels dim 1 from 1 fill -100.0
        : (tensor<8x128xi32>) -> tensor<8x128xi32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, I64Attr:$dim, I64Attr:$start,
      Optional<0DTensorOf<[I32]>>:$shift,
      DefaultValuedOptionalAttr<F64Attr, "0.0">:$fill,
      OptionalAttr<StrAttr>:$names);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    ($names^)? $input `dim` $dim `from` $start (`plus` $shift^)? (`fill` $fill^)?
    attr-dict `:` functional-type(operands, results)
  }];
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Graph_TakeOp : Graph_Op<"take", [
    Pure, Graph_HasRule, Graph_HasDerivative,
    AllElementTypesMatch<["input", "result"]>]> {
  let summary = "Picks positions along the one index that the result lacks";
  let description = [{
    `positions` has any of the result's indices. A position outside the input gives zero.
    The picked dimension is never split; a table that should be is a `graph.embedding`.

    ```mlir
    %last = graph.take "bsh,b->bh" %x, %lengths
        : (tensor<8x128x64xf32>, tensor<8xi32>) -> tensor<8x64xf32>
    ```
  }];
  let arguments = (ins StrAttr:$spec, Graph_Tensor:$input, Graph_IndexTensor:$positions);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $spec $input `,` $positions attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

def Graph_EmbeddingOp : Graph_Op<"embedding", [
    Pure, Graph_HasRule, Graph_HasDerivative]> {
  let summary = "The rows of a table that the ids name";
  let description = [{
    An id outside the table gives zeros; `kerf run` refuses an input that has
    one. The row `frozen_row` gets no gradient from here, like PyTorch's
    `padding_idx`.

    ```mlir
    %x = graph.embedding %table, %ids
        : (tensor<1000x64xf32>, tensor<8x128xi32>) -> tensor<8x128x64xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$table, Graph_IndexTensor:$ids,
      OptionalAttr<I64Attr>:$frozen_row);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $table `,` $ids (`frozen_row` $frozen_row^)? attr-dict `:`
    functional-type(operands, results)
  }];
}

def Graph_ScatterOp : Graph_Op<"scatter", [Pure, Graph_HasRule, Graph_HasDerivative]> {
  let summary = "Adds rows into zeros: the transpose of `graph.take`";
  let description = [{
    Without indices, it is the transpose of `graph.embedding`.

    ```mlir
    %sums = graph.scatter "beh,be->bnh" %messages, %targets
        : (tensor<8x30x64xf32>, tensor<8x30xi32>) -> tensor<8x10x64xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$rows, Graph_IndexTensor:$ids,
      OptionalAttr<StrAttr>:$spec);
  let results = (outs Graph_FloatTensor:$result);
  let builders = [OpBuilder<(ins "::mlir::Type":$type, "::mlir::Value":$rows,
      "::mlir::Value":$ids), [{ build($_builder, $_state, type, rows, ids, nullptr); }]>];
  let assemblyFormat = [{
    ($spec^)? $rows `,` $ids attr-dict `:` functional-type(operands, results)
  }];
  let hasVerifier = 1;
}

#endif // KERF_GRAPH_TENSOR_OPS_TD
