#include "test/compiler/codegen/Interpreter.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/TypeSwitch.h"

#include <cmath>

using namespace mlir;

namespace kerf::test {
namespace {

double maximum(double x, double y) { return std::isnan(x) || x > y ? x : y; }

double getNumber(Attribute constant) {
  if (auto real = dyn_cast<FloatAttr>(constant))
    return real.getValueAsDouble();
  if (auto flag = dyn_cast<BoolAttr>(constant))
    return flag.getValue();
  return static_cast<double>(cast<IntegerAttr>(constant).getInt());
}

/// Integers and booleans are held as doubles too.
double evaluate(Operation *op, double x, double y, double z) {
  using namespace arith;
  auto i = [](double value) { return static_cast<int32_t>(value); };
  return TypeSwitch<Operation *, double>(op)
      .Case([](ConstantOp constant) { return getNumber(constant.getValue()); })
      .Case<AddFOp, AddIOp>([&](auto) { return x + y; })
      .Case<SubFOp, SubIOp>([&](auto) { return x - y; })
      .Case<MulFOp, MulIOp>([&](auto) { return x * y; })
      .Case([&](DivFOp) { return x / y; })
      .Case([&](NegFOp) { return -x; })
      .Case<MaximumFOp, MaxSIOp>([&](auto) { return maximum(x, y); })
      .Case<MinimumFOp, MinSIOp>([&](auto) { return -maximum(-x, -y); })
      .Case([&](SelectOp) { return x != 0 ? y : z; })
      .Case([&](DivSIOp) { return i(x) / i(y); })
      .Case([&](RemSIOp) { return i(x) % i(y); })
      .Case([&](AndIOp) { return i(x) & i(y); })
      .Case([&](OrIOp) { return i(x) | i(y); })
      .Case([&](XOrIOp) { return i(x) ^ i(y); })
      .Case([&](ShLIOp) { return i(x) << i(y); })
      .Case([&](ShRUIOp) { return static_cast<uint32_t>(i(x)) >> i(y); })
      .Case<ExtUIOp, SIToFPOp>([&](auto) { return x; })
      .Case([&](UIToFPOp) { return static_cast<uint32_t>(i(x)); })
      .Case([&](FPToSIOp) { return std::trunc(x); })
      .Case([&](CmpFOp compare) {
        return applyCmpPredicate(compare.getPredicate(), APFloat(x),
                                 APFloat(y));
      })
      .Case([&](CmpIOp compare) {
        return applyCmpPredicate(compare.getPredicate(), APInt(32, i(x), true),
                                 APInt(32, i(y), true));
      })
      .Case([&](math::ExpOp) { return std::exp(x); })
      .Case([&](math::LogOp) { return std::log(x); })
      .Case([&](math::TanhOp) { return std::tanh(x); })
      .Case([&](math::ErfOp) { return std::erf(x); })
      .Case([&](math::SqrtOp) { return std::sqrt(x); })
      .Case([&](math::RsqrtOp) { return 1 / std::sqrt(x); })
      .Case([&](math::SinOp) { return std::sin(x); })
      .Case([&](math::CosOp) { return std::cos(x); })
      .Case([&](math::AbsFOp) { return std::abs(x); });
}

class Interpreter {
public:
  Interpreter(exec::KernelOp kernel, MutableArrayRef<Buffer> buffers)
      : kernel(kernel), buffers(buffers), indices(kernel.getLoops().size()) {}

  void run() {
    SmallVector<int64_t> parallel;
    for (int64_t loop = 0; loop < std::ssize(indices); ++loop)
      if (!llvm::is_contained(kernel.getReduce(), loop))
        parallel.push_back(loop);

    forEachPoint(parallel, [&] {
      for (auto reduce : kernel.getOps<exec::ReduceOp>())
        runReduction(reduce);
      forEachPoint(kernel.getReduce(), [&] {
        evaluateUpTo(nullptr);
        for (auto store : kernel.getOps<exec::StoreOp>())
          if (std::optional<int64_t> position = locate(store))
            pending.push_back(
                {&getBuffer(store), *position, values[store.getValue()]});
        if (kernel.getSerial())
          commit();
      });
    });
    commit();
  }

private:
  void forEachPoint(ArrayRef<int64_t> loops, function_ref<void()> body) {
    if (loops.empty())
      return body();
    int64_t &index = indices[loops.front()];
    for (index = 0; index < kernel.getLoops()[loops.front()]; ++index)
      forEachPoint(loops.drop_front(), body);
  }

  void runReduction(exec::ReduceOp reduce) {
    bool isSum = reduce.getCombiner() == exec::Combiner::Sum;
    double total = isSum ? 0 : -INFINITY;
    forEachPoint(kernel.getReduce(), [&] {
      evaluateUpTo(reduce);
      double term = values[reduce.getValue()];
      total = isSum ? total + term : maximum(total, term);
    });
    values[reduce] = total;
  }

  void evaluateUpTo(Operation *end) {
    for (Operation &op : *kernel.getBody()) {
      if (&op == end)
        return;
      if (isa<exec::StoreOp, exec::ReduceOp>(op))
        continue;
      double result = 0;
      if (auto index = dyn_cast<exec::IndexOp>(op)) {
        result = static_cast<double>(indices[index.getLoop()]);
      } else if (auto load = dyn_cast<exec::LoadOp>(op)) {
        if (std::optional<int64_t> position = locate(load))
          result = getBuffer(load).get(*position);
      } else {
        std::array<double, 3> operands = {};
        for (auto [operand, value] : llvm::zip(operands, op.getOperands()))
          operand = values[value];
        result = evaluate(&op, operands[0], operands[1], operands[2]);
      }
      values[op.getResult(0)] = result;
    }
  }

  template <typename Access>
  std::optional<int64_t> locate(Access access) {
    if (access.getMask() && values[access.getMask()] == 0)
      return std::nullopt;
    auto position = static_cast<int64_t>(access.getOffset());
    for (auto [index, stride] : llvm::zip_equal(indices, access.getStrides()))
      position += index * stride;
    if (access.getRow())
      position += static_cast<int64_t>(values[access.getRow()]) *
                  access.getRowStrideAttr().getInt();
    return position;
  }

  template <typename Access>
  Buffer &getBuffer(Access access) {
    return buffers[cast<BlockArgument>(access.getBuffer()).getArgNumber()];
  }

  void commit() {
    for (const Write &write : pending)
      write.buffer->set(write.position, write.value);
    pending.clear();
  }

  struct Write {
    Buffer *buffer;
    int64_t position;
    double value;
  };

  exec::KernelOp kernel;
  MutableArrayRef<Buffer> buffers;
  SmallVector<int64_t> indices;
  DenseMap<Value, double> values;
  std::vector<Write> pending;
};

} // namespace

void interpret(exec::KernelOp kernel, MutableArrayRef<Buffer> buffers) {
  Interpreter(kernel, buffers).run();
}

} // namespace kerf::test
