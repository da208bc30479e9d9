#include "dialects/graph/Formula.h"

using namespace mlir;

namespace kerf::graph {

//===----------------------------------------------------------------------===//
// ConstantOp, IotaOp
//===----------------------------------------------------------------------===//

ParseResult ConstantOp::parse(OpAsmParser &parser, OperationState &state) {
  ElementsAttr value;
  if (parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseAttribute(value, getValueAttrName(state.name),
                            state.attributes))
    return failure();
  Type type = value.getType();
  if (succeeded(parser.parseOptionalArrow()) && parser.parseType(type))
    return failure();
  state.addTypes(type);
  return success();
}

void ConstantOp::print(OpAsmPrinter &printer) {
  printer.printOptionalAttrDict((*this)->getAttrs(), {getValueAttrName()});
  printer << ' ' << getValue();
  // The result may carry a sharding, which the value does not.
  if (getValue().getType() != getType())
    printer << " -> " << getType();
}

LogicalResult ConstantOp::verify() {
  if (!isa<DenseElementsAttr>(getValue()))
    return emitOpError("needs a dense<…> value");
  if (getValue().getShapedType() !=
      RankedTensorType::get(getType().getShape(), getType().getElementType()))
    return emitOpError("has a value of another shape or type than its result");
  return success();
}

IndexSpec ConstantOp::getIndices() {
  return {{}, {defaultIndices(getType().getRank())}};
}

void ConstantOp::refineRule(FactorRule &rule) {
  if (!getValue().isSplat())
    rule.setKind(getIndices().results[0], FactorKind::Whole);
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

IndexSpec IotaOp::getIndices() {
  return {{}, {getIndex().value_or("a").str()}};
}

void IotaOp::refineRule(FactorRule &) {}

//===----------------------------------------------------------------------===//
// EinsumOp
//===----------------------------------------------------------------------===//

IndexSpec EinsumOp::getIndices() { return IndexSpec::parse(getSpec()); }

void EinsumOp::refineRule(FactorRule &rule) { rule.linear = {{0}, {1}}; }

LogicalResult EinsumOp::verify() {
  if (elementOf(getLhs()) != elementOf(getRhs()))
    return emitOpError("needs operands of one element type");
  if (elementOf(getLhs()).isF32() && !elementOf(getResult()).isF32())
    return emitOpError("gives f32 for f32 operands");
  for (char index : getSpec())
    if (llvm::isAlpha(index) && getSpec().count(index) == 1)
      return emitOpError()
             << "has index '" << std::string(1, index)
             << "' in one tensor only; use graph.reduce to sum over "
                "it, or graph.copy to broadcast along it";
  return success();
}

void EinsumOp::differentiate(Derivative &d) {
  for (unsigned i : {0, 1})
    d.give(i, [&] {
      return d.einsum(d.cotangent(), d.operand(1 - i), d.operand(i));
    });
}

//===----------------------------------------------------------------------===//
// ReduceOp
//===----------------------------------------------------------------------===//

IndexSpec ReduceOp::getIndices() { return IndexSpec::parse(getSpec()); }

void ReduceOp::refineRule(FactorRule &rule) {
  if (getKind() == Reduction::Max)
    rule.combiner = Combiner::Max;
  else
    rule.linear = {{0}};
}

LogicalResult ReduceOp::verify() {
  IndexSpec spec = getIndices();
  size_t at = spec.results[0].find_first_not_of(spec.operands[0]);
  if (at != std::string::npos)
    return emitOpError() << "gives index '" << spec.results[0].substr(at, 1)
                         << "', which its operand lacks";
  return success();
}

OpFoldResult ReduceOp::fold(FoldAdaptor) {
  IndexSpec spec = getIndices();
  bool isIdentity =
      spec.operands == spec.results && getInput().getType() == getType();
  return isIdentity ? getInput() : Value();
}

/// 1 over the number of elements that go into each element of the result.
static double meanScale(ReduceOp op) {
  return static_cast<double>(op.getType().getNumElements()) /
         static_cast<double>(op.getInput().getType().getNumElements());
}

void ReduceOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    Indexed dy = d.cotangent();
    if (getKind() == Reduction::Sum)
      return dy;
    if (getKind() == Reduction::Mean)
      return d.mul(dy, d.number(meanScale(*this)));
    // Equal maxima share the gradient, as in torch.amax. They are found twice,
    // so that no mask is stored while their count is summed over devices.
    auto hits = [&] {
      return d.select(d.compare(Predicate::Eq, d.operand(0), d.result()),
                      d.number(1), d.number(0));
    };
    Indexed share = d.div(dy, d.sum(hits(), dy.indices));
    return d.mul(hits(), share);
  });
}

SmallVector<Indexed> ReduceOp::decompose(Formula &f) {
  if (getKind() != Reduction::Mean)
    return {};
  // Scaling first leaves a plain sum, which may stay partial.
  return {f.sum(f.mul(f.operand(0), f.number(meanScale(*this))),
                f.result().indices)};
}

//===----------------------------------------------------------------------===//
// CumsumOp, DetachOp
//===----------------------------------------------------------------------===//

static IndexSpec unchangedIndices(Value input) {
  return {{indexed(input).indices}, {indexed(input).indices}};
}

