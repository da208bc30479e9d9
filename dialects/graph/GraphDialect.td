#ifndef KERF_GRAPH_DIALECT_TD
#define KERF_GRAPH_DIALECT_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::kerf::graph";
  let summary = "A model on one device, with its whole batch";
  let description = [{
    A model is a module whose `func.func @main()` declares inputs and
    parameters, computes, and names a loss or outputs. A repeated layer is a
    function that `@main` calls with that layer's parameters.
  }];
  let useDefaultTypePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let extraClassDeclaration = [{
    void addExpertOps();
  }];
}

// A tensor with at most 8 dimensions, none of them empty or unknown.
class Graph_TensorOf<list<Type> elements, string what> : Type<
    And<[RankedTensorOf<elements>.predicate,
         CPred<"::kerf::graph::hasSupportedShape($_self)">]>,
    what # " tensor with static, positive sizes, up to 8 dimensions and 2^48 "
    "elements", "::mlir::RankedTensorType">;

def Graph_Tensor : Graph_TensorOf<[F32, BF16, I32, I1], "f32, bf16, i32 or i1">;
def Graph_NumberTensor : Graph_TensorOf<[F32, BF16, I32], "f32, bf16 or i32">;
def Graph_FloatTensor : Graph_TensorOf<[F32, BF16], "f32 or bf16">;
def Graph_IndexTensor : Graph_TensorOf<[I32], "i32">;

class Graph_Enum<string name, string summary, list<string> keywords,
                 list<string> names>
    : I32EnumAttr<name, summary, !foreach(i, !range(names),
        I32EnumAttrCase<names[i], i, keywords[i]>)> {
  let cppNamespace = "::kerf::graph";
}

def Graph_FactorOp : OpInterface<"FactorOp"> {
  let cppNamespace = "::kerf::graph";
  let description = [{
    An op with a factor rule: all that the planner and the partitioner need to
    know in order to cut it. The op's shapes are verified against its indices.
  }];
  let methods = [
    InterfaceMethod<"The indices of each operand and result.",
      "::kerf::IndexSpec", "getIndices">,
    InterfaceMethod<"Adds what the indices do not say: kinds and linearity.",
      "void", "refineRule", (ins "::kerf::FactorRule &":$rule), [{}], [{}]>,
  ];
  let extraClassDeclaration = "::kerf::FactorRule getFactorRule();";
  let verify = "return ::kerf::graph::verifyIndices($_op);";
}

def Graph_DifferentiableOp : OpInterface<"DifferentiableOp"> {
  let cppNamespace = "::kerf::graph";
  let methods = [
    InterfaceMethod<"Gives each operand that needs one its gradient.",
      "void", "differentiate", (ins "::kerf::graph::Derivative &":$d)>,
  ];
}

def Graph_CompositeOp : OpInterface<"CompositeOp"> {
  let cppNamespace = "::kerf::graph";
  let description = [{
    An op that stays whole until it has been differentiated, so that it saves
    only what its derivative needs, and is then written in simpler ops.
  }];
  let methods = [
    InterfaceMethod<"The op's results, or nothing if it is simple already.",
      "::llvm::SmallVector<::kerf::graph::Indexed>", "decompose",
      (ins "::kerf::graph::Formula &":$f)>,
  ];
}

def Graph_ElementwiseOp : OpInterface<"ElementwiseOp"> {
  let cppNamespace = "::kerf::graph";
  let methods = [
    InterfaceMethod<"One element of the result, from one of each operand.",
      "::kerf::graph::Scalar", "computeElement",
      (ins "::llvm::ArrayRef<::kerf::graph::Scalar>":$in)>,
  ];
}

def Graph_FunctionOp : OpInterface<"ScalarFunctionOp"> {
  let cppNamespace = "::kerf::graph";
  let description = "A function of one number, such as `graph.gelu`.";
  let methods = [
    StaticInterfaceMethod<"The function's derivative at `x`.",
      "::kerf::graph::Scalar", "computeSlope", (ins "::kerf::graph::Scalar":$x)>,
  ];
}

class Graph_Op<string mnemonic, list<Trait> traits = []>
    : Op<Graph_Dialect, mnemonic, traits>;

def Graph_HasRule : DeclareOpInterfaceMethods<Graph_FactorOp, ["refineRule"]>;
def Graph_HasDerivative : DeclareOpInterfaceMethods<Graph_DifferentiableOp>;
def Graph_Decomposes : DeclareOpInterfaceMethods<Graph_CompositeOp>;

#endif // KERF_GRAPH_DIALECT_TD
