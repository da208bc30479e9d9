#include "passes/recognize/CausalMask.h"
#include "passes/recognize/Terms.h"

#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace kerf::graph {
namespace {

/// query·i + key·j + offset at row i and column j.
struct Plane {
  double query = 0, key = 0, offset = 0;

  Plane plus(const Plane &other, double times) const {
    return {query + times * other.query, key + times * other.key,
            offset + times * other.offset};
  }
};

bool holds(Predicate predicate, double a, double b) {
  switch (predicate) {
  case Predicate::Eq:
    return a == b;
  case Predicate::Ne:
    return a != b;
  case Predicate::Lt:
    return a < b;
  case Predicate::Le:
    return a <= b;
  case Predicate::Gt:
    return a > b;
  case Predicate::Ge:
    return a >= b;
  }
  llvm_unreachable("unknown predicate");
}

std::optional<double> compute(Operation *op, ArrayRef<double> in) {
  return llvm::TypeSwitch<Operation *, std::optional<double>>(op)
      .Case([&](AddOp) { return in[0] + in[1]; })
      .Case([&](SubOp) { return in[0] - in[1]; })
      .Case([&](MulOp) { return in[0] * in[1]; })
      .Case([&](SelectOp) { return in[0] != 0 ? in[1] : in[2]; })
      .Case([&](CompareOp compare) {
        return holds(compare.getPredicate(), in[0], in[1]);
      })
      .Case([&](CopyOp copy) -> std::optional<double> {
        // Every element type has these two.
        if (in[0] == 0 || in[0] == 1 ||
            elementOf(copy) == elementOf(copy.getInputs()[0]))
          return in[0];
        return std::nullopt;
      })
      .Default([](Operation *) { return std::nullopt; });
}

struct MaskReader {
  std::optional<Plane> readPlane(const Indexed &x) {
    Operation *op = x.value.getDefiningOp();
    if (!op || holdsFloats(x.value) || --budget < 0)
      return std::nullopt;
    if (std::optional<double> number = numberOf(x))
      return Plane{.offset = *number};
    if (isa<IotaOp>(op) && x.indices[0] == query)
      return Plane{.query = 1};
    if (isa<IotaOp>(op) && x.indices[0] == key)
      return Plane{.key = 1};
    if (!isa<AddOp, SubOp>(op))
      return std::nullopt;
    Terms operands = renamedOperands(x);
    std::optional<Plane> a = readPlane(skipCopies(operands[0])),
                         b = readPlane(skipCopies(operands[1]));
    if (!a || !b)
      return std::nullopt;
    return a->plus(*b, isa<SubOp>(op) ? -1 : 1);
  }

  /// An order between two planes whose border is the diagonal.
  std::optional<Triangles> readOrder(const Indexed &x) {
    Terms sides = operandsOf<CompareOp>(x);
    if (sides.empty())
      return std::nullopt;
    Predicate predicate = x.value.getDefiningOp<CompareOp>().getPredicate();
    std::optional<Plane> a = readPlane(sides[0]), b = readPlane(sides[1]);
    if (!a || !b || predicate == Predicate::Eq || predicate == Predicate::Ne)
      return std::nullopt;
    Plane gap = a->plus(*b, -1);
    bool past = holds(predicate, gap.offset, 0),
         future = holds(predicate, gap.offset + gap.key, 0);
    if (gap.query != -gap.key || past == future)
      return std::nullopt;
    return Triangles{past ? 1.0 : 0.0, future ? 1.0 : 0.0};
  }

  std::optional<Triangles> readTable(const Indexed &x, ElementsAttr table) {
    if (!std::ranges::is_permutation(x.indices, std::string{query, key}))
      return std::nullopt;
    std::optional<double> sides[2];
    int64_t columns = table.getShapedType().getDimSize(1);
    auto agrees = [&](int64_t at, double value) {
      int64_t lead = at % columns - at / columns;
      std::optional<double> &side =
          sides[x.indices[1] == key ? lead > 0 : lead < 0];
      return value == (side ? *side : side.emplace(value));
    };
    if (holdsFloats(x.value)) {
      for (auto [at, value] : llvm::enumerate(table.getValues<APFloat>()))
        if (!agrees(at, value.convertToDouble()))
          return std::nullopt;
    } else {
      bool isSigned = !elementOf(x.value).isInteger(1);
      for (auto [at, value] : llvm::enumerate(table.getValues<APInt>()))
        if (!agrees(at, value.roundToDouble(isSigned)))
          return std::nullopt;
    }
    return Triangles{*sides[0], sides[1].value_or(*sides[0])};
  }

  std::optional<Triangles> read(const Indexed &x) {
    Operation *op = x.value.getDefiningOp();
    if (!op || --budget < 0)
      return std::nullopt;
    if (std::optional<double> number = numberOf(x))
      return Triangles{*number, *number};
    if (auto constant = dyn_cast<ConstantOp>(op))
      return readTable(x, constant.getValue());
    // The top left corner of a mask is a mask.
    if (auto slice = dyn_cast<SliceOp>(op)) {
      uint64_t dim = slice.getDim();
      if (slice.getStart() != 0 || slice.getShift() ||
          shapeOf(slice)[dim] > shapeOf(slice.getInput())[dim])
        return std::nullopt;
      return read({slice.getInput(), x.indices});
    }
    if (!isa<ElementwiseOp>(op))
      return std::nullopt;
    if (std::optional<Triangles> order = readOrder(x))
      return order;
    SmallVector<double> past, future;
    for (const Indexed &operand : renamedOperands(x)) {
      std::optional<Triangles> values = read(operand);
      if (!values)
        return std::nullopt;
      past.push_back(values->past);
      future.push_back(values->future);
    }
    std::optional<double> below = compute(op, past),
                          above = compute(op, future);
    if (!below || !above)
      return std::nullopt;
    return Triangles{*below, *above};
  }

  char query, key;
  /// The ops left to visit.
  int budget = 64;
};

} // namespace

std::optional<Triangles> matchTriangles(const Indexed &x, char query,
                                        char key) {
  return MaskReader{query, key}.read(x);
}

} // namespace kerf::graph
