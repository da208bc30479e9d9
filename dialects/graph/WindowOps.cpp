#include "dialects/graph/Formula.h"
#include "dialects/graph/Windows.h"

using namespace mlir;

namespace kerf::graph {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

static StringRef textOf(Operation *op, StringRef attribute) {
  return op->getAttrOfType<StringAttr>(attribute).getValue();
}

/// As they are written: an index in `along` may have two sizes.
static IndexSpec namesOf(Operation *op) {
  return IndexSpec::parse(textOf(op, "spec"));
}

static Indexed inputOf(Operation *op) {
  return {op->getOperand(0), namesOf(op).operands[0]};
}

/// A pool's taps take letters that it does not use.
static std::string tapsOf(Operation *op) {
  if (!isa<MaxPoolOp>(op))
    return textOf(op, "taps").str();
  std::string taps = except("zyxwvutsrqponmlk", textOf(op, "spec"));
  taps.resize(textOf(op, "along").size());
  return taps;
}

SmallVector<Window> windowsOf(Operation *op) {
  SmallVector<Window> windows;
  std::string taps = tapsOf(op);
  for (size_t i = 0; i < taps.size(); ++i) {
    auto read = [&](StringRef name, int64_t absent) {
      auto numbers = op->getAttrOfType<DenseI64ArrayAttr>(name);
      return numbers ? numbers[i] : absent;
    };
    windows.push_back({textOf(op, "along")[i], taps[i], read("stride", 1),
                       read("padding", 0), read("dilation", 1),
                       read("spacing", 1)});
  }
  return windows;
}

static SmallVector<Window> transposed(SmallVector<Window> windows) {
  for (Window &w : windows)
    w = {w.index, w.tap, w.spacing, -w.padding, -w.dilation, w.stride};
  return windows;
}

/// The sizes of `indices` in the first of `tensors` that has each, or else in
/// the op's taps.
static Shape sizesOf(Operation *op, const std::string &indices,
                     ArrayRef<Indexed> tensors) {
  Shape shape;
  for (char index : indices) {
    const Indexed *owner = llvm::find_if(tensors, [&](const Indexed &tensor) {
      return llvm::is_contained(tensor.indices, index);
    });
    shape.push_back(
        owner != tensors.end()
            ? shapeOf(owner->value)[owner->indices.find(index)]
            : cast<MaxPoolOp>(op).getSize()[tapsOf(op).find(index)]);
  }
  return shape;
}

static Indexed slide(Formula &f, const Indexed &x, ArrayRef<Window> windows,
                     const std::string &indices, const Shape &shape,
                     double fill = 0) {
  Builder builder(f.getContext());
  std::string along, taps;
  for (const Window &window : windows) {
    along += window.index;
    taps += window.tap;
  }
  auto list = [&](int64_t Window::*field, int64_t absent) {
    auto numbers =
        llvm::map_to_vector(windows, [&](const Window &w) { return w.*field; });
    return llvm::count(numbers, absent) == std::ssize(numbers)
               ? nullptr
               : builder.getDenseI64ArrayAttr(numbers);
  };
  return {
      f.create<WindowsOp>(f.tensor(shape, elementOf(x.value)), x.value,
                          builder.getStringAttr(taps),
                          builder.getStringAttr(x.indices + "->" + indices),
                          builder.getStringAttr(along),
                          list(&Window::stride, 1), list(&Window::padding, 0),
                          list(&Window::dilation, 1), list(&Window::spacing, 1),
                          fill == 0 ? nullptr : builder.getF64FloatAttr(fill)),
      indices};
}

/// For each element of the op's input and each tap, the element of `y` whose
/// window has it there.
static Indexed slideBack(Formula &f, Operation *op, const Indexed &y) {
  Indexed x = inputOf(op);
  std::string indices = x.indices + except(tapsOf(op), x.indices + kNoFactor);
  return slide(f, y, transposed(windowsOf(op)), indices,
               sizesOf(op, indices, {x, y}));
}

/// The input's gradient, from its terms for each tap.
static Indexed sumOverTaps(Derivative &d, Operation *op, Indexed terms) {
  std::string indices = inputOf(op).indices;
  if (terms.indices != indices)
    terms = d.sum(terms, indices);
  return {terms.value, d.operand(0).indices};
}

static IndexSpec slidingIndices(Operation *op) {
  IndexSpec spec = namesOf(op);
  if (spec.results.size() != 1)
    return spec;
  // An equal size keeps the dimension's factor, so that --seq can resize it.
  Shape from = shapeOf(op->getOperand(0)), to = shapeOf(op->getResult(0));
  for (char index : textOf(op, "along")) {
    size_t i = spec.operands[0].find(index), j = spec.results[0].find(index);
    if (i < from.size() && j < to.size() && from[i] != to[j])
      spec.operands[0][i] = kNoFactor;
  }
  spec.results.resize(op->getNumResults(), std::string(spec.results[0]));
  return spec;
}

static void keepWindowsWhole(Operation *op, FactorRule &rule) {
  rule.setKind(textOf(op, "along").str() + tapsOf(op), FactorKind::Whole);
}

/// `owner` has the taps.
static LogicalResult verifyWindows(Operation *op, const Indexed &owner) {
  StringRef along = textOf(op, "along");
  std::string taps = tapsOf(op), named = except(taps, "_");
  Indexed x = inputOf(op), y{op->getResult(0), namesOf(op).results[0]};
  if (textOf(op, "spec").contains(kNoFactor))
    return op->emitOpError("needs a letter for each index");
  std::string all = along.str() + named;
  if (along.empty() || llvm::any_of(all, [&](char index) {
        return llvm::count(all, index) > 1;
      }))
    return op->emitOpError("needs distinct indices in `along` and `taps`");
  if (among(among(along, x.indices), y.indices) != along)
    return op->emitOpError(
        "slides along an index that its input or its result lacks");
  for (StringRef name : {"size", "stride", "padding", "dilation", "spacing"})
    if (auto numbers = op->getAttrOfType<DenseI64ArrayAttr>(name);
        numbers && numbers.size() != std::ssize(along))
      return op->emitOpError()
             << "needs a " << name << " for each of \"" << along << '"';
  if (taps.size() != along.size() ||
      (owner.value && among(named, owner.indices) != named))
    return op->emitOpError()
           << "needs a tap for each of \"" << along << "\": one of \""
           << except(owner.indices, along) << "\", or _";
  if (y.indices.size() + except(named, y.indices).size() > 8 &&
      isa<MaxPoolOp>(op))
    return op->emitOpError("has more than 8 indices with its taps");

  // Kernels count positions in i32.
  double span = 1;
  for (size_t dim = x.indices.find_first_of(along.str());
       dim <= x.indices.find_last_of(along.str()); ++dim)
    span *= static_cast<double>(shapeOf(x.value)[dim]);
  for (const Window &w : windowsOf(op)) {
    int64_t width =
        w.tap == kNoFactor ? 1 : sizesOf(op, {w.tap}, owner).front();
    if (std::min({w.stride, w.spacing, width}) < 1)
      return op->emitOpError("needs a positive size, stride and spacing");
    auto times = [](int64_t a, int64_t b) {
      return std::abs(static_cast<double>(a) * static_cast<double>(b));
    };
    span = std::max({span, times(sizesOf(op, {w.index}, x).front(), w.spacing),
                     times(sizesOf(op, {w.index}, y).front(), w.stride),
                     times(width, w.dilation), times(w.padding, 1)});
  }
  if (span > 0x1p29)
    return op->emitOpError("slides over more than 2^29 positions");
  return success();
}

//===----------------------------------------------------------------------===//
// WindowsOp
//===----------------------------------------------------------------------===//

IndexSpec WindowsOp::getIndices() { return slidingIndices(*this); }

void WindowsOp::refineRule(FactorRule &rule) {
  keepWindowsWhole(*this, rule);
  if (getFill().isZero())
    rule.linear = {{0}};
}

LogicalResult WindowsOp::verify() {
  IndexSpec spec = namesOf(*this);
  const std::string &from = spec.operands[0], &to = spec.results[0];
  if (failed(verifyWindows(*this, {getResult(), to})))
    return failure();
  if (!except(from, to).empty() || !except(to, from + getTaps().str()).empty())
    return emitOpError("must give the indices of its input, and the taps");
  return success();
}

void WindowsOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    return sumOverTaps(d, *this, slideBack(d, *this, d.cotangent()));
  });
}

