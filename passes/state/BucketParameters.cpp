#include "dialects/exec/CommandOps.h"
#include "passes/Passes.h"
#include "passes/state/FirstWrites.h"
#include "passes/state/Turns.h"

#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_BUCKETPARAMETERS
#include "passes/Passes.h.inc"

namespace {

class StageRewriter {
public:
  StageRewriter(BucketBuilder &builder, StageBuckets &stage)
      : builder(builder), stage(stage) {
    builder.restartTokens();
    stage.stage.walk([&](dist::RunOp run) { runs.push_back(run); });
    for (Bucket &bucket : stage.buckets)
      if (bucket.gradients)
        trained[bucket.gradients.getSymNameAttr()] = &bucket;
  }

  LogicalResult run() && {
    if (runs.size() < 2)
      return stage.stage.emitOpError(
          "needs a run that begins it, and one that ends it");
    func::FuncOp begin = functionOf(runs.front()),
                 end = functionOf(runs.back());
    ArrayRef<dist::RunOp> work = ArrayRef(runs).drop_front().drop_back();
    zeroGradients(begin);
    llvm::SetVector<func::FuncOp> functions;
    for (dist::RunOp run : work)
      functions.insert(functionOf(run));
    if (stage.evaluation)
      stage.evaluation.walk([&](dist::RunOp run) {
        if (functionOf(run) != begin)
          functions.insert(functionOf(run));
      });
    takeTurns(builder, stage, functions.getArrayRef());
    if (failed(startReductions(work)))
      return failure();

    // The stage waits for other stages only when it has nothing else to do.
    builder.setInsertionPoint(end.front().getTerminator());
    for (Bucket *bucket : llvm::make_second_range(trained))
      if (!reductions.contains(bucket))
        startReduction(*bucket);
    for (Bucket *bucket : llvm::make_first_range(reductions))
      if (!isTied(*bucket))
        complete(*bucket);
    for (Bucket *bucket : llvm::make_second_range(trained))
      if (isTied(*bucket))
        complete(*bucket);

    for (Bucket *bucket : llvm::make_second_range(trained))
      update(*bucket);
    builder.wait(published);
    for (Bucket &bucket : stage.buckets)
      for (dist::UpdateOp update : bucket.updates)
        update.erase();
    return success();
  }

private:
  func::FuncOp functionOf(dist::RunOp run) {
    return builder.symbols.lookup<func::FuncOp>(run.getFunction());
  }

  static bool isTied(Bucket &bucket) {
    return bucket.updates.front().getStages().has_value();
  }

  /// The axes over which a chunk is still a partial sum once it is scattered.
  static Axes copiesOf(Bucket &bucket) {
    dist::AxesAttr partial = bucket.updates.front().getPartialAttr();
    return partial ? without(partial.getValue(), bucket.owners) : Axes();
  }

  void zeroGradients(func::FuncOp begin) {
    for (auto zero : llvm::to_vector(begin.getOps<dist::ZeroOp>()))
      if (Value buffer = zero.getBuffer(); stage.find(buffer).first) {
        zero.erase();
        if (buffer.use_empty())
          buffer.getDefiningOp()->erase();
      }
    builder.setInsertionPoint(begin.front().getTerminator());
    for (Bucket *bucket : llvm::make_second_range(trained))
      if (bucket->zero >= 2)
        builder.zero(builder.ref(bucket->gradients));
      else
        zeroUnwritten(builder, *bucket, builder.ref(bucket->gradients),
                      /*staysClean=*/true);
  }

  /// The last op of a function that adds to each bucket's gradients, in order.
  llvm::MapVector<Bucket *, Operation *> findLastWrites(func::FuncOp function) {
    llvm::MapVector<Bucket *, Operation *> writes;
    for (Operation &op : llvm::reverse(function.front()))
      for (Value operand : op.getOperands())
        if (auto ref = operand.getDefiningOp<dist::RefOp>()) {
          StringAttr name = ref.getVariableAttr().getAttr();
          auto [bucket, member] = stage.find(ref);
          if (bucket && member->gradient &&
              member->gradient.getSymNameAttr() == name)
            writes.insert({bucket, &op});
          else if (Bucket *whole = trained.lookup(name))
            writes.insert({whole, &op});
        }
    return writes;
  }

