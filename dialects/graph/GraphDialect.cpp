#include "dialects/graph/GraphDialect.h"
#include "dialects/graph/Scalar.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;
using namespace kerf;
using namespace kerf::graph;

//===----------------------------------------------------------------------===//
// `: tensor<4xf32>` when all types are the same, `: (…) -> …` otherwise
//===----------------------------------------------------------------------===//

static ParseResult
parseSignature(OpAsmParser &parser,
               ArrayRef<OpAsmParser::UnresolvedOperand> operands,
               SmallVectorImpl<Type> &inputs, Type &result) {
  SMLoc where = parser.getCurrentLocation();
  if (parser.parseType(result))
    return failure();
  auto function = dyn_cast<FunctionType>(result);
  if (!function) {
    inputs.assign(operands.size(), result);
    return success();
  }
  if (function.getNumResults() != 1 ||
      function.getNumInputs() != operands.size())
    return parser.emitError(where)
           << "expected " << operands.size() << " operand types and one result";
  llvm::append_range(inputs, function.getInputs());
  result = function.getResult(0);
  return success();
}

static ParseResult parseSignature(OpAsmParser &parser,
                                  OpAsmParser::UnresolvedOperand operand,
                                  Type &input, Type &result) {
  SmallVector<Type> inputs;
  if (parseSignature(parser, ArrayRef(operand), inputs, result))
    return failure();
  input = inputs.front();
  return success();
}

static void printSignature(OpAsmPrinter &printer, Operation *op, ValueRange,
                           TypeRange inputs, Type result) {
  if (llvm::all_of(inputs, [&](Type type) { return type == result; }))
    printer << result;
  else
    printer.printFunctionalType(op);
}

//===----------------------------------------------------------------------===//
// `[{x, y}, {}] sum {z}`
//===----------------------------------------------------------------------===//

static ParseResult parseAxisNames(OpAsmParser &parser, ArrayAttr &names) {
  SmallVector<Attribute> list;
  ParseResult status =
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Braces, [&] {
        std::string name;
        ParseResult status = parser.parseKeywordOrString(&name);
        list.push_back(parser.getBuilder().getStringAttr(name));
        return status;
      });
  names = parser.getBuilder().getArrayAttr(list);
  return status;
}

static ParseResult parsePlacements(OpAsmParser &parser, ArrayAttr &dims,
                                   ArrayAttr &partial) {
  SmallVector<Attribute> list;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&] {
        ArrayAttr names;
        ParseResult status = parseAxisNames(parser, names);
        list.push_back(names);
        return status;
      }))
    return failure();
  dims = parser.getBuilder().getArrayAttr(list);
  partial = parser.getBuilder().getArrayAttr({});
  return failure(succeeded(parser.parseOptionalKeyword("sum")) &&
                 parseAxisNames(parser, partial));
}

static void printPlacements(OpAsmPrinter &printer, Operation *, ArrayAttr dims,
                            ArrayAttr partial) {
  auto printNames = [&](ArrayAttr names) {
    printer << '{';
    llvm::interleaveComma(
        names.getAsValueRange<StringAttr>(), printer,
        [&](StringRef name) { printer.printKeywordOrString(name); });
    printer << '}';
  };
  printer << '[';
  llvm::interleaveComma(dims.getAsRange<ArrayAttr>(), printer, printNames);
  printer << ']';
  if (!partial.empty()) {
    printer << " sum ";
    printNames(partial);
  }
}

#include "dialects/graph/GraphDialect.cpp.inc"
#include "dialects/graph/GraphEnums.cpp.inc"
#include "dialects/graph/GraphInterfaces.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "dialects/graph/GraphTypes.cpp.inc"
#define GET_OP_CLASSES
#include "dialects/graph/GraphOps.cpp.inc"

void GraphDialect::initialize() {
  addTypes<PullbackType>();
  addOperations<
#define GET_OP_LIST
#include "dialects/graph/GraphOps.cpp.inc"
      >();
  addExpertOps();
}

Operation *GraphDialect::materializeConstant(OpBuilder &builder,
                                             Attribute value, Type type,
                                             Location location) {
  auto elements = dyn_cast<ElementsAttr>(value);
  if (!elements)
    return nullptr;
  return builder.create<ConstantOp>(location, type, elements);
}

std::string graph::defaultIndices(int64_t rank) {
  std::string indices(std::max<int64_t>(rank, 0), ' ');
  std::iota(indices.begin(), indices.end(), 'a');
  return indices;
}

std::string graph::among(StringRef indices, StringRef others) {
  return except(indices, except(indices, others));
}

std::string graph::except(StringRef indices, StringRef others) {
  std::string left = indices.str();
  std::erase_if(left, [&](char index) { return others.contains(index); });
  return left;
}

Shape graph::denseStrides(const Shape &shape) {
  Shape strides(shape.size(), 1);
  for (size_t dim = shape.size(); dim-- > 1;)
    strides[dim - 1] = strides[dim] * shape[dim];
  return strides;
}

