// A pipeline stage: what it keeps between pieces of work, and their order.

#ifndef KERF_DIST_STAGE_OPS_TD
#define KERF_DIST_STAGE_OPS_TD

include "dialects/dist/DistDialect.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Dist_Buffer : MemRefRankOf<[F32, BF16, I32, I1], [1]>;

def Dist_Role : Dist_Enum<"Role", "what the runtime does with a variable",
    ["private", "weight", "master", "gradient", "input", "output", "loss", "index",
     "learning_rate", "weight_decay", "debias", "constant", "seed", "gradient_scale",
     "state", "decayed", "counted", "squares"],
    ["Private", "Weight", "Master", "Gradient", "Input", "Output", "Loss", "Index",
     "LearningRate", "WeightDecay", "Debias", "Constant", "Seed", "GradientScale",
     "State", "Decayed", "Counted", "Squares"]>;

def Dist_StageProgram : Dist_Enum<"StageProgram", "what the runtime asks of a stage",
    ["step", "update", "evaluate"], ["Step", "Update", "Evaluate"]>;

def Dist_VariableOp : Dist_Op<"variable", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A buffer that outlives one piece of work";
  let description = [{
    It belongs to one `stage`, or else to each. With several `slots`, micro-batch
    i uses slot i mod slots. It starts as zeros, unless its role says otherwise. An
    output may name its `batch` dimension.

    A variable `within` another is no buffer of its own: it is that bucket's elements
    from `start` on. If it has `owners`, each device has only its own chunk of the
    bucket, by its index on those axes. The bucket's variable is then either just that
    chunk, or, with `in_place`, the whole, of which only that chunk counts.

    | role | `source` is | `global` is |
    |---|---|---|
    | `private` | the variables that it spans, if it is a view of some that lie side by side | |
    | `weight`, `master`, `gradient` | the position among `@main`'s parameters | its sharded type |
    | `input`, `output` | the name | its sharded type |
    | `index` | the axes | |
    | `learning_rate`, `weight_decay` | the default | |
    | `debias` | β, for 1 - β^step | |
    | `constant` | the value | |
    | `seed`, the first word of each `graph.key` | | |
    | `gradient_scale`, the factor that clips | | |
    | `state`, of the optimizer | a bucket of gradients, and the state's name | |
    | `decayed`, `counted`: a flag for each row of a chunk | a bucket of gradients | |
    | `squares`, partial sums for the gradient's norm | | |
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Dist_Role:$role,
      TypeAttrOf<Dist_Buffer>:$type, OptionalAttr<I64Attr>:$stage,
      DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$slots,
      OptionalAttr<AnyAttr>:$source, OptionalAttr<TypeAttr>:$global,
      OptionalAttr<I64Attr>:$batch, OptionalAttr<FlatSymbolRefAttr>:$within,
      OptionalAttr<I64Attr>:$start, OptionalAttr<Dist_AxesAttr>:$owners,
      UnitAttr:$in_place);
  let assemblyFormat = [{
    $sym_name $role `:` $type (`stage` $stage^)? (`slots` $slots^)?
    (`within` $within^ `at` $start)? (`owners` $owners^)? (`in_place` $in_place^)? attr-dict
  }];
}

def Dist_RefOp : Dist_Op<"ref", [
    Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "A variable's slot for the current micro-batch";
  let arguments = (ins FlatSymbolRefAttr:$variable);
  let results = (outs Dist_Buffer:$result);
  let assemblyFormat = "$variable attr-dict `:` type($result)";
}

def Dist_GradientOp : Dist_Op<"gradient", [Pure]> {
  let summary = "The buffer in which a parameter's gradient is collected";
  let arguments = (ins AnyStaticShapeTensor:$parameter);
  let results = (outs Dist_Buffer:$result);
  let assemblyFormat = "$parameter attr-dict `:` type($parameter) `to` type($result)";
}

def Dist_LoadOp : Dist_Op<"load"> {
  let summary = "A buffer as a tensor";
  let description = "It is a view: it must not be used after a store to the buffer.";
  let arguments = (ins Arg<Dist_Buffer, "", [MemRead]>:$buffer);
  let results = (outs AnyStaticShapeTensor:$result);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer) `to` type($result)";
  let hasVerifier = 1;
}

class Dist_WriteOp<string mnemonic, list<OpVariableDecorator> effects>
    : Dist_Op<mnemonic> {
  let arguments = (ins AnyStaticShapeTensor:$value, Arg<Dist_Buffer, "", effects>:$buffer);
  let assemblyFormat = [{
    $value `,` $buffer attr-dict `:` type($value) `,` type($buffer)
  }];
  let hasVerifier = 1;
}

def Dist_StoreOp : Dist_WriteOp<"store", [MemWrite]> {
  let summary = "Puts a tensor into a buffer";
}

def Dist_AccumulateOp : Dist_WriteOp<"accumulate", [MemRead, MemWrite]> {
  let summary = "Adds a tensor to an f32 buffer";
}

