// A user's mesh, and the shardings that are pinned on it.

#include "dialects/graph/Formula.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace kerf::graph {

static constexpr int64_t kMostMeshDevices = int64_t{1} << 24;

std::optional<AxisPart> MeshOp::findAxis(StringRef name) {
  int64_t major = 1;
  for (auto [axis, size] :
       llvm::zip(getNames().getAsValueRange<StringAttr>(), getSizes())) {
    if (axis == name)
      return AxisPart{kTensorAxis, major, size};
    major *= size;
  }
  return std::nullopt;
}

LogicalResult MeshOp::verify() {
  if (getNames().size() != getSizes().size())
    return emitOpError() << "has " << getNames().size() << " names but "
                         << getSizes().size() << " sizes";
  llvm::StringSet<> seen;
  for (StringRef name : getNames().getAsValueRange<StringAttr>())
    if (!seen.insert(name).second)
      return emitOpError() << "names the axis \"" << name << "\" twice";
  int64_t room = kMostMeshDevices;
  for (int64_t size : getSizes())
    if (size < 1 || (room /= size) < 1)
      return emitOpError() << "needs positive sizes, and at most "
                           << kMostMeshDevices << " devices";
  return success();
}

IndexSpec PinOp::getIndices() {
  std::string all = defaultIndices(getType().getRank());
  return {{all}, {all}};
}

void PinOp::refineRule(FactorRule &rule) { rule.linear = {{0}}; }

void PinOp::differentiate(Derivative &d) {
  d.give(0, [&] { return d.cotangent(); });
}

LogicalResult PinOp::verify() {
  if (elementOf(getInput()) != elementOf(getResult()))
    return emitOpError("cannot change the element type");
  if (std::ssize(getDims()) != getType().getRank())
    return emitOpError() << "lists " << getDims().size()
                         << " dimensions, but has rank " << getType().getRank();
  if (!getPartial().empty() && !holdsFloats(getInput()))
    return emitOpError("can make only floats a partial sum");
  SmallVector<Attribute> lists(getDims().getValue());
  lists.push_back(getPartial());
  DenseSet<Attribute> seen;
  for (Attribute list : lists) {
    auto names = dyn_cast<ArrayAttr>(list);
    if (!names || !llvm::all_of(names, llvm::IsaPred<StringAttr>))
      return emitOpError("needs a list of names for each dimension");
    for (Attribute name : names)
      if (!seen.insert(name).second)
        return emitOpError() << "uses the axis " << name << " twice";
  }
  return success();
}

FailureOr<Strategy> PinOp::getStrategy(MeshOp mesh) {
  if (!mesh)
    return emitOpError("needs a graph.mesh in @main");
  auto resolve = [&](ArrayAttr names, Axes &axes) -> LogicalResult {
    for (StringRef name : names.getAsValueRange<StringAttr>()) {
      std::optional<AxisPart> part = mesh.findAxis(name);
      if (!part)
        return emitOpError() << "uses the axis \"" << name
                             << "\", but the mesh has " << mesh.getNames();
      axes = join(axes, {*part});
    }
    return success();
  };
  Strategy strategy;
  for (auto [factor, names] : llvm::zip(defaultIndices(getType().getRank()),
                                        getDims().getAsRange<ArrayAttr>()))
    if (failed(resolve(names, strategy.splits[factor])))
      return failure();
  std::erase_if(strategy.splits,
                [](auto &split) { return split.second.empty(); });
  if (failed(resolve(getPartial(), strategy.partial)))
    return failure();
  strategy.partial = unite(strategy.partial);
  return strategy;
}

} // namespace kerf::graph
