// Ops that passes add to a model in order to plan and train it.

#ifndef KERF_GRAPH_TRAINING_OPS_TD
#define KERF_GRAPH_TRAINING_OPS_TD

include "dialects/graph/GraphDialect.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"

def Graph_PullbackType : TypeDef<Graph_Dialect, "Pullback"> {
  let mnemonic = "pullback";
  let summary = "The backward pass of one call, with the values that it needs";
}

def Graph_ShareOp : Graph_Op<"share", [
    Pure, Graph_HasRule, AllElementTypesMatch<["input", "result"]>]> {
  let summary = "The point at which a value's users agree on one sharding";
  let description = [{
    It returns its operand. It has a strategy like any op, so a value is resharded
    once for all its users, and their gradients meet in one `graph.merge`.
  }];
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input attr-dict `:` custom<Signature>(ref($input), type($input), type($result))
  }];
}

def Graph_MergeOp : Graph_Op<"merge", [Pure, Graph_HasRule]> {
  let summary = "The sum of a value's gradients: the derivative of `graph.share`";
  let arguments = (ins Variadic<Graph_FloatTensor>:$inputs);
  let results = (outs Graph_FloatTensor:$result);
  let assemblyFormat = [{
    $inputs attr-dict `:` custom<Signature>(ref($inputs), type($inputs), type($result))
  }];
}

def Graph_AccumulateOp : Graph_Op<"accumulate", [Graph_HasRule]> {
  let summary = "Adds to a parameter's gradient";
  let description = [{
    Gradients are f32, start each step at zero, and collect all micro-batches.
  }];
  let arguments = (ins Graph_FloatTensor:$gradient, Graph_FloatTensor:$parameter);
  let assemblyFormat = [{
    $gradient `for` $parameter attr-dict `:` type($gradient) `,` type($parameter)
  }];
}

def Graph_PullbackOp : Graph_Op<"pullback", [SingleBlock]> {
  let summary = "A function's backward pass, as a closure";
  let description = [{
    The region takes the gradients of the function's results and yields those of
    its arguments. It uses forward values directly, so what it captures is exactly
    what training must save, and a reshard made for the forward pass serves it too.
  }];
  let results = (outs Graph_PullbackType:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def Graph_YieldOp : Graph_Op<"yield", [
    Pure, ReturnLike, Terminator, HasParent<"PullbackOp">]> {
  let summary = "Ends a `graph.pullback`";
  let arguments = (ins Variadic<Graph_FloatTensor>:$gradients);
  let assemblyFormat = "attr-dict ($gradients^ `:` type($gradients))?";
}

def Graph_PullOp : Graph_Op<"pull"> {
  let summary = "Runs the pullback that a call returned";
  let arguments = (ins Graph_PullbackType:$pullback,
      Variadic<Graph_FloatTensor>:$cotangents);
  let results = (outs Variadic<Graph_FloatTensor>:$gradients);
  let assemblyFormat = [{
    $pullback `(` $cotangents `)` attr-dict `:` functional-type($cotangents, $gradients)
  }];
  let extraClassDeclaration = [{
    ::mlir::func::CallOp getCall();
  }];
  let hasVerifier = 1;
}

def Graph_Optimizer : Graph_Enum<"Optimizer", "an optimizer",
    ["adamw", "sgd"], ["AdamW", "Sgd"]>;

def Graph_UpdateOp : Graph_Op<"update"> {
  let summary = "An optimizer's step on a parameter, after the last micro-batch";
  let arguments = (ins Graph_Optimizer:$optimizer, Graph_FloatTensor:$parameter);
  let assemblyFormat = "$optimizer $parameter attr-dict `:` type($parameter)";
}

#endif // KERF_GRAPH_TRAINING_OPS_TD