def Dist_ZeroOp : Dist_Op<"zero"> {
  let summary = "Fills a buffer with zeros";
  let arguments = (ins Arg<Dist_Buffer, "", [MemWrite]>:$buffer);
  let assemblyFormat = "$buffer attr-dict `:` type($buffer)";
}

def Dist_UpdateOp : Dist_Op<"update"> {
  let summary = "An optimizer's step on a device's piece of a parameter";
  let description = [{
    The gradient may still be a partial sum `over` some axes, and over the `stages` that
    hold the parameter. With `owners`, the variables are buckets, and the device
    updates its own chunk of each.
  }];
  let arguments = (ins StrAttr:$optimizer, FlatSymbolRefAttr:$weight,
      FlatSymbolRefAttr:$gradient, OptionalAttr<FlatSymbolRefAttr>:$master,
      OptionalAttr<Dist_AxesAttr>:$partial, OptionalAttr<DenseI64ArrayAttr>:$stages,
      OptionalAttr<Dist_AxesAttr>:$owners);
  let builders = [OpBuilder<(ins "::llvm::StringRef":$optimizer, "::llvm::StringRef":$weight,
      "::llvm::StringRef":$gradient, "::mlir::FlatSymbolRefAttr":$master),
    [{ build($_builder, $_state, optimizer, weight, gradient, master, {}, {}, {}); }]>];
  let assemblyFormat = [{
    $optimizer $weight `,` $gradient (`master` $master^)? (`over` $partial^)?
    (`stages` $stages^)? (`owners` $owners^)? attr-dict
  }];
}

def Dist_MeasureOp : Dist_Op<"measure"> {
  let summary = "Adds a complete bucket of gradients to the device's share of their norm";
  let description = "Of a bucket with `owners`, only the device's own chunk counts.";
  let arguments = (ins FlatSymbolRefAttr:$gradient);
  let assemblyFormat = "$gradient attr-dict";
}

def Dist_StageOp : Dist_Op<"stage", [
    SingleBlock, NoTerminator, IsolatedFromAbove, HasParent<"::mlir::ModuleOp">]> {
  let summary = "The order of one stage's work in a step";
  let description = [{
    A stage that trains has two more programs. The runtime runs `update` after a step
    whose loss and gradients are finite, and `evaluate` for the loss alone.

    ```mlir
    dist.stage 1 {
      dist.run @begin1 micro 0
      dist.exchange {
        dist.receive @x from 0 micro 0
      }
      dist.repeat 3 {
        dist.run @forward1 micro 0
        dist.run @backward1 micro 0
        dist.exchange {
          dist.send @dx to 0 micro 0
          dist.receive @x from 0 micro 1
        }
      }
    }
    ```
  }];
  let arguments = (ins I64Attr:$index,
      DefaultValuedOptionalAttr<Dist_StageProgram, "StageProgram::Step">:$program);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$index `` custom<Program>($program) attr-dict-with-keyword $region";
}

def Dist_InSchedule : ParentOneOf<["StageOp", "RepeatOp"]>;

def Dist_RepeatOp : Dist_Op<"repeat", [SingleBlock, NoTerminator, Dist_InSchedule]> {
  let summary = "A loop whose iteration i adds i·`stride` to every micro-batch in it";
  let arguments = (ins ConfinedAttr<I64Attr, [IntPositive]>:$count,
      DefaultValuedOptionalAttr<ConfinedAttr<I64Attr, [IntPositive]>, "1">:$stride);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$count (`stride` $stride^)? attr-dict-with-keyword $region";
}

def Dist_RunOp : Dist_Op<"run", [
    Dist_InSchedule, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a function without arguments on one micro-batch";
  let arguments = (ins FlatSymbolRefAttr:$function, I64Attr:$micro);
  let assemblyFormat = "$function `micro` $micro attr-dict";
}

def Dist_ExchangeOp : Dist_Op<"exchange", [SingleBlock, NoTerminator, Dist_InSchedule]> {
  let summary = "Sends and receives that progress together, until all are done";
  let description = [{
    With `beside`, they are waited for only after the `dist.run` that follows.
  }];
  let arguments = (ins UnitAttr:$beside);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`beside` $beside^)? attr-dict-with-keyword $region";
  let hasVerifier = 1;
}

class Dist_MessageOp<string mnemonic, string preposition>
    : Dist_Op<mnemonic, [
        HasParent<"ExchangeOp">, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let arguments = (ins FlatSymbolRefAttr:$variable, I64Attr:$peer, I64Attr:$micro);
  let assemblyFormat = "$variable `" # preposition # "` $peer `micro` $micro attr-dict";
}

def Dist_SendOp : Dist_MessageOp<"send", "to"> {
  let summary = "Sends a variable to this device's counterpart in another stage";
}

def Dist_ReceiveOp : Dist_MessageOp<"receive", "from"> {
  let summary = "Receives a variable from this device's counterpart in another stage";
}

#endif // KERF_DIST_STAGE_OPS_TD
