// All ranks of a stage run one program, so the collectives within a stage
// match, and any wait of one rank for another stage is that of all its fellows
// for their counterparts. What is left to prove is the traffic between stages.

#include "passes/Passes.h"
#include "passes/prove/Traffic.h"

#include <map>

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_PROVECOLLECTIVES
#include "passes/Passes.h.inc"

namespace {

using namespace prove;

class TrafficReader {
public:
  explicit TrafficReader(const Executable &executable)
      : executable(executable) {}

  /// Stages must come in order.
  LogicalResult read(dist::StageOp program) {
    stage = program.getIndexAttr().getInt();
    std::vector<Stop> &stops = traffic.stops.emplace_back();
    summaries.clear();
    return unroll(program, [&](Operation *op, int64_t micro) {
      auto run = dyn_cast<dist::RunOp>(op);
      FailureOr<ArrayRef<Transfer>> transfers = transfersOf(
          run ? executable.lookup<func::FuncOp>(run.getFunctionAttr()) : op);
      if (failed(transfers))
        return failure();
      if (!run)
        stops.push_back({*transfers, micro});
      else
        for (const Transfer &transfer : *transfers)
          stops.push_back({transfer, micro + run.getMicroAttr().getInt()});
      return success();
    });
  }

  /// It refers to this reader's memory.
  Traffic traffic;

private:
  /// The messages of an exchange, or the collectives across stages of a
  /// function and its callees.
  FailureOr<ArrayRef<Transfer>> transfersOf(Operation *owner) {
    if (auto known = summaries.find(owner); known != summaries.end())
      return known->second;
    SmallVector<Transfer> transfers;
    for (Operation &op : owner->getRegion(0).front())
      if (failed(collect(&op, transfers)))
        return failure();
    return summaries[owner] = ArrayRef(transfers).copy(memory);
  }

  LogicalResult collect(Operation *op, SmallVector<Transfer> &transfers) {
    if (isa<dist::SendOp, dist::ReceiveOp>(op))
      return collectMessage(op, transfers);
    if (auto collective = dyn_cast<exec::CollectiveOp>(op))
      return collectCollective(collective, transfers);
    if (auto call = dyn_cast<func::CallOp>(op)) {
      FailureOr<ArrayRef<Transfer>> inner =
          transfersOf(executable.lookup<func::FuncOp>(call.getCalleeAttr()));
      if (failed(inner))
        return failure();
      llvm::append_range(transfers, *inner);
    }
    return success();
  }

  LogicalResult collectMessage(Operation *op,
                               SmallVector<Transfer> &transfers) {
    Message message(op);
    if (!isStage(message.peer))
      return refuse(op) << "there is no stage " << message.peer;
    if (message.peer == stage)
      return refuse(op) << "a message needs another stage at its far end";
    std::vector<int64_t> ends = {stage, message.peer};
    if (!message.isSend)
      std::swap(ends[0], ends[1]);
    auto variable = executable.lookup<dist::VariableOp>(message.variable);
    transfers.push_back(
        {op, channelOf(messageChannels, ends), message.isSend ? 0U : 1U,
         StringAttr::get(op->getContext(), toString(variable.getType()))});
    return success();
  }

  LogicalResult collectCollective(exec::CollectiveOp op,
                                  SmallVector<Transfer> &transfers) {
    std::vector<int64_t> ends = op.getStages().value_or(ArrayRef<int64_t>());
    if (ends.empty())
      return success();
    // Two stages that disagree on the order of the list meet, and differ in
    // their signatures.
    llvm::sort(ends);
    for (auto [i, end] : llvm::enumerate(ends)) {
      if (!isStage(end))
        return refuse(op) << "there is no stage " << end;
      if (i > 0 && end == ends[i - 1])
        return refuse(op) << "it names stage " << end << " twice";
    }
    size_t own = llvm::find(ends, stage) - ends.begin();
    if (own == ends.size())
      return refuse(op) << "is not among those stages";
    if (ends.size() > 1 &&
        !llvm::is_contained({"all_reduce", "broadcast", "reduce"},
                            op.getKind()))
      return refuse(op) << "only an all_reduce, a broadcast or a reduce can "
                           "span stages";
    transfers.push_back({op, channelOf(collectiveChannels, ends), own,
                         StringAttr::get(op.getContext(), signatureOf(op))});
    return success();
  }

  using Channels = std::map<std::vector<int64_t>, size_t>;

  size_t channelOf(Channels &channels, const std::vector<int64_t> &ends) {
    auto [channel, isNew] = channels.try_emplace(ends, traffic.channels.size());
    if (isNew)
      traffic.channels.push_back(ends);
    return channel->second;
  }

  bool isStage(int64_t index) const {
    return index >= 0 && index < std::ssize(executable.stages());
  }

  InFlightDiagnostic refuse(Operation *op) const {
    return executable.emitError(stage, op)
           << " issues " << describe(op) << ", but ";
  }

  const Executable &executable;
  int64_t stage = 0;
  Channels messageChannels, collectiveChannels;
  DenseMap<Operation *, ArrayRef<Transfer>> summaries;
  llvm::BumpPtrAllocator memory;
};

LogicalResult proveCollectives(ModuleOp module, dist::StageProgram program) {
  Executable executable(module, program);
  if (failed(executable.verify()))
    return failure();
  TrafficReader reader(executable);
  for (dist::StageOp stage : executable.stages())
    if (failed(reader.read(stage)))
      return failure();
  return success(succeeded(proveMatching(executable, reader.traffic)) &&
                 succeeded(proveProgress(executable, reader.traffic)));
}

struct ProveCollectives : impl::ProveCollectivesBase<ProveCollectives> {
  void runOnOperation() override {
    for (dist::StageProgram program : kStagePrograms)
      if (failed(proveCollectives(getOperation(), program)))
        return signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace kerf
