#include "dialects/graph/Formula.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace kerf::graph {

//===----------------------------------------------------------------------===//
// RandomBitsOp
//===----------------------------------------------------------------------===//

IndexSpec RandomBitsOp::getIndices() { return getMapIndices(*this, getSpec()); }

void RandomBitsOp::refineRule(FactorRule &) {}

LogicalResult RandomBitsOp::verify() {
  if (getInputs().size() != 2 + getSizes().size())
    return emitOpError(
        "needs the two words of a key, and a position for each of its sizes");
  if (llvm::any_of(getSizes(), [](int64_t size) { return size < 1; }) ||
      !hasSupportedShape(getType().clone(getSizes())))
    return emitOpError("has impossible sizes");
  return success();
}

/// A constant of the type of `like`, modulo 2³².
static Scalar word(Scalar like, uint64_t bits) {
  return like.like(static_cast<int32_t>(bits));
}

static Scalar operator^(Scalar a, Scalar b) {
  return a.build<arith::XOrIOp>(a.get(), b.get());
}

static Scalar rotateLeft(Scalar x, uint64_t bits) {
  Scalar high = x.build<arith::ShLIOp>(x.get(), word(x, bits).get());
  Scalar low = x.build<arith::ShRUIOp>(x.get(), word(x, 32 - bits).get());
  return x.build<arith::OrIOp>(high.get(), low.get());
}

/// Salmon et al.'s Threefry, which needs no wide product.
static Scalar threefry(Scalar key0, Scalar key1, Scalar x0, Scalar x1) {
  constexpr size_t kRounds = 13;
  constexpr std::array<uint64_t, 8> kRotations = {13, 15, 26, 6,
                                                  17, 29, 16, 24};
  constexpr uint64_t kParity = 0x1BD11BDA;
  std::array keys = {key0, key1, key0 ^ key1 ^ word(key0, kParity)};
  for (size_t round = 0; round < kRounds; ++round) {
    if (round % 4 == 0) {
      x0 = x0 + keys[round / 4 % 3];
      x1 = x1 + (keys[(round / 4 + 1) % 3] + word(x1, round / 4));
    }
    x0 = x0 + x1;
    x1 = rotateLeft(x1, kRotations[round % 8]) ^ x0;
  }
  return x0;
}

Scalar RandomBitsOp::computeElement(ArrayRef<Scalar> in) {
  // The last dimensions fill the counter's first word, and any that are left
  // its second.
  std::array counter = {word(in[0], 0), word(in[0], 0)};
  size_t filling = 0;
  uint64_t stride = 1;
  for (size_t dim = getSizes().size(); dim-- > 0;) {
    auto size = static_cast<uint64_t>(getSizes()[dim]);
    if (filling == 0 && stride * size > uint64_t{1} << 32) {
      filling = 1;
      stride = 1;
    }
    counter[filling] = counter[filling] + in[2 + dim] * word(in[0], stride);
    stride *= size;
  }
  return threefry(in[0], in[1] + word(in[1], getStream()), counter[0],
                  counter[1]);
}

Indexed Formula::randomBits(ValueRange key, int64_t stream,
                            const Shape &shape) {
  SmallVector<Indexed> operands = {{key[0], ""}, {key[1], ""}};
  std::string indices = defaultIndices(std::ssize(shape));
  for (auto [index, size] : llvm::zip(indices, shape))
    operands.push_back(iota(index, size));
  return map<RandomBitsOp>(
      operands,
      {builder.getNamedAttr("sizes", builder.getDenseI64ArrayAttr(shape)),
       builder.getNamedAttr("stream", builder.getI64IntegerAttr(stream))});
}

//===----------------------------------------------------------------------===//
// DropoutOp
//===----------------------------------------------------------------------===//

bool drops(Operation *op) {
  FloatAttr rate;
  if (auto dropout = dyn_cast<DropoutOp>(op))
    rate = dropout.getRateAttr();
  if (auto attention = dyn_cast<AttentionOp>(op))
    rate = attention.getDropoutAttr();
  return rate && rate.getValueAsDouble() > 0;
}

IndexSpec DropoutOp::getIndices() {
  std::string all = defaultIndices(getType().getRank());
  IndexSpec spec{{all}, {all}};
  spec.operands.resize(getNumOperands());
  return spec;
}

void DropoutOp::refineRule(FactorRule &rule) { rule.linear = {{0}}; }

LogicalResult DropoutOp::verify() {
  if (double rate = getRate().convertToDouble(); !(rate >= 0 && rate <= 1))
    return emitOpError("needs a rate from 0 to 1");
  if (getKey().size() != (getStream() ? 2 : 0))
    return emitOpError("needs the two words of a key and a stream, or neither");
  return success();
}

static Indexed drop(Formula &f, DropoutOp op, const Indexed &x) {
  double rate = op.getRate().convertToDouble();
  if (op.getKey().empty())
    return x;
  // Read as a signed number, the bits are below this with that probability.
  auto bound = static_cast<int64_t>(std::min(rate * 0x1p32, 0x1p32 - 1)) +
               std::numeric_limits<int32_t>::min();
  Indexed bits =
      f.randomBits(op.getKey(), op.getStreamAttr().getInt(), shapeOf(x.value));
  Indexed isKept = f.compare(Predicate::Ge, bits, f.integer(bound));
  Indexed scaled = f.mul(x, f.number(rate < 1 ? 1 / (1 - rate) : 0));
  return f.select(isKept, scaled, f.number(0));
}

SmallVector<Indexed> DropoutOp::decompose(Formula &f) {
  return {drop(f, *this, f.operand(0))};
}

void DropoutOp::differentiate(Derivative &d) {
  d.give(0, [&] { return drop(d, *this, d.cotangent()); });
}

} // namespace kerf::graph
