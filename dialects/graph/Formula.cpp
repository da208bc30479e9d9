#include "dialects/graph/Formula.h"

using namespace mlir;

namespace kerf::graph {

static bool has(const std::string &indices, char index) {
  return indices.find(index) != std::string::npos;
}

/// The sizes that `indices` have in `tensors`.
static Shape shapeFor(const std::string &indices, ArrayRef<Indexed> tensors) {
  Shape shape;
  for (char index : indices) {
    const Indexed *owner = llvm::find_if(tensors, [&](const Indexed &tensor) {
      return has(tensor.indices, index);
    });
    shape.push_back(shapeOf(owner->value)[owner->indices.find(index)]);
  }
  return shape;
}

Formula::Formula(OpBuilder &builder, FactorOp op)
    : builder(builder), location(op.getLoc()), op(op) {}

Indexed Formula::operand(unsigned i) const {
  return {op->getOperand(i), FactorOp(op).getIndices().operands[i]};
}

Indexed Formula::result(unsigned i) const {
  return {op->getResult(i), FactorOp(op).getIndices().results[i]};
}

RankedTensorType Formula::tensor(const Shape &shape, Type element) {
  return RankedTensorType::get(shape, element ? element : builder.getF32Type());
}

Indexed Formula::number(double value) {
  return {create<ConstantOp>(
              DenseElementsAttr::get(tensor({}), static_cast<float>(value))),
          ""};
}

Indexed Formula::integer(int64_t value) {
  return {create<ConstantOp>(DenseElementsAttr::get(
              tensor({}, builder.getI32Type()), static_cast<int32_t>(value))),
          ""};
}

Indexed Formula::iota(char index, int64_t size) {
  std::string name(1, index);
  return {create<IotaOp>(tensor({size}, builder.getI32Type()),
                         builder.getStringAttr(name)),
          name};
}

Indexed Formula::createMap(StringRef name, ArrayRef<Indexed> operands,
                           const std::string &indices, RankedTensorType type,
                           ArrayRef<NamedAttribute> attributes) {
  OperationState state(location, name);
  IndexSpec spec{{}, {indices}};
  bool isDefault = indices == defaultIndices(type.getRank());
  for (const Indexed &operand : operands) {
    state.addOperands(operand.value);
    spec.operands.push_back(operand.indices);
    isDefault &= indices.ends_with(operand.indices);
  }
  state.addTypes(type);
  state.addAttributes(attributes);
  if (!isDefault)
    state.addAttribute("spec", builder.getStringAttr(spec.str()));
  return {builder.create(state)->getResult(0), indices};
}

Indexed Formula::map(StringRef name, ArrayRef<Indexed> operands, Type element,
                     ArrayRef<NamedAttribute> attributes) {
  // The operand of the highest rank gives the order.
  std::string indices = llvm::max_element(operands, [](auto &a, auto &b) {
                          return a.indices.size() < b.indices.size();
                        })->indices;
  for (const Indexed &operand : operands)
    for (char index : operand.indices)
      if (!has(indices, index))
        indices += index;
  if (!element && !holdsFloats(operands.back().value))
    element = elementOf(operands.back().value);
  return createMap(name, operands, indices,
                   tensor(shapeFor(indices, operands), element), attributes);
}

Indexed Formula::compare(Predicate predicate, const Indexed &a,
                         const Indexed &b) {
  return map(
      CompareOp::getOperationName(), {a, b}, builder.getI1Type(),
      builder.getNamedAttr(
          "predicate", PredicateAttr::get(builder.getContext(), predicate)));
}

Indexed Formula::select(const Indexed &condition, const Indexed &a,
                        const Indexed &b) {
  // The values, not the condition, give the order of the result's indices.
  const Indexed &wider = a.indices.size() < b.indices.size() ? b : a;
  if (!llvm::all_of(condition.indices,
                    [&](char index) { return has(wider.indices, index); }))
    return map<SelectOp>({condition, a, b});
  return createMap(SelectOp::getOperationName(), {condition, a, b},
                   wider.indices,
                   tensor(shapeOf(wider.value),
                          holdsFloats(a.value) ? Type() : elementOf(a.value)));
}

Indexed Formula::reduce(Reduction kind, const Indexed &x,
                        const std::string &keep) {
  return {create<ReduceOp>(tensor(shapeFor(keep, x)), kind,
                           x.indices + "->" + keep, x.value),
          keep};
}

Indexed Formula::einsum(const Indexed &a, const Indexed &b,
                        const Indexed &like) {
  // A GEMM's operands have one type.
  Type element = elementOf(b.value);
  Indexed left = elementOf(a.value) == element ? a : convert(a, element);
  return {create<EinsumOp>(tensor(shapeOf(like.value)),
                           a.indices + "," + b.indices + "->" + like.indices,
                           left.value, b.value),
          like.indices};
}

Indexed Formula::slice(const Indexed &x, int64_t dim, int64_t start,
                       int64_t size, Value shift) {
  Shape shape = shapeOf(x.value);
  shape[dim] = size;
  auto slice = create<SliceOp>(tensor(shape, elementOf(x.value)), x.value,
                               builder.getI64IntegerAttr(dim),
                               builder.getI64IntegerAttr(start), shift,
                               FloatAttr(), StringAttr());
  if (x.indices != defaultIndices(std::ssize(shape)))
    slice.setNames(x.indices);
  return {slice, x.indices};
}

Indexed Formula::copy(const Indexed &x, const std::string &indices,
                      const Shape &shape) {
  return createMap(CopyOp::getOperationName(), x, indices,
                   tensor(shape, elementOf(x.value)));
}

Indexed Formula::convert(const Indexed &x, Type element) {
  return createMap(CopyOp::getOperationName(), x, x.indices,
                   tensor(shapeOf(x.value), element));
}

//===----------------------------------------------------------------------===//
// Derivative
//===----------------------------------------------------------------------===//

void Derivative::give(unsigned i, function_ref<Indexed()> compute) {
  if (!needs(i))
    return;
  Indexed gradient = compute(), target = operand(i);
  if (gradient.indices != target.indices) {
    std::string shared;
    llvm::copy_if(target.indices, std::back_inserter(shared),
                  [&](char index) { return has(gradient.indices, index); });
    if (shared.size() < gradient.indices.size())
      gradient = sum(gradient, shared);
    if (gradient.indices != target.indices)
      gradient = copy(gradient, target.indices, shapeOf(target.value));
  }

  // A cotangent that passes through unchanged still gets an op, so that it
  // leaves in this op's sharding.
  Operation *last = gradient.value.getDefiningOp();
  bool isFresh = gradient.value != dy && gradient.value.use_empty() &&
                 !llvm::is_contained(gradients, gradient.value);
  // An op that only moves elements keeps their type; `graph.accumulate` widens.
  if (!isFresh)
    gradient = convert(gradient, wanted[i]);
  else if (isa<ElementwiseOp, EinsumOp, ReduceOp, ScatterOp>(last))
    gradient.value.setType(typeOf(gradient.value).clone(wanted[i]));
  gradients[i] = gradient.value;
}

Indexed Derivative::saveStatistic(const Shape &shape) {
  if (op->getNumResults() == 1) {
    OperationState state(location, op->getName(), op->getOperands(),
                         {op->getResult(0).getType(), tensor(shape)},
                         op->getAttrs());
    Operation *saving = OpBuilder(op).create(state);
    op->getResult(0).replaceAllUsesWith(saving->getResult(0));
    op = cast<FactorOp>(saving);
  }
  return result(1);
}

} // namespace kerf::graph
