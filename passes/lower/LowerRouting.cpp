#include "dialects/exec/CommandOps.h"
#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/Formula.h"
#include "passes/Passes.h"
#include "passes/lower/UsedRows.h"

#include <cmath>

using namespace mlir;

namespace kerf {
#define GEN_PASS_DEF_LOWERROUTING
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// The choices are counted in f32.
constexpr int64_t kMostChoices = int64_t{1} << 24;

/// A stable counting sort, made of sums so that all of it runs in parallel. The
/// choices are cut into about √n runs: m is the run, and c a choice in it.
void expandRoute(RouteOp op) {
  OpBuilder builder(op);
  Formula f(builder, op.getLoc());
  Type i32 = builder.getI32Type();
  auto reshape = [&](Value tensor, const Shape &shape) -> Value {
    return f.create<ReshapeOp>(typeOf(tensor).clone(shape), tensor);
  };
  auto where = [&](const Indexed &condition, const Indexed &x) {
    return f.select(condition, x, f.number(0));
  };
  // The sum of `x` over the positions before each one along `index`.
  auto sumBefore = [&](const Indexed &x, char index) {
    size_t dim = x.indices.find(index);
    Indexed earlier = x;
    earlier.indices[dim] = 'z';
    int64_t size = shapeOf(x.value)[dim];
    return f.sum(
        where(f.compare(Predicate::Lt, f.iota('z', size), f.iota(index, size)),
              earlier),
        x.indices);
  };

  int64_t total = op.getChoices().getType().getNumElements();
  auto length = static_cast<int64_t>(std::sqrt(static_cast<double>(total)));
  int64_t runs = ceilDiv(total, length);
  int64_t banks = shapeOf(op.getCounts())[kBankDim],
          perBank = shapeOf(op.getCounts()).back(), experts = banks * perBank;

  // Counting from 1, the zeros that fill the last run name no expert.
  Indexed flat =
      f.add(indexed(reshape(op.getChoices(), {total})), f.integer(1));
  Value padded =
      reshape(f.slice(flat, 0, 0, runs * length).value, {runs, length});
  auto choiceAt = [&](const char *indices) {
    return f.sub({padded, indices}, f.integer(1));
  };
  auto isExpert = [&] {
    return f.compare(Predicate::Eq, choiceAt("mc"), f.iota('x', experts));
  };
  Indexed inRun = f.sum(where(isExpert(), f.number(1)), "mx");
  Indexed counts{reshape(f.sum(inRun, "x").value, {banks, perBank}), "px"};
  Indexed starts{reshape(sumBefore(counts, 'x').value, {experts}), "x"};
  // One more than the row of each run's first choice of each expert.
  Indexed firsts = f.add(f.add(sumBefore(inRun, 'm'), starts), f.number(1));
  Indexed first = f.sum(where(isExpert(), firsts), "mc");
  Indexed equals = where(
      f.compare(Predicate::Eq, choiceAt("mc"), choiceAt("mz")), f.number(1));
  Indexed before = f.sum(
      where(f.compare(Predicate::Lt, f.iota('z', length), f.iota('c', length)),
            equals),
      "mc");

  Indexed row = f.convert(f.sub(f.add(first, before), f.number(1)), i32);
  Indexed bank = f.map<QuotientOp>({choiceAt("mc"), f.integer(perBank)});
  Indexed places =
      f.select(f.compare(Predicate::Gt, first, f.number(0)),
               f.add(f.mul(row, f.integer(banks)), bank), f.integer(-1));
  places =
      f.slice(indexed(reshape(places.value, {runs * length})), 0, 0, total);
  op.getPlaces().replaceAllUsesWith(
      reshape(places.value, shapeOf(op.getPlaces())));
  op.getCounts().replaceAllUsesWith(
      reshape(f.convert(counts, i32).value, shapeOf(op.getCounts())));
  op.erase();
}

/// Writes the kernel of a dispatch or a combine. It runs over tokens and width,
/// so it touches only the rows that are used.
class MoveWriter {
public:
  MoveWriter(Operation *op, Value tokens, Value sorted)
      : op(op), builder(op->getContext()), location(op->getLoc()),
        form(tokens, op->getOperand(1), sorted),
        choices(shapeOf(op->getOperand(1)).back()),
        width(form.hasWidth ? shapeOf(sorted).back() : 1),
        banks(shapeOf(sorted)[kBankDim]),
        slots(typeOf(sorted).getNumElements() / banks / width) {}

