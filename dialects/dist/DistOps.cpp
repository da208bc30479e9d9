#include "dialects/dist/DistDialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

using namespace mlir;
using namespace kerf;
using namespace kerf::dist;

/// The step goes without saying.
static ParseResult parseProgram(OpAsmParser &parser,
                                StageProgramAttr &program) {
  for (StageProgram each : {StageProgram::Update, StageProgram::Evaluate})
    if (!program &&
        succeeded(parser.parseOptionalKeyword(stringifyStageProgram(each))))
      program = StageProgramAttr::get(parser.getContext(), each);
  return success();
}

static void printProgram(OpAsmPrinter &printer, Operation * /*op*/,
                         StageProgramAttr program) {
  if (program && program.getValue() != StageProgram::Step)
    printer << ' ' << stringifyStageProgram(program.getValue());
}

#define GET_OP_CLASSES
#include "dialects/dist/DistOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Reshards and collectives
//===----------------------------------------------------------------------===//

/// Between global tensors the shape stays; between local ones, `gathered` grows
/// and `split` shrinks by the number of devices.
static LogicalResult verifyMove(Operation *op, const Axes &axes,
                                std::optional<uint64_t> gathered,
                                std::optional<uint64_t> split) {
  auto from = cast<RankedTensorType>(op->getOperand(0).getType());
  auto to = cast<RankedTensorType>(op->getResult(0).getType());
  for (RankedTensorType type : {from, to})
    if (std::ssize(shardingOf(type).dims) != type.getRank())
      return op->emitOpError()
             << "has a sharding of another rank than " << type;
  for (std::optional<uint64_t> dim : {gathered, split})
    if (dim && *dim >= static_cast<uint64_t>(from.getRank()))
      return op->emitOpError()
             << "names dimension " << static_cast<int64_t>(*dim)
             << ", but has rank " << from.getRank();
  if (usesAxis(axes, kMicroAxis) && !isa<SliceOp, MakePartialOp>(op))
    return op->emitOpError(
        "cannot cross micro-batches, which run one after another");

  Shape grown = from.getShape(), unsplit = to.getShape();
  if (!from.getEncoding() && !to.getEncoding() &&
      grown.size() == unsplit.size()) {
    if (gathered)
      grown[*gathered] *= sizeOf(axes);
    if (split)
      unsplit[*split] *= sizeOf(axes);
  }
  if (grown != unsplit)
    return op->emitOpError() << "cannot turn " << from << " into " << to;
  return success();
}

LogicalResult ReshardOp::verify() { return verifyMove(*this, {}, {}, {}); }

LogicalResult SliceOp::verify() {
  return verifyMove(*this, getAxes().getValue(), {}, getDim());
}

LogicalResult MakePartialOp::verify() {
  return verifyMove(*this, getAxes().getValue(), {}, {});
}

LogicalResult AllReduceOp::verify() {
  return verifyMove(*this, getAxes().getValue(), {}, {});
}

LogicalResult AllGatherOp::verify() {
  return verifyMove(*this, getAxes().getValue(), getDim(), {});
}

LogicalResult ReduceScatterOp::verify() {
  return verifyMove(*this, getAxes().getValue(), {}, getDim());
}

LogicalResult AllToAllOp::verify() {
  return verifyMove(*this, getAxes().getValue(), getGatherDim(), getSplitDim());
}

LogicalResult PermuteOp::verify() {
  if (unite(getFrom().getValue()) != unite(getTo().getValue()))
    return emitOpError("needs the same digits on both sides");
  return verifyMove(*this, getFrom().getValue(), {}, {});
}

LogicalResult SummaOp::verify() {
  if (std::optional<std::string> fault = IndexSpec::parse(getSpec()).check(
          {getLhs().getType().getShape(), getRhs().getType().getShape()},
          {getType().getShape()}))
    return emitOpError(*fault);
  SmallVector<int64_t> steps;
  for (AxesAttr axes :
       {getLhsAxesAttr(), getRhsAxesAttr(), getResultAxesAttr()})
    if (axes)
      steps.push_back(sizeOf(axes.getValue()));
  if (steps.size() != 2 || steps[0] != steps[1])
    return emitOpError("needs two tensors that move, along axes of one size");
  return success();
}

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

VariableOp dist::declareVariable(SymbolTable &symbols, const Twine &name,
                                 Role role, Type tensor,
                                 std::optional<int64_t> stage) {
  OpBuilder builder(tensor.getContext());
  auto variable = builder.create<VariableOp>(
      builder.getUnknownLoc(), builder.getStringAttr(name),
      RoleAttr::get(builder.getContext(), role),
      TypeAttr::get(bufferTypeOf(tensor)),
      stage ? builder.getI64IntegerAttr(*stage) : nullptr, nullptr, nullptr,
      nullptr, nullptr, nullptr, nullptr, nullptr, nullptr);
  symbols.insert(variable);
  return variable;
}