//===----------------------------------------------------------------------===//
// ConvolutionOp
//===----------------------------------------------------------------------===//

IndexSpec ConvolutionOp::getIndices() { return slidingIndices(*this); }

void ConvolutionOp::refineRule(FactorRule &rule) {
  keepWindowsWhole(*this, rule);
  rule.linear = {{0}, {1}};
}

LogicalResult ConvolutionOp::verify() {
  IndexSpec spec = namesOf(*this);
  const std::string &x = spec.operands[0], &w = spec.operands[1];
  if (failed(verifyWindows(*this, {getWeight(), w})))
    return failure();
  if (elementOf(getInput()) != elementOf(getWeight()) ||
      (elementOf(getInput()).isF32() && !elementOf(getResult()).isF32()))
    return emitOpError(
        "needs operands of one element type, and gives f32 for f32");
  for (char index : getSpec())
    if (llvm::isAlpha(index) &&
        (getSpec().count(index) == 1) != getTaps().contains(index))
      return emitOpError() << "has index '" << std::string(1, index)
                           << "' in the wrong tensors: a tap stands in the "
                              "weight alone, and any other in two or three";
  if (!among(getAlong(), w).empty())
    return emitOpError("slides along an index of its weight");
  if (x.size() + except(getTaps(), "_").size() > 8)
    return emitOpError("has more than 8 indices with its taps");
  return success();
}