  /// The last run that adds to a bucket gets a function of its own, which
  /// starts the bucket's reduction.
  LogicalResult startReductions(ArrayRef<dist::RunOp> work) {
    DenseMap<Bucket *, Operation *> lastRuns;
    SmallVector<dist::RunOp> finishing;
    DenseSet<Operation *> seen;
    for (dist::RunOp run : llvm::reverse(work)) {
      if (!seen.insert(functionOf(run)).second)
        continue;
      bool finishes = false;
      for (auto [bucket, write] : findLastWrites(functionOf(run)))
        finishes |=
            hasReduction(*bucket) && lastRuns.insert({bucket, run}).second;
      if (finishes && run->getParentOp() != stage.stage)
        return run.emitOpError(
            "completes a gradient, so it cannot be in a loop");
      if (finishes)
        finishing.push_back(run);
    }

    for (dist::RunOp run : llvm::reverse(finishing)) {
      func::FuncOp last = functionOf(run).clone();
      last.setName((last.getName() + "_last").str());
      run.setFunction(
          builder.symbols.insert(last, ++Block::iterator(functionOf(run))));
      auto writes = findLastWrites(last);
      for (auto [bucket, write] : llvm::reverse(writes))
        if (lastRuns.lookup(bucket) == run) {
          builder.setInsertionPointAfter(write);
          startReduction(*bucket);
        }
    }
    return success();
  }

  static bool hasReduction(Bucket &bucket) {
    return bucket.zero == 1 || (!isTied(bucket) && !copiesOf(bucket).empty());
  }

  void startReduction(Bucket &bucket) {
    SmallVector<int64_t> &tokens = reductions[&bucket];
    if (bucket.zero == 1)
      tokens.push_back(
          builder.startScatter(bucket, builder.ref(bucket.gradients)));
    if (Axes copies = copiesOf(bucket); !copies.empty() && !isTied(bucket)) {
      Value chunk = builder.chunkOf(bucket, builder.ref(bucket.gradients));
      tokens.push_back(builder.start("all_reduce", chunk, chunk, copies));
    }
  }

  void complete(Bucket &bucket) {
    builder.wait(reductions[&bucket]);
    dist::UpdateOp first = bucket.updates.front();
    if (isTied(bucket)) {
      Value chunk = builder.chunkOf(bucket, builder.ref(bucket.gradients));
      builder.create<exec::CollectiveOp>(
          first.getLoc(), "all_reduce", /*max=*/false, chunk, chunk,
          builder.getAttr<dist::AxesAttr>(copiesOf(bucket)),
          first.getStagesAttr());
    }
    if (bucket.zero == 0) {
      Value gradients = builder.ref(bucket.gradients);
      builder.clearPadding(bucket, gradients);
      if (gradients.use_empty())
        gradients.getDefiningOp()->erase();
    }
    builder.create<dist::MeasureOp>(first.getLoc(),
                                    bucket.gradients.getSymName());
  }

  /// One update takes the place of the members'.
  void update(Bucket &bucket) {
    dist::UpdateOp first = bucket.updates.front();
    builder.setInsertionPoint(first->getBlock()->getTerminator());
    auto whole = builder.create<dist::UpdateOp>(
        first.getLoc(), first.getOptimizer(), bucket.weights.getSymName(),
        bucket.gradients.getSymName(),
        bucket.masters ? FlatSymbolRefAttr::get(bucket.masters.getSymNameAttr())
                       : nullptr);
    if (bucket.zero > 0)
      whole.setOwnersAttr(builder.getAttr<dist::AxesAttr>(bucket.owners));
    if (bucket.zero == 1 || bucket.zero == 2) {
      Value weights = builder.ref(bucket.weights);
      published.push_back(builder.start("all_gather",
                                        builder.chunkOf(bucket, weights),
                                        weights, bucket.owners));
    }
  }

  BucketBuilder &builder;
  StageBuckets &stage;
  SmallVector<dist::RunOp> runs;
  /// By the name of their gradients' variable.
  llvm::MapVector<StringAttr, Bucket *> trained;
  /// The tokens of each bucket's reduction, in the order in which those start.
  llvm::MapVector<Bucket *, SmallVector<int64_t>> reductions;
  SmallVector<int64_t> published;
};

struct BucketParameters : impl::BucketParametersBase<BucketParameters> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    FailureOr<std::list<StageBuckets>> stages =
        formBuckets(getOperation(), symbols);
    if (failed(stages))
      return signalPassFailure();
    findFirstWrites(*stages, symbols);
    BucketBuilder builder(symbols);
    for (StageBuckets &stage : *stages)
      if (failed(StageRewriter(builder, stage).run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace kerf
