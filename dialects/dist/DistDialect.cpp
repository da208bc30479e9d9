// The dialect and its attributes.

#include "dialects/dist/DistDialect.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace kerf;
using namespace kerf::dist;

// NOLINTBEGIN(readability-identifier-naming): the names that LLVM looks up.
namespace kerf {
static llvm::hash_code hash_value(const Axes &axes) {
  return llvm::hash_value(toString(axes));
}
static llvm::hash_code hash_value(const Sharding &sharding) {
  return llvm::hash_value(toString(sharding));
}
static llvm::hash_code hash_value(const Strategy &strategy) {
  llvm::hash_code hash = hash_value(strategy.partial);
  for (const auto &[factor, axes] : strategy.splits)
    hash = llvm::hash_combine(hash, factor, hash_value(axes));
  return hash;
}
} // namespace kerf
// NOLINTEND(readability-identifier-naming)

#include "dialects/dist/DistDialect.cpp.inc"
#include "dialects/dist/DistEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "dialects/dist/DistAttributes.cpp.inc"

void DistDialect::initialize() {
  addAttributes<AxesAttr, ShardingAttr, StrategyAttr>();
  addOperations<
#define GET_OP_LIST
#include "dialects/dist/DistOps.cpp.inc"
      >();
}

LogicalResult DistDialect::verifyOperationAttribute(Operation *op,
                                                    NamedAttribute named) {
  StringRef name = named.getName();
  Attribute value = named.getValue();
  bool isValid = (name == kMeshAttr && isa<AxesAttr>(value)) ||
                 (name == kScheduleAttr && isa<StringAttr>(value)) ||
                 (name == kStrategyAttr && isa<StrategyAttr>(value)) ||
                 (name == kStageAttr && isa<IntegerAttr>(value)) ||
                 (name == kChunksAttr && isa<IntegerAttr>(value)) ||
                 (name == kOverlapAttr && isa<IntegerAttr>(value)) ||
                 (name == kZeroAttr && isa<IntegerAttr>(value)) ||
                 (name == kZeroAxesAttr && isa<AxesAttr>(value)) ||
                 (name == kBucketAttr && isa<IntegerAttr>(value)) ||
                 (name == kJoinedAttr && isa<DenseI64ArrayAttr>(value)) ||
                 (name == kChunkRowsAttr && isa<IntegerAttr>(value)) ||
                 (name == kEvaluationAttr && isa<UnitAttr>(value)) ||
                 (name == kRecomputeAttr && isa<StringAttr>(value)) ||
                 (name == kBackwardAttr && isa<UnitAttr>(value)) ||
                 (name == kWeightsAttr && isa<UnitAttr>(value)) ||
                 (name == kGlobalAttr && isa<TypeAttr>(value));
  if (!isValid)
    return op->emitOpError() << "cannot have " << name << " = " << value;
  return success();
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

using Delimiter = AsmParser::Delimiter;

static ParseResult parseAxes(AsmParser &parser, Axes &axes,
                             Delimiter delimiter = Delimiter::Braces) {
  return parser.parseCommaSeparatedList(delimiter, [&]() -> ParseResult {
    AxisPart &part = axes.emplace_back();
    std::string name;
    if (parser.parseKeywordOrString(&name) || parser.parseColon())
      return failure();
    if (name.size() > AxisName::kLongest)
      return parser.emitError(parser.getCurrentLocation())
             << "an axis's name has at most " << AxisName::kLongest
             << " characters";
    part.axis = name.c_str();
    if (succeeded(parser.parseOptionalLParen()) &&
        (parser.parseInteger(part.major) || parser.parseRParen()))
      return failure();
    return parser.parseInteger(part.size);
  });
}

static LogicalResult verifyParts(function_ref<InFlightDiagnostic()> emitError,
                                 const Axes &parts) {
  for (const AxisPart &part : parts)
    if (part.major < 1 || part.size < 1)
      return emitError() << "the sizes in " << toString({part})
                         << " must be positive";
  if (!areDisjoint(parts))
    return emitError() << "parts of an axis overlap in " << toString(parts);
  return success();
}

Attribute AxesAttr::parse(AsmParser &parser, Type) {
  Axes axes;
  if (parseAxes(parser, axes, Delimiter::LessGreater))
    return {};
  return parser.getChecked<AxesAttr>(parser.getContext(), axes);
}

void AxesAttr::print(AsmPrinter &printer) const {
  printer << '<' << StringRef(toString(getValue())).drop_front().drop_back()
          << '>';
}

// NOLINTBEGIN(performance-unnecessary-value-param): TableGen declares it so.
LogicalResult AxesAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                               Axes axes) {
  return verifyParts(emitError, axes);
}
// NOLINTEND(performance-unnecessary-value-param)

