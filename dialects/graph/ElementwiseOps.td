// Ops that compute each element of the result from one element of each operand.

#ifndef KERF_GRAPH_ELEMENTWISE_OPS_TD
#define KERF_GRAPH_ELEMENTWISE_OPS_TD

include "dialects/graph/GraphDialect.td"

// `formula` computes an element from the `Scalar`s `in`. `linear` lists the
// groups of operands in which it is linear.
class Graph_MapOp<string mnemonic, string text, int arity, code formula,
                  string linear = "", list<Trait> traits = [],
                  Type type = Graph_NumberTensor>
    : Graph_Op<mnemonic, !listconcat(traits, [
        Pure, Graph_HasRule, DeclareOpInterfaceMethods<Graph_ElementwiseOp>,
        PredOpTrait<"it has " # arity # !if(!eq(arity, 1), " operand", " operands"),
                    CPred<"$_op.getNumOperands() == " # arity>>])> {
  let summary = text;
  dag mapArguments = (ins Variadic<type>:$inputs, OptionalAttr<StrAttr>:$spec);
  code mapFormat = [{
    ($spec^)? $inputs attr-dict `:`
    custom<Signature>(ref($inputs), type($inputs), type($result))
  }];
  code mapDefinition = [{
    IndexSpec $cppClass::getIndices() { return getMapIndices(*this, getSpec()); }
    void $cppClass::refineRule(FactorRule &rule) { rule.linear = {}] # linear # [{}; }
    Scalar $cppClass::computeElement(::llvm::ArrayRef<Scalar> in) {
      return }] # formula # [{;
    }
  }];
  let arguments = mapArguments;
  let results = (outs type:$result);
  let assemblyFormat = mapFormat;
  let extraClassDefinition = mapDefinition;
}

def Graph_OneKindOfNumber : PredOpTrait<
    "operands and result are all floats or all integers",
    CPred<"::kerf::graph::isOneKindOfNumber(&$_op)">>;

class Graph_ArithmeticOp<string mnemonic, string text, code formula,
                         string linear = "">
    : Graph_MapOp<mnemonic, text, 2, formula, linear,
                  [Graph_OneKindOfNumber, Graph_HasDerivative]> {
  let hasFolder = 1;
}

// A function of `x`, and its derivative.
class Graph_FunctionOfOneOp<string mnemonic, string text, code value, code slope>
    : Graph_MapOp<mnemonic, text, 1, "[](Scalar x) { return " # value # "; }(in[0])",
        "", [Graph_HasDerivative, DeclareOpInterfaceMethods<Graph_FunctionOp>],
        Graph_FloatTensor> {
  let extraClassDefinition = mapDefinition # [{
    Scalar $cppClass::computeSlope(Scalar x) { return }] # slope # [{; }
    void $cppClass::differentiate(Derivative &d) { chainRule(*this, d); }
  }];
}

def Graph_AddOp : Graph_ArithmeticOp<"add", "a + b", "in[0] + in[1]", "{0, 1}"> {
  let description = [{
    Every elementwise op broadcasts an operand of lower rank over the leading
    dimensions of the result. Indices, as in an einsum, say anything else: they
    can broadcast along any dimension, and transpose. f32 and bf16 mix freely;
    arithmetic is in f32.

    ```mlir
    %y = graph.add %x, %bias : (tensor<8x4xf32>, tensor<4xf32>) -> tensor<8x4xf32>
    %z = graph.mul "ij,i->ij" %y, %rows
        : (tensor<8x4xf32>, tensor<8xf32>) -> tensor<8x4xf32>
    %t = graph.tanh %z : tensor<8x4xf32>
    ```
  }];
}
def Graph_SubOp : Graph_ArithmeticOp<"sub", "a - b", "in[0] - in[1]", "{0, 1}">;
def Graph_MulOp : Graph_ArithmeticOp<"mul", "a · b", "in[0] * in[1]", "{0}, {1}">;
def Graph_DivOp : Graph_MapOp<"div", "a / b", 2, "in[0] / in[1]", "{0}",
    [Graph_HasDerivative], Graph_FloatTensor> {
  let hasFolder = 1;
}
def Graph_QuotientOp : Graph_MapOp<"quotient",
    "a / b for integers, rounded towards zero; b must be positive", 2, "in[0] / in[1]", "",
    [], Graph_IndexTensor>;
def Graph_MaxOp : Graph_ArithmeticOp<"max", "The larger of a and b",
    "max(in[0], in[1])">;
def Graph_MinOp : Graph_MapOp<"min", "The smaller of a and b", 2, "min(in[0], in[1])", "",
    [Graph_OneKindOfNumber, Graph_HasDerivative]>;
def Graph_PowOp : Graph_MapOp<"pow", "a to the power of b", 2, "pow(in[0], in[1])", "",
    [Graph_HasDerivative], Graph_FloatTensor>;

def Graph_NegOp : Graph_MapOp<"neg", "-a", 1, "-in[0]", "{0}",
    [Graph_OneKindOfNumber, Graph_HasDerivative]> {
  let hasFolder = 1;
}