  void replace(SymbolTable &symbols) && {
    int64_t tokens = typeOf(op->getOperand(1)).getNumElements() / choices;
    auto kernel = builder.create<exec::KernelOp>(
        location, builder.getStringAttr(op->getName().stripDialect()),
        builder.getDenseI64ArrayAttr({tokens, width}), nullptr, nullptr);
    body = builder.createBlock(&kernel.getRegion());
    for (Value tensor : {op->getOperand(0), op->getOperand(1),
                         static_cast<Value>(op->getResult(0))})
      body->addArgument(dist::bufferTypeOf(tensor.getType()), location);
    if (isa<DispatchOp>(op))
      writeDispatch();
    else
      writeCombine();
    op->replaceAllUsesWith(OpBuilder(op).create<exec::ApplyOp>(
        location, op->getResultTypes(),
        FlatSymbolRefAttr::get(symbols.insert(kernel)), op->getOperands()));
    op->erase();
  }

private:
  struct Access {
    Shape strides;
    int64_t offset = 0;
    Value row = nullptr, mask = nullptr;
  };

  Access tokenAt(int64_t choice) const {
    return form.hasChoices ? Access{{choices * width, 1}, choice * width}
                           : Access{{width, 1}};
  }

  /// A row past the last slot is left out. The GEMM that misses it ends the
  /// run.
  Access rowOf(int64_t choice) {
    Scalar place = load(1, {{choices, 0}, choice});
    auto number = [&](int64_t n) { return place.like(static_cast<double>(n)); };
    Scalar slot = place / number(banks), bank = place - slot * number(banks);
    return {{0, 1},
            0,
            (bank * number(slots) + slot).get(),
            (compare(Predicate::Ge, place, number(0)) &
             compare(Predicate::Lt, slot, number(slots)))
                .get()};
  }

  void writeDispatch() {
    for (int64_t choice = 0; choice < choices; ++choice) {
      Scalar value = load(0, tokenAt(choice));
      store(value, rowOf(choice));
    }
  }

  void writeCombine() {
    Scalar sum;
    for (int64_t choice = 0; choice < choices; ++choice) {
      Scalar value = load(0, rowOf(choice));
      sum = choice == 0 || form.hasChoices ? value : sum + value;
      if (form.hasChoices || choice + 1 == choices)
        store(sum, tokenAt(choice));
    }
  }

  IntegerAttr rowStrideOf(const Access &at) {
    return at.row ? builder.getI64IntegerAttr(width) : nullptr;
  }

  Scalar load(unsigned argument, const Access &at) {
    Value buffer = body->getArgument(argument);
    return {builder, builder.create<exec::LoadOp>(
                         location, exec::getScalarType(buffer.getType()),
                         buffer, builder.getDenseI64ArrayAttr(at.strides),
                         builder.getI64IntegerAttr(at.offset), at.row,
                         rowStrideOf(at), at.mask)};
  }

  void store(Scalar value, const Access &at) {
    builder.create<exec::StoreOp>(location, value.get(), body->getArgument(2),
                                  builder.getDenseI64ArrayAttr(at.strides),
                                  builder.getI64IntegerAttr(at.offset), at.row,
                                  rowStrideOf(at), at.mask);
  }

  Operation *op;
  OpBuilder builder;
  Location location;
  TokenForm form;
  int64_t choices, width, banks, slots;
  Block *body = nullptr;
};

LogicalResult check(RouteOp op) {
  if (shapeOf(op.getCounts())[kSourceDim] != 1)
    return op.emitOpError("needs a device for each of its sources");
  int64_t choices = op.getChoices().getType().getNumElements();
  if (choices >= kMostChoices ||
      !llvm::isInt<32>(choices * shapeOf(op.getCounts())[kBankDim]))
    return op.emitError() << "a device cannot route " << choices
                          << " choices at once; use a smaller micro";
  return success();
}

struct LowerRouting : impl::LowerRoutingBase<LowerRouting> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      for (Block &body : function)
        skipUnusedRows(body);
    SymbolTable symbols(getOperation());
    SmallVector<Operation *> ops;
    getOperation().walk([&](Operation *op) {
      if (isa<RouteOp, DispatchOp, CombineOp>(op))
        ops.push_back(op);
    });
    for (Operation *op : ops) {
      if (auto dispatch = dyn_cast<DispatchOp>(op))
        MoveWriter(op, dispatch.getTokens(), dispatch).replace(symbols);
      else if (auto combine = dyn_cast<CombineOp>(op))
        MoveWriter(op, combine, combine.getSorted()).replace(symbols);
      else if (failed(check(cast<RouteOp>(op))))
        return signalPassFailure();
      else
        expandRoute(cast<RouteOp>(op));
    }
  }
};

} // namespace
} // namespace kerf
