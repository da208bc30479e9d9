// Switches a model's dropout off, or gives each site its own random numbers.

#include "dialects/graph/Formula.h"
#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_REMOVEDROPOUT
#define GEN_PASS_DEF_KEYDROPOUT
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

struct RemoveDropout : impl::RemoveDropoutBase<RemoveDropout> {
  void runOnOperation() override {
    getOperation().walk([](AttentionOp op) { op.removeDropoutAttr(); });
    getOperation().walk([](DropoutOp op) {
      op.replaceAllUsesWith(op.getInput());
      op.erase();
    });
  }
};

void giveKey(Operation *site, ValueRange key, int64_t stream) {
  if (auto dropout = dyn_cast<DropoutOp>(site)) {
    dropout.getKeyMutable().assign(key);
    dropout.setStream(stream);
    return;
  }
  auto attention = cast<AttentionOp>(site);
  OpBuilder builder(site);
  Formula f(builder, site->getLoc());
  Shape rows = typeOf(attention.getQ()).getShape().drop_back();
  attention.getSeedsMutable().assign(f.randomBits(key, stream, rows).value);
}

/// Makes a layer with dropout take a key, and returns its number of sites.
int64_t keyLayer(func::FuncOp layer) {
  Block &body = layer.front();
  auto sites = llvm::filter_to_vector(llvm::make_pointer_range(body), drops);
  if (sites.empty())
    return 0;
  Type word = RankedTensorType::get({}, Builder(layer).getI32Type());
  for (int i = 0; i < 2; ++i)
    (void)layer.insertArgument(layer.getNumArguments(), word, nullptr,
                               layer.getLoc());
  for (auto [stream, site] : llvm::enumerate(sites))
    giveKey(site, body.getArguments().take_back(2),
            static_cast<int64_t>(stream));
  return std::ssize(sites);
}

struct KeyDropout : impl::KeyDropoutBase<KeyDropout> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    func::FuncOp main = getMain(getOperation());
    auto builder = OpBuilder::atBlockBegin(&main.front());
    DenseMap<Operation *, int64_t> counts;
    Type word = RankedTensorType::get({}, builder.getI32Type());
    DenseMap<int64_t, KeyOp> keys;
    auto keyFrom = [&](int64_t site) {
      KeyOp &key = keys[site];
      if (!key)
        key = builder.create<KeyOp>(main.getLoc(), word, word, site);
      return key.getResults();
    };
    int64_t next = 0;
    for (Operation &op : main.front()) {
      if (drops(&op))
        giveKey(&op, keyFrom(0), next++);
      auto call = dyn_cast<func::CallOp>(op);
      if (!call)
        continue;
      auto layer = symbols.lookup<func::FuncOp>(call.getCallee());
      auto [count, isNew] = counts.try_emplace(layer);
      if (isNew)
        count->second = keyLayer(layer);
      if (count->second > 0)
        call.getOperandsMutable().append(keyFrom(next));
      next += count->second;
    }
  }
};

} // namespace
} // namespace kerf