/// The input's windows as a matrix that a GEMM can take, with the input's last
/// dimension last, so that they are copied in runs.
static Indexed unfold(Formula &f, ConvolutionOp op) {
  Indexed x = inputOf(op), w = f.operand(1), y = f.result();
  std::string kept = among(y.indices, x.indices),
              groups = among(kept, w.indices), rows = except(kept, groups),
              summed = except(w.indices, y.indices);
  std::string indices =
      llvm::is_contained(summed, x.indices.back())
          ? groups + rows + except(summed, x.indices) + among(x.indices, summed)
          : groups + summed + rows;
  return slide(f, x, windowsOf(op), indices, sizesOf(op, indices, {y, w}));
}

SmallVector<Indexed> ConvolutionOp::decompose(Formula &f) {
  Indexed y = f.einsum(unfold(f, *this), f.operand(1), f.result());
  y.value.setType(getType());
  return {y};
}

void ConvolutionOp::differentiate(Derivative &d) {
  Indexed windows = unfold(d, *this);
  d.give(1, [&] { return d.einsum(d.cotangent(), windows, d.operand(1)); });
  d.give(0, [&] {
    Indexed gradient = d.einsum(d.cotangent(), d.operand(1), windows);
    gradient.value.setType(windows.value.getType());
    return sumOverTaps(d, *this, slideBack(d, *this, gradient));
  });
}

//===----------------------------------------------------------------------===//
// MaxPoolOp
//===----------------------------------------------------------------------===//

IndexSpec MaxPoolOp::getIndices() { return slidingIndices(*this); }

void MaxPoolOp::refineRule(FactorRule &rule) { keepWindowsWhole(*this, rule); }

LogicalResult MaxPoolOp::verify() {
  IndexSpec spec = namesOf(*this);
  if (!std::ranges::is_permutation(spec.operands[0], spec.results[0]))
    return emitOpError("must give the indices of its input");
  return verifyWindows(*this, {});
}

/// 0, -1, -2, … through a window in row-major order: the largest is the first.
static Indexed precedence(Formula &f, MaxPoolOp op) {
  Indexed rank = f.integer(0);
  std::string taps = tapsOf(op);
  for (auto [tap, size] : llvm::zip(taps, op.getSize())) {
    if (!rank.indices.empty())
      rank = f.mul(rank, f.integer(size));
    rank = f.sub(rank, f.iota(tap, size));
  }
  return f.convert(rank, Float32Type::get(f.getContext()));
}

SmallVector<Indexed> MaxPoolOp::decompose(Formula &f) {
  Indexed y = f.result();
  std::string indices = y.indices + tapsOf(*this);
  // Each reduction reads its own, which then need no buffer.
  auto windows = [&] {
    return slide(f, inputOf(*this), windowsOf(*this), indices,
                 sizesOf(*this, indices, y), -kInfinity);
  };
  Indexed top = f.reduce(Reduction::Max, windows(), y.indices);
  if (!getStatistic())
    return {top};
  Indexed isTop = f.compare(Predicate::Eq, windows(), top);
  Indexed rank = precedence(f, *this);
  return {top,
          f.reduce(Reduction::Max, f.select(isTop, rank, f.number(-kInfinity)),
                   y.indices)};
}

void MaxPoolOp::differentiate(Derivative &d) {
  d.give(0, [&] {
    Indexed first = slideBack(d, *this, d.saveStatistic(shapeOf(getResult())));
    Indexed isFirst = d.compare(Predicate::Eq, first, precedence(d, *this));
    Indexed dy = slideBack(d, *this, d.cotangent());
    return sumOverTaps(d, *this, d.select(isFirst, dy, d.number(0)));
  });
}

} // namespace kerf::graph