Value dist::createRef(OpBuilder &builder, VariableOp variable) {
  return builder.create<RefOp>(variable.getLoc(), variable.getType(),
                               variable.getSymName());
}

static FailureOr<VariableOp> findVariable(Operation *op, FlatSymbolRefAttr name,
                                          SymbolTableCollection &symbols) {
  if (auto variable = symbols.lookupNearestSymbolFrom<VariableOp>(op, name))
    return variable;
  return op->emitOpError() << "names " << name << ", which is no variable";
}

LogicalResult RefOp::verifySymbolUses(SymbolTableCollection &symbols) {
  FailureOr<VariableOp> variable =
      findVariable(*this, getVariableAttr(), symbols);
  if (succeeded(variable) && variable->getType() != getType())
    return emitOpError() << "must have the variable's type, "
                         << variable->getType();
  return variable;
}

static LogicalResult verifyHolds(Operation *op, MemRefType buffer,
                                 Type tensor) {
  if (buffer != bufferTypeOf(tensor))
    return op->emitOpError()
           << "needs a " << bufferTypeOf(tensor) << " for " << tensor;
  return success();
}

LogicalResult LoadOp::verify() {
  return verifyHolds(*this, getBuffer().getType(), getType());
}

LogicalResult StoreOp::verify() {
  return verifyHolds(*this, getBuffer().getType(), getValue().getType());
}

LogicalResult AccumulateOp::verify() {
  return verifyHolds(
      *this, getBuffer().getType(),
      getValue().getType().clone(Float32Type::get(getContext())));
}

//===----------------------------------------------------------------------===//
// Tensors side by side
//===----------------------------------------------------------------------===//

/// A tensor's first dimensions must make up the rows; a buffer has none.
static FailureOr<int64_t> countColumns(Operation *op, ShapedType type,
                                       uint64_t rows) {
  auto wanted = static_cast<int64_t>(rows);
  int64_t found = 1;
  for (int64_t size : type.getShape())
    if (found < wanted)
      found *= size;
  if (isa<MemRefType>(type) ? type.getNumElements() % wanted != 0
                            : found != wanted)
    return op->emitOpError()
           << "cannot take " << type << " as " << rows << " rows";
  return type.getNumElements() / wanted;
}

template <typename Op>
static LogicalResult verifyColumns(Op op, ShapedType part, ShapedType whole) {
  FailureOr<int64_t> taken = countColumns(op, part, op.getRows());
  if (failed(taken))
    return failure();
  FailureOr<int64_t> columns = countColumns(op, whole, op.getRows());
  if (succeeded(columns) && op.getStartAttr().getInt() > *columns - *taken)
    return op.emitOpError() << "needs " << *taken << " columns from "
                            << op.getStart() << " on, of only " << *columns;
  return columns;
}

LogicalResult JoinOp::verify() {
  int64_t total = 0;
  for (Type piece : getPieces().getTypes()) {
    FailureOr<int64_t> columns =
        countColumns(*this, cast<ShapedType>(piece), getRows());
    if (failed(columns))
      return failure();
    total += *columns;
  }
  FailureOr<int64_t> columns = countColumns(*this, getType(), getRows());
  if (succeeded(columns) && *columns != total)
    return emitOpError() << "needs " << total << " columns in its result, not "
                         << *columns;
  return columns;
}

LogicalResult PartOp::verify() {
  return verifyColumns(*this, getType(), getWhole().getType());
}

LogicalResult InsertOp::verify() {
  return verifyColumns(*this, getValue().getType(), getBuffer().getType());
}

//===----------------------------------------------------------------------===//
// Schedules
//===----------------------------------------------------------------------===//

LogicalResult RunOp::verifySymbolUses(SymbolTableCollection &symbols) {
  auto function = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getFunctionAttr());
  if (!function || function.getNumArguments() != 0 ||
      function.getNumResults() != 0)
    return emitOpError("needs a function without arguments and results");
  return success();
}

LogicalResult ExchangeOp::verify() {
  if (getBeside() && !isa_and_present<RunOp>((*this)->getNextNode()))
    return emitOpError("has `beside`, so a dist.run must follow it");
  return success();
}

LogicalResult SendOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return findVariable(*this, getVariableAttr(), symbols);
}

LogicalResult ReceiveOp::verifySymbolUses(SymbolTableCollection &symbols) {
  return findVariable(*this, getVariableAttr(), symbols);
}