Attribute ShardingAttr::parse(AsmParser &parser, Type) {
  Sharding sharding;
  if (parser.parseLess() ||
      parser.parseCommaSeparatedList(Delimiter::Square, [&] {
        return parseAxes(parser, sharding.dims.emplace_back());
      }))
    return {};
  if (succeeded(parser.parseOptionalComma())) {
    if (succeeded(parser.parseOptionalKeyword("max")))
      sharding.combiner = Combiner::Max;
    else if (parser.parseKeyword("sum"))
      return {};
    if (parseAxes(parser, sharding.partial))
      return {};
  }
  if (parser.parseGreater())
    return {};
  return parser.getChecked<ShardingAttr>(parser.getContext(), sharding);
}

void ShardingAttr::print(AsmPrinter &printer) const {
  printer << '<' << toString(getValue()) << '>';
}

LogicalResult ShardingAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   Sharding sharding) {
  for (const Axes &axes : sharding.dims)
    llvm::append_range(sharding.partial, axes);
  return verifyParts(emitError, sharding.partial);
}

Attribute StrategyAttr::parse(AsmParser &parser, Type) {
  Strategy strategy;
  auto parseEntry = [&]() -> ParseResult {
    SMLoc where = parser.getCurrentLocation();
    StringRef name;
    if (parser.parseKeyword(&name))
      return failure();
    if (name.size() == 1)
      return parseAxes(parser, strategy.splits[name[0]]);
    if (name == "grid")
      return parseAxes(parser, strategy.grid);
    if (name != "sum")
      return parser.emitError(where,
                              "expected a factor's letter, `grid` or `sum`");
    if (parseAxes(parser, strategy.partial))
      return failure();
    return failure(succeeded(parser.parseOptionalKeyword("in")) &&
                   parser.parseInteger(strategy.linearGroup));
  };
  if (parser.parseCommaSeparatedList(Delimiter::LessGreater, parseEntry))
    return {};
  return parser.getChecked<StrategyAttr>(parser.getContext(), strategy);
}

void StrategyAttr::print(AsmPrinter &printer) const {
  const Strategy &strategy = getValue();
  llvm::ListSeparator comma;
  llvm::raw_ostream &out = printer.getStream();
  out << '<';
  for (const auto &[factor, axes] : strategy.splits)
    out << comma << factor << ' ' << toString(axes);
  if (!strategy.grid.empty())
    out << comma << "grid " << toString(strategy.grid);
  if (!strategy.partial.empty())
    out << comma << "sum " << toString(strategy.partial);
  if (strategy.linearGroup != 0)
    out << " in " << strategy.linearGroup;
  out << '>';
}

LogicalResult StrategyAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                   Strategy strategy) {
  if (const Axes &grid = strategy.grid;
      !grid.empty() && (grid.size() != 2 || grid[0].size != grid[1].size))
    return emitError() << "a grid has two parts of one size, unlike "
                       << toString(grid);
  for (const auto &[factor, axes] : strategy.splits)
    llvm::append_range(strategy.partial, axes);
  return verifyParts(emitError, strategy.partial);
}

//===----------------------------------------------------------------------===//
// Reading them
//===----------------------------------------------------------------------===//

Mesh dist::meshOf(ModuleOp module) {
  auto mesh = module->getAttrOfType<AxesAttr>(kMeshAttr);
  return {mesh ? mesh.getValue() : Axes()};
}

Axes dist::batchAxesOf(const Mesh &mesh) {
  return join({{kDataAxis, 1, mesh.sizeOf(kDataAxis)},
               {kMicroAxis, 1, mesh.sizeOf(kMicroAxis)}});
}

Axes dist::lossAxesOf(const Mesh &mesh) {
  return unite(batchAxesOf(mesh),
               {{kContextAxis, 1, mesh.sizeOf(kContextAxis)}});
}

Strategy dist::strategyOf(Operation *op) {
  auto strategy = op->getAttrOfType<StrategyAttr>(kStrategyAttr);
  return strategy ? strategy.getValue() : Strategy();
}

Sharding dist::shardingOf(Type tensor) {
  auto type = cast<RankedTensorType>(tensor);
  auto sharding = dyn_cast_or_null<ShardingAttr>(type.getEncoding());
  return sharding ? sharding.getValue() : Sharding::replicated(type.getRank());
}

RankedTensorType dist::withSharding(Type tensor, const Sharding &sharding) {
  auto type = cast<RankedTensorType>(tensor);
  return RankedTensorType::get(
      type.getShape(), type.getElementType(),
      sharding.isReplicated() ? Attribute()
                              : ShardingAttr::get(type.getContext(), sharding));
}

Type dist::localTypeOf(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return type;
  return RankedTensorType::get(shardingOf(tensor).localShape(tensor.getShape()),
                               tensor.getElementType());
}

MemRefType dist::bufferTypeOf(Type tensor) {
  auto type = cast<ShapedType>(tensor);
  return MemRefType::get({type.getNumElements()}, type.getElementType());
}

int64_t dist::bytesOf(Type tensorOrBuffer) {
  auto type = cast<ShapedType>(tensorOrBuffer);
  return type.getNumElements() * ceilDiv(type.getElementTypeBitWidth(), 8);
}