def Graph_CopyOp : Graph_MapOp<"copy",
    "Broadcasts, transposes or changes the element type", 1,
    "in[0].convertTo(getType().getElementType())", "",
    [Graph_HasDerivative], Graph_Tensor> {
  let description = [{
    ```mlir
    %t = graph.copy "ij->ji" %x : (tensor<8x4xf32>) -> tensor<4x8xf32>
    %n = graph.copy %flags : (tensor<8xi1>) -> tensor<8xf32>
    ```
  }];
  let extraClassDefinition = !subst("rule.linear = {};",
      "if (isOneKindOfNumber(*this)) rule.linear = {{0}};", mapDefinition);
  let hasFolder = 1;
}

def Graph_Predicate : Graph_Enum<"Predicate", "a comparison",
    ["eq", "ne", "lt", "le", "gt", "ge"], ["Eq", "Ne", "Lt", "Le", "Gt", "Ge"]>;

def Graph_CompareOp : Graph_MapOp<"compare", "Compares a with b, giving i1", 2,
    "compare(getPredicate(), in[0], in[1])", "", [], Graph_Tensor> {
  let arguments = !con(mapArguments, (ins Graph_Predicate:$predicate));
  let assemblyFormat = "$predicate" # mapFormat;
  let hasVerifier = 1;
}

def Graph_SelectOp : Graph_MapOp<"select",
    "The second operand where the first is true, else the third", 3,
    "select(in[0], in[1], in[2])", "{1, 2}", [Graph_HasDerivative], Graph_Tensor> {
  let hasVerifier = 1;
}

def Graph_ExpOp : Graph_FunctionOfOneOp<"exp", "eˣ", "exp(x)", "exp(x)">;
def Graph_LogOp : Graph_FunctionOfOneOp<"log", "Natural logarithm",
    "log(x)", "1 / x">;
def Graph_Expm1Op : Graph_FunctionOfOneOp<"expm1", "eˣ - 1, accurate near 0",
    "tanh(0.5 * x) * (1 + exp(x))", "exp(x)">;
def Graph_Log1pOp : Graph_FunctionOfOneOp<"log1p", "log(1 + x), accurate near 0",
    "log1p(x)", "1 / (1 + x)">;
def Graph_AbsOp : Graph_FunctionOfOneOp<"abs", "The magnitude of x", "abs(x)", "sign(x)">;
def Graph_FloorOp : Graph_FunctionOfOneOp<"floor", "The largest whole number up to x",
    "floor(x)", "x.like(0)">;
def Graph_ErfOp : Graph_FunctionOfOneOp<"erf", "The error function",
    "erf(x)", "1.1283791670955126 * exp(-x * x)">;
def Graph_SqrtOp : Graph_FunctionOfOneOp<"sqrt", "√x", "sqrt(x)", "0.5 / sqrt(x)">;
def Graph_RsqrtOp : Graph_FunctionOfOneOp<"rsqrt", "1 / √x",
    "1 / sqrt(x)", "-0.5 / (x * sqrt(x))">;
def Graph_SinOp : Graph_FunctionOfOneOp<"sin", "Sine", "sin(x)", "cos(x)">;
def Graph_CosOp : Graph_FunctionOfOneOp<"cos", "Cosine", "cos(x)", "-sin(x)">;
def Graph_TanhOp : Graph_FunctionOfOneOp<"tanh", "Hyperbolic tangent",
    "tanh(x)", "1 - tanh(x) * tanh(x)">;
def Graph_SigmoidOp : Graph_FunctionOfOneOp<"sigmoid", "1 / (1 + e⁻ˣ)",
    "sigmoid(x)", "sigmoid(x) * (1 - sigmoid(x))">;
def Graph_ReluOp : Graph_FunctionOfOneOp<"relu", "max(x, 0)", "max(x, x.like(0))",
    "select(compare(Predicate::Gt, x, x.like(0)), x.like(1), x.like(0))">;
def Graph_SiluOp : Graph_FunctionOfOneOp<"silu", "x · sigmoid(x)",
    "x * sigmoid(x)", "sigmoid(x) * (1 + x * (1 - sigmoid(x)))">;
def Graph_GeluOp : Graph_FunctionOfOneOp<"gelu", "x · Φ(x), by the error function",
    "0.5 * x * (1 + erf(x * 0.7071067811865476))",
    "0.5 * (1 + erf(x * 0.7071067811865476)) + "
    "0.3989422804014327 * x * exp(-0.5 * x * x)">;
// 0.5·(1 + tanh(u)) is sigmoid(2u), which is cheaper.
defvar kGeluGate = "sigmoid(x * (1.5957691216057308 + 0.0713548162726 * x * x))";
def Graph_GeluTanhOp : Graph_FunctionOfOneOp<"gelu_tanh",
    "GeLU by its tanh approximation", !strconcat("x * ", kGeluGate),
    !strconcat(kGeluGate, " * (1 + x * (1 - ", kGeluGate,
               ") * (1.5957691216057308 + 0.2140644488178 * x * x))")>;

def Graph_ChainOp : Graph_MapOp<"chain",
    "dy · f′(x) for a function f of one number, from x and dy", 2,
    "in[1] * getSlope(in[0])", "{1}", [], Graph_FloatTensor> {
  let arguments = !con(mapArguments, (ins StrAttr:$function));
  let assemblyFormat = "`of` $function" # mapFormat;
  let extraClassDeclaration = "Scalar getSlope(Scalar x);";
  let hasVerifier = 1;
}

#endif // KERF_GRAPH_ELEMENTWISE_OPS_TD
