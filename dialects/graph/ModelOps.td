// What goes into a model and what comes out of it.

#ifndef KERF_GRAPH_MODEL_OPS_TD
#define KERF_GRAPH_MODEL_OPS_TD

include "dialects/graph/GraphDialect.td"

def Graph_InMain : PredOpTrait<"it stands in @main",
    CPred<"::kerf::graph::isInMain(&$_op)">>;

def Graph_Initializer : Graph_Enum<"Initializer", "how a parameter is drawn",
    ["constant", "normal", "uniform"], ["Constant", "Normal", "Uniform"]>;

def Graph_InputOp : Graph_Op<"input", [Graph_InMain]> {
  let summary = "A tensor that `kerf run --inputs` supplies";
  let description = [{
    `batch` and `sequence` say which dimensions `--batch` and `--seq` resize.
    Data parallelism and micro-batching split the batch.

    A file may leave out an input that has a default: `default_input` names
    another input and `default_value` is a constant. With `unless_default`, the
    model handles that constant only, and the text says what to do instead. With
    `limit`, each element must lie in [0, limit) or equal `ignored`; both are inferred.

    ```mlir
    %ids = graph.input "input_ids" batch 0 sequence 1 : tensor<8x128xi32>
    ```
  }];
  let arguments = (ins StrAttr:$name, OptionalAttr<I64Attr>:$batch,
      OptionalAttr<I64Attr>:$sequence, OptionalAttr<StrAttr>:$default_input,
      OptionalAttr<F64Attr>:$default_value,
      OptionalAttr<StrAttr>:$unless_default, OptionalAttr<I64Attr>:$limit,
      OptionalAttr<I64Attr>:$ignored);
  let results = (outs Graph_NumberTensor:$result);
  let assemblyFormat = [{
    $name oilist(`batch` $batch | `sequence` $sequence)
    attr-dict `:` type($result)
  }];
  let hasVerifier = 1;
}

def Graph_ParameterOp : Graph_Op<"parameter", [Graph_InMain]> {
  let summary = "A trained tensor";
  let description = [{
    It is read from the checkpoint's tensor `name` (or one of its `aliases`).
    Without a checkpoint it is a `constant`, or drawn from a `normal` with that
    standard deviation or a `uniform` between minus and plus that bound. A `frozen`
    parameter gets no gradient. Nor does a `buffer`, which is state that `graph.assign`
    may change: it stays f32 and whole on each device, and is not counted as a parameter.

    With `of`, the parameter is a view into a checkpoint tensor of that shape:
    element `i` is its element `offset + Σ i[d]·strides[d]`. So a fused weight can
    be several parameters, and heads can be dimensions of their own.

    ```mlir
    %w = graph.parameter "fc.weight" normal(0.02) : tensor<256x1024xf32>
    %k = graph.parameter "qkv.weight" normal(0.02)
        of [64, 192] offset 64 strides [192, 16, 1] : tensor<64x4x16xf32>
    ```
  }];
  let arguments = (ins StrAttr:$name, Graph_Initializer:$initializer,
      F64Attr:$scale, UnitAttr:$frozen,
      OptionalAttr<DenseI64ArrayAttr>:$stored_shape,
      OptionalAttr<I64Attr>:$offset, OptionalAttr<DenseI64ArrayAttr>:$strides,
      OptionalAttr<StrArrayAttr>:$aliases, UnitAttr:$buffer);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $name $initializer `` `(` $scale `)` (`frozen` $frozen^)? (`buffer` $buffer^)?
    (`of` $stored_shape^ `offset` $offset `strides` $strides)?
    attr-dict `:` type($result)
  }];
  let extraClassDeclaration = [{
    /// The view, spelt out for a parameter that is its whole tensor too.
    CheckpointView getView();
    /// The view's (stride, size) pairs, the widest first and without sizes of 1.
    ::llvm::SmallVector<std::pair<int64_t, int64_t>> getSortedStrides();
  }];
  let hasVerifier = 1;
}

def Graph_LossOp : Graph_Op<"loss", [Graph_InMain]> {
  let summary = "The scalar that training minimises";
  let arguments = (ins 0DTensorOf<[F32]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Graph_OutputOp : Graph_Op<"output", [Graph_InMain]> {
  let summary = "A result that forward mode writes to `--outputs`";
  let arguments = (ins StrAttr:$name, Graph_NumberTensor:$value,
      OptionalAttr<I64Attr>:$batch);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "::mlir::Value":$value),
    [{ build($_builder, $_state, name, value, nullptr); }]>];
  let assemblyFormat = "$name $value (`batch` $batch^)? attr-dict `:` type($value)";
}

def Graph_AssignOp : Graph_Op<"assign", [Graph_InMain, AllTypesMatch<["value", "buffer"]>]> {
  let summary = "The value that a buffer has after a training step";
  let description = [{
    Throughout the step the buffer keeps its old value. No gradient passes.

    ```mlir
    %running = graph.parameter "norm.running_mean" constant(0.0) buffer : tensor<64xf32>
    graph.assign %average to %running : tensor<64xf32>
    ```
  }];
  let arguments = (ins Graph_FloatTensor:$value, Graph_FloatTensor:$buffer);
  let assemblyFormat = "$value `to` $buffer attr-dict `:` type($value)";
  let hasVerifier = 1;
}

def Graph_MeshOp : Graph_Op<"mesh", [Graph_InMain]> {
  let summary = "Names the axes that `graph.pin` uses";
  let description = [{
    They divide up the layout's `tp` devices, so `tp` is the product of their sizes. The
    last axis joins neighbouring devices. Data, context and pipeline parallelism can be
    added around them, and `tp=1` runs the model as if it had no pins.

    ```mlir
    graph.mesh ["x", "y"] [2, 4]
    ```
  }];
  let arguments = (ins StrArrayAttr:$names, DenseI64ArrayAttr:$sizes);
  let assemblyFormat = "$names $sizes attr-dict";
  let extraClassDeclaration = [{
    /// The part of the `tp` axis that has this name.
    std::optional<AxisPart> findAxis(::llvm::StringRef name);
  }];
  let hasVerifier = 1;
}

def Graph_PinOp : Graph_Op<"pin", [Pure, Graph_HasRule, Graph_HasDerivative]> {
  let summary = "Fixes how a value lies on the mesh";
  let description = [{
    It returns its operand. Each dimension lists the axes of the `graph.mesh` that split
    it, the major one first. Over the axes after `sum` the value is a partial sum, and
    over all others it is replicated. Its gradient is split in the same way, and is not partial.

    ```mlir
    %a = graph.pin %w [{}, {x, y}}] # [{] : tensor<256x1024xf32>
    %b = graph.pin %h [{x}, {}}] # [{] sum {y} : tensor<16x256xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, ArrayAttr:$dims, StrArrayAttr:$partial);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input custom<Placements>($dims, $partial) attr-dict `:`
    custom<Signature>(ref($input), type($input), type($result))
  }];
  let extraClassDeclaration = [{
    /// On parts of the `tp` axis. It reports an axis that `mesh` lacks.
    ::mlir::FailureOr<Strategy> getStrategy(MeshOp mesh);
  }];
  let hasVerifier = 1;
}

#endif // KERF_GRAPH_MODEL_OPS_TD
