#include "passes/state/Turns.h"
#include "passes/state/BucketLayout.h"
#include "passes/state/FirstWrites.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace kerf {
namespace {

using dist::VariableOp;

/// The weights or the gradients that one call needs whole.
struct Share {
  /// Each bucket's buffer, once it has one.
  llvm::MapVector<Bucket *, Value> buffers;
  int64_t bytes = 0;
  SmallVector<int64_t> tokens;
};

struct Turn {
  Operation *user = nullptr;
  Share weights, gradients;
};

/// Weights come as tensors, and gradients as buffers.
Value bufferBehind(Value operand) {
  auto load = operand.getDefiningOp<dist::LoadOp>();
  return load ? load.getBuffer() : operand;
}

MemRefType wholeTypeOf(const Bucket &bucket, VariableOp chunk) {
  return chunk.getType().clone({bucket.elements()});
}

std::vector<Turn> listTurns(const StageBuckets &stage, func::FuncOp function) {
  std::vector<Turn> turns;
  for (Operation &op : function.front()) {
    if (isa<dist::LoadOp>(op))
      continue;
    Turn turn{&op, {}, {}};
    for (Value operand : op.getOperands()) {
      Bucket *bucket = stage.find(bufferBehind(operand)).first;
      bool isWeight = isa<TensorType>(operand.getType());
      if (!bucket || bucket->zero < (isWeight ? 3 : 2))
        continue;
      Share &share = isWeight ? turn.weights : turn.gradients;
      if (share.buffers.insert({bucket, nullptr}).second)
        share.bytes += dist::bytesOf(wholeTypeOf(
            *bucket, isWeight ? bucket->weights : bucket->gradients));
    }
    if (turn.weights.bytes + turn.gradients.bytes > 0)
      turns.push_back(std::move(turn));
  }
  return turns;
}

class TurnWriter {
public:
  TurnWriter(BucketBuilder &builder, StageBuckets &stage,
             ArrayRef<std::vector<Turn>> functions)
      : builder(builder), stage(stage),
        gathered(declareBuffer("gathered", &Turn::weights, functions)),
        unscattered(declareBuffer("unscattered", &Turn::gradients, functions)) {
  }

  void write(MutableArrayRef<Turn> turns) {
    for (auto [i, turn] : llvm::enumerate(turns)) {
      builder.setInsertionPoint(turn.user);
      if (i == 0)
        startGathers(turn.weights, i);
      if (i + 1 < turns.size())
        startGathers(turns[i + 1].weights, i + 1);
      place(turn.gradients, unscattered, &Bucket::gradients, i);
      for (auto &[bucket, buffer] : turn.gradients.buffers)
        zeroUnwritten(builder, *bucket, buffer, /*staysClean=*/false);
      builder.wait(turn.weights.tokens);
      for (OpOperand &use : turn.user->getOpOperands())
        redirect(use, turn);

      builder.setInsertionPointAfter(turn.user);
      for (auto &[bucket, buffer] : turn.gradients.buffers)
        turn.gradients.tokens.push_back(builder.startScatter(*bucket, buffer));
      if (i > 0)
        finishScatters(turns[i - 1].gradients);
      if (i + 1 == turns.size())
        finishScatters(turn.gradients);
    }
  }

private:
  VariableOp declareBuffer(StringRef name, Share Turn::*share,
                           ArrayRef<std::vector<Turn>> functions) {
    int64_t bytes = 0;
    for (const std::vector<Turn> &turns : functions)
      bytes = std::max(bytes, turnBufferBytes(llvm::map_to_vector(
                                  turns, [&](const Turn &turn) {
                                    return (turn.*share).bytes;
                                  })));
    if (bytes == 0)
      return nullptr;
    return dist::declareVariable(
        builder.symbols, name + Twine(stage.stage.getIndex()),
        dist::Role::Private,
        RankedTensorType::get({bytes / 4}, builder.getF32Type()),
        stage.stage.getIndex());
  }

  /// Even turns take the start of the buffer, and odd ones its end.
  void place(Share &share, VariableOp all, VariableOp Bucket::*field,
             size_t turn) {
    if (share.bytes == 0)
      return;
    int64_t offset = turn % 2 ? dist::bytesOf(all.getType()) - share.bytes : 0;
    for (auto &[bucket, buffer] : share.buffers) {
      buffer = builder.view(builder.ref(all), offset,
                            wholeTypeOf(*bucket, bucket->*field));
      offset += dist::bytesOf(buffer.getType());
    }
  }

  void startGathers(Share &weights, size_t turn) {
    place(weights, gathered, &Bucket::weights, turn);
    for (auto &[bucket, buffer] : weights.buffers)
      weights.tokens.push_back(builder.start(
          "all_gather", builder.ref(bucket->weights), buffer, bucket->owners));
  }

  void finishScatters(Share &gradients) {
    builder.wait(gradients.tokens);
    for (auto &[bucket, buffer] : gradients.buffers) {
      Value chunk = builder.chunkOf(*bucket, buffer);
      builder.add(chunk, builder.ref(bucket->gradients));
    }
  }

  void redirect(OpOperand &use, Turn &turn) {
    Value before = use.get(), buffer = bufferBehind(before);
    auto [bucket, member] = stage.find(buffer);
    bool isWeight = before != buffer;
    Value whole =
        (isWeight ? turn.weights : turn.gradients).buffers.lookup(bucket);
    if (!whole)
      return;
    auto type = cast<MemRefType>(buffer.getType());
    Value after = builder.view(
        whole, member->start * type.getElementTypeBitWidth() / 8, type);
    use.set(isWeight ? builder.create<dist::LoadOp>(before.getLoc(),
                                                    before.getType(), after)
                     : after);
    if (isWeight && before.use_empty())
      before.getDefiningOp()->erase();
    if (buffer.use_empty())
      buffer.getDefiningOp()->erase();
  }

  BucketBuilder &builder;
  StageBuckets &stage;
  VariableOp gathered, unscattered;
};

} // namespace

void takeTurns(BucketBuilder &builder, StageBuckets &stage,
               ArrayRef<func::FuncOp> functions) {
  auto all = llvm::map_to_vector(functions, [&](func::FuncOp function) {
    return listTurns(stage, function);
  });
  TurnWriter writer(builder, stage, all);
  for (std::vector<Turn> &turns : all)
    writer.write(turns);
}

} // namespace kerf