func::FuncOp graph::getMain(ModuleOp module) {
  return module.lookupSymbol<func::FuncOp>("main");
}

bool graph::isArgumentWith(Value value, StringRef attribute) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto function =
      argument ? dyn_cast<func::FuncOp>(argument.getOwner()->getParentOp())
               : nullptr;
  return function && function.getArgAttr(argument.getArgNumber(), attribute);
}

static bool passesGradient(OpResult result) {
  Operation *op = result.getOwner();
  return holdsFloats(result) && !isa<DetachOp>(op) &&
         (!isa<BatchNormOp>(op) || result.getResultNumber() == 0);
}

DenseSet<Value> graph::findActiveValues(func::FuncOp function) {
  DenseSet<Value> active;
  for (Value argument : function.getArguments())
    if (isArgumentWith(argument, kActiveAttr))
      active.insert(argument);
  for (Operation &op : function.front())
    if (llvm::any_of(op.getOperands(),
                     [&](Value operand) { return active.contains(operand); }))
      active.insert_range(
          llvm::make_filter_range(op.getResults(), passesGradient));
  return active;
}

void graph::updateSignature(func::FuncOp function) {
  Block &body = function.front();
  function.setType(FunctionType::get(function.getContext(),
                                     body.getArgumentTypes(),
                                     body.getTerminator()->getOperandTypes()));
}

void graph::eraseUnusedOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op) ||
        (isa<func::CallOp>(op) && op.use_empty() &&
         llvm::none_of(op.getOperandTypes(), llvm::IsaPred<MemRefType>)))
      op.erase();
}

bool graph::isWeight(Value tensor) {
  llvm::SmallSetVector<Value, 8> sources;
  sources.insert(tensor);
  bool hasParameter = false;
  for (size_t i = 0; i < sources.size(); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (isa_and_nonnull<ParameterOp>(op) ||
        isArgumentWith(sources[i], kParameterAttr))
      hasParameter = true;
    else if (isa_and_nonnull<FactorOp>(op) && sources.size() < 64)
      sources.insert_range(op->getOperands());
    else
      return false;
  }
  return hasParameter;
}

/// `budget` bounds the size of the formula, which each user repeats.
static bool isRecomputable(Value tensor, int &budget) {
  Operation *op = tensor.getDefiningOp();
  if (!op || --budget < 0)
    return false;
  if (auto constant = dyn_cast<ConstantOp>(op))
    return constant.getValue().isSplat();
  if (isa<IotaOp>(op))
    return true;
  return isa<ElementwiseOp>(op) &&
         llvm::all_of(op->getOperands(), [&](Value operand) {
           bool isIndex =
               typeOf(operand).getRank() == 0 && !holdsFloats(operand);
           return isIndex || ::isRecomputable(operand, budget);
         });
}

bool graph::isRecomputable(Value tensor) {
  int budget = 16;
  return ::isRecomputable(tensor, budget);
}

bool graph::hasSupportedShape(Type type) {
  ArrayRef<int64_t> shape = cast<RankedTensorType>(type).getShape();
  int64_t room = int64_t{1} << 48;
  for (int64_t size : shape)
    if (size < 1 || (room /= size) < 1)
      return false;
  return shape.size() <= 8;
}

bool graph::isInMain(Operation *op) {
  auto function = dyn_cast_or_null<func::FuncOp>(op->getParentOp());
  return function && function.getName() == "main";
}

//===----------------------------------------------------------------------===//
// FactorOp
//===----------------------------------------------------------------------===//

static std::vector<Shape> shapesOf(ValueRange tensors) {
  std::vector<Shape> shapes;
  for (Value tensor : tensors)
    shapes.push_back(shapeOf(tensor));
  return shapes;
}

LogicalResult graph::verifyIndices(Operation *op) {
  IndexSpec spec = cast<FactorOp>(op).getIndices();
  if (std::optional<std::string> fault =
          spec.check(shapesOf(op->getOperands()), shapesOf(op->getResults())))
    return op->emitOpError(*fault)
           << (isa<ElementwiseOp>(op) && !op->hasAttr("spec")
                   ? "; without indices, an operand has the result's last "
                     "dimensions, and a "
                     "size of 1 does not stretch"
                   : "");
  if (isa<ElementwiseOp, EinsumOp, ReduceOp, IotaOp>(op) &&
      llvm::is_contained(spec.str(), kNoFactor))
    return op->emitOpError("needs a letter for each index");
  if (isa<ElementwiseOp>(op))
    for (const std::string &operand : spec.operands)
      if (size_t at = operand.find_first_not_of(spec.results[0]);
          at != std::string::npos)
        return op->emitOpError() << "drops index '" << operand.substr(at, 1)
                                 << "'; graph.reduce combines over an index";
  return success();
}

FactorRule FactorOp::getFactorRule() {
  Operation *op = getOperation();
  FactorRule rule = FactorRule::fromIndices(
      getIndices(), shapesOf(op->getOperands()), shapesOf(op->getResults()));
  refineRule(rule);
  return rule;
}