IndexSpec CumsumOp::getIndices() { return unchangedIndices(getInput()); }

void CumsumOp::refineRule(FactorRule &rule) {
  rule.setKind(rule.results[0][getDim()], FactorKind::Statistic);
  rule.linear = {{0}};
}

LogicalResult CumsumOp::verify() {
  int64_t rank = getType().getRank();
  if (getDim() >= static_cast<uint64_t>(rank) || rank > 7)
    return emitOpError() << "sums along dimension " << getDimAttr().getInt()
                         << " of " << rank
                         << "; it needs one that exists, of at most 7";
  return success();
}

/// At each position along `dim`, the sum over the positions that stand to it
/// as `predicate` says.
static Indexed sumWhere(Formula &f, Value input, size_t dim,
                        Predicate predicate) {
  constexpr char kSummed = 'z';
  std::string indices = indexed(input).indices;
  Indexed x{input, indices};
  x.indices[dim] = kSummed;
  if (!holdsFloats(input))
    x = f.convert(x, Float32Type::get(f.getContext()));
  int64_t size = shapeOf(input)[dim];
  Indexed own = f.iota(indices[dim], size), other = f.iota(kSummed, size);
  Indexed counts = f.compare(predicate, other, own);
  return f.sum(f.select(counts, x, f.number(0)), indices);
}

SmallVector<Indexed> CumsumOp::decompose(Formula &f) {
  return {sumWhere(f, getInput(), getDim(), Predicate::Le)};
}

void CumsumOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    return sumWhere(d, d.cotangent().value, getDim(), Predicate::Ge);
  });
}

IndexSpec DetachOp::getIndices() { return unchangedIndices(getInput()); }

void DetachOp::refineRule(FactorRule &rule) { rule.linear = {{0}}; }

SmallVector<Indexed> DetachOp::decompose(Formula &f) { return {f.operand(0)}; }

//===----------------------------------------------------------------------===//
// ReshapeOp
//===----------------------------------------------------------------------===//

IndexSpec ReshapeOp::getIndices() {
  return {{std::string(getInput().getType().getRank(), kNoFactor)},
          {std::string(getType().getRank(), kNoFactor)}};
}

void ReshapeOp::refineRule(FactorRule &rule) {
  rule = FactorRule::fromReshape(shapeOf(getInput()), shapeOf(getResult()));
}

LogicalResult ReshapeOp::verify() {
  int64_t from = getInput().getType().getNumElements();
  if (from != getType().getNumElements())
    return emitOpError() << "turns " << from << " elements into "
                         << getType().getNumElements();
  return success();
}

OpFoldResult ReshapeOp::fold(FoldAdaptor) {
  if (getInput().getType() == getType())
    return getInput();
  // Between sharded tensors, each reshape's own factors carry the split.
  auto inner = getInput().getDefiningOp<ReshapeOp>();
  if (!inner || getType().getEncoding())
    return {};
  getInputMutable().assign(inner.getInput());
  return getResult();
}

void ReshapeOp::differentiate(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    Value dy = d.cotangent().value;
    return {
        d.create<ReshapeOp>(d.tensor(shapeOf(getInput()), elementOf(dy)), dy),
        d.operand(0).indices};
  });
}

//===----------------------------------------------------------------------===//
// SliceOp
//===----------------------------------------------------------------------===//

IndexSpec SliceOp::getIndices() {
  Shape from = shapeOf(getInput()), to = shapeOf(getResult());
  std::string indices =
      getNames() ? getNames()->str() : defaultIndices(std::ssize(from));
  // A shift keeps the dimension's factor, so that --seq can resize it.
  uint64_t dim = getDim();
  if (dim < std::min({from.size(), to.size(), indices.size()}) &&
      from[dim] != to[dim])
    indices[dim] = kNoFactor;
  IndexSpec spec{{indices}, {indices}};
  if (getShift())
    spec.operands.emplace_back();
  return spec;
}

void SliceOp::refineRule(FactorRule &rule) {
  rule.setKind(rule.results[0][getDim()], FactorKind::Whole);
  if (getFill().isZero())
    rule.linear = {{0}};
}

LogicalResult SliceOp::verify() {
  if (getDim() >= static_cast<uint64_t>(getType().getRank()))
    return emitOpError() << "slices dimension " << getDimAttr().getInt()
                         << ", but has rank " << getType().getRank();
  if (getNames() && getNames()->contains(kNoFactor))
    return emitOpError("needs a letter for each index");
  if (!llvm::isInt<31>(getStartAttr().getInt()))
    return emitOpError("starts more than 2^30 positions away");
  return success();
}

OpFoldResult SliceOp::fold(FoldAdaptor) {
  bool isIdentity =
      getInput().getType() == getType() && getStart() == 0 && !getShift();
  return isIdentity ? getInput() : Value();
}

void SliceOp::differentiate(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    Indexed dy{d.cotangent().value, getNames()
                                        ? getNames()->str()
                                        : defaultIndices(getType().getRank())};
    Value shift = getShift() ? d.map<NegOp>(d.operand(1)).value : Value();
    int64_t dim = getDimAttr().getInt();
    return {d.slice(dy, dim, -getStartAttr().getInt(), shapeOf(getInput())[dim],
                    shift)
                .value,
            d.operand(0).indices};
  });
}

} // namespace kerf::graph
