// Follows each stage's step with the addresses that the arena plan gives it.
// What a run or an exchange does depends only on what is in flight before it,
// and seldom on its micro-batch, so each is checked once for each such case.

#include "passes/Passes.h"
#include "passes/prove/Footprint.h"
#include "passes/prove/Lanes.h"

#include "llvm/ADT/TypeSwitch.h"

#include <set>

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_PROVENORACES
#include "passes/Passes.h.inc"

namespace {

using namespace prove;

using Accesses = std::vector<Access>;

class StageProver {
public:
  StageProver(const Executable &executable, dist::StageOp program)
      : executable(executable), program(program),
        stage(program.getIndexAttr().getInt()) {}

  LogicalResult run() {
    if (failed(plannedBytes(program, exec::kBytesAttr)) ||
        failed(unroll(program, [&](Operation *op, int64_t micro) {
          return perform(op, micro);
        })))
      return failure();
    if (flights->empty())
      return success();
    const Flight &flight = flights->front();
    return executable.emitError(stage, flight.op)
           << " ends its step with no exec.wait for token " << flight.token
           << ", of " << describe(flight.op);
  }

private:
  LogicalResult perform(Operation *op, int64_t micro) {
    auto run = dyn_cast<dist::RunOp>(op);
    dist::ExchangeOp exchange =
        run ? exchangeBeside(run) : cast<dist::ExchangeOp>(op);
    int64_t ahead = run ? run.getMicroAttr().getInt() : 0;
    const Accesses *&accesses = knownAccesses[op];
    if (!accesses) {
      std::optional<Accesses> found = accessesOf(exchange, ahead);
      if (!found)
        return failure();
      accesses = &*distinctAccesses.insert(std::move(*found)).first;
    }
    if (run)
      op = executable.lookup<func::FuncOp>(run.getFunctionAttr());
    micro += ahead;
    Summary &summary = summaries[{op, flights, accesses}];
    if (const Flights *known =
            summary.after.lookup(llvm::mod(micro, summary.period))) {
      flights = known;
      return success();
    }

    Lanes lanes(executable, stage, micro, *flights);
    if (run && exchange)
      lanes.runBeside(exchange, *accesses);
    if (failed(run ? follow(lanes, cast<func::FuncOp>(op), program, 0, {})
                   : lanes.exchange(exchange, *accesses)))
      return failure();
    flights = &*distinctFlights.insert(lanes.leave()).first;
    // The same spans are compared for any micro-batch, so this never changes.
    summary.period = lanes.period();
    summary.after[llvm::mod(micro, summary.period)] = flights;
    return success();
  }

  static dist::ExchangeOp exchangeBeside(dist::RunOp run) {
    auto exchange = dyn_cast_if_present<dist::ExchangeOp>(run->getPrevNode());
    return exchange && exchange.getBeside() ? exchange : nullptr;
  }

  /// Of each message, if there is an exchange, as seen from so many
  /// micro-batches `ahead` of it.
  std::optional<Accesses> accessesOf(dist::ExchangeOp exchange, int64_t ahead) {
    Accesses accesses;
    if (!exchange)
      return accesses;
    for (Operation &op : *exchange.getBody()) {
      Message message(&op);
      Buffer buffer;
      if (failed(locate(&op, message.variable, buffer)))
        return std::nullopt;
      Span::Slots &slots = buffer.span.slots;
      slots.shift = llvm::mod(message.micro - ahead, slots.count);
      accesses.push_back({std::move(buffer), !message.isSend});
    }
    return accesses;
  }

  /// `caller` is the call or the stage that places the function's frame.
  LogicalResult follow(Lanes &lanes, func::FuncOp function, Operation *caller,
                       int64_t callerFrame, ArrayRef<Buffer> arguments) {
    FailureOr<int64_t> offset = plannedBytes(caller, exec::kOffsetAttr);
    if (failed(offset))
      return failure();
    Frame frame;
    frame.offset = callerFrame + *offset;
    for (auto [value, buffer] :
         llvm::zip_equal(function.getArguments(), arguments))
      frame.buffers[value] = buffer;
    for (Operation &op : function.front().without_terminator())
      if (failed(follow(lanes, &op, frame)))
        return failure();
    return success();
  }

  struct Frame {
    int64_t offset = 0;
    DenseMap<Value, Buffer> buffers;
  };

  LogicalResult follow(Lanes &lanes, Operation *command, Frame &frame) {
    auto operands = llvm::map_to_vector(command->getOperands(), [&](Value v) {
      return frame.buffers.lookup(v);
    });
    return llvm::TypeSwitch<Operation *, LogicalResult>(command)
        .Case([&](dist::RefOp op) {
          return locate(op, op.getVariableAttr(), frame.buffers[op]);
        })
        .Case([&](exec::AllocOp op) {
          FailureOr<int64_t> offset = plannedBytes(op, exec::kOffsetAttr);
          if (failed(offset))
            return failure();
          frame.buffers[op] = {
              op, {frame.offset + *offset, dist::bytesOf(op.getType())}};
          return success();
        })
        .Case([&](exec::ViewOp op) {
          auto chunk = cast_or_null<dist::AxesAttr>(op.getChunkAttr());
          frame.buffers[op] = {
              operands[0].owner,
              operands[0].span.view(op.getOffsetAttr().getInt(),
                                    dist::bytesOf(op.getType()),
                                    chunk ? &chunk.getValue() : nullptr)};
          return success();
        })
        .Case([&](func::CallOp op) -> LogicalResult {
          if (op.getNumResults() != 0)
            return executable.emitError(stage, op)
                   << " runs " << describe(op)
                   << ", which has results; run --exec-bufferize first";
          return follow(lanes,
                        executable.lookup<func::FuncOp>(op.getCalleeAttr()), op,
                        frame.offset, operands);
        })
        .Case([&](exec::CollectiveOp op) {
          // Its counts are read before it starts.
          for (size_t i = 2; i < operands.size(); ++i)
            if (failed(lanes.compute(op, {operands[i], false})))
              return failure();
          return lanes.start(op, operands[0], operands[1]);
        })
        .Case([&](exec::WaitOp op) { return lanes.wait(op); })
        .Default([&](Operation *op) {
          for (const Touch &touch : footprintOf(executable, op)) {
            const auto &[owner, span] = operands[touch.operand];
            if (failed(lanes.compute(
                    op, {{owner, span.view(touch.start, touch.bytes)},
                         touch.writes})))
              return failure();
          }
          return success();
        });
  }

  /// Finds a variable's slot for the current micro-batch.
  LogicalResult locate(Operation *user, FlatSymbolRefAttr name,
                       Buffer &buffer) const {
    auto variable = executable.lookup<dist::VariableOp>(name);
    if (IntegerAttr home = variable.getStageAttr();
        home && home.getInt() != stage)
      return executable.emitError(stage, user)
             << " uses " << name << ", which lies in the arena of stage "
             << home.getInt();
    FailureOr<int64_t> offset = plannedBytes(variable, exec::kOffsetAttr);
    if (failed(offset))
      return failure();
    buffer = {variable, {*offset, dist::bytesOf(variable.getType())}};
    if (variable.getSlots() == 1)
      return success();
    FailureOr<int64_t> slotBytes = plannedBytes(variable, exec::kBytesAttr);
    if (failed(slotBytes))
      return failure();
    buffer.span.slots = {static_cast<int64_t>(variable.getSlots()), *slotBytes};
    return success();
  }

  static FailureOr<int64_t> plannedBytes(Operation *op, StringRef name) {
    auto bytes = op->getAttrOfType<IntegerAttr>(name);
    if (bytes && bytes.getInt() >= 0)
      return bytes.getInt();
    return emitError(op->getLoc())
           << describe(op) << " needs an " << name
           << " of 0 or more; run --exec-plan-arena first";
  }

  /// What is in flight afterwards, by the micro-batch's remainder.
  struct Summary {
    int64_t period = 1;
    llvm::SmallDenseMap<int64_t, const Flights *, 2> after;
  };

  const Executable &executable;
  dist::StageOp program;
  int64_t stage;
  std::set<Flights> distinctFlights = {Flights()};
  const Flights *flights = &*distinctFlights.begin();
  /// Of an exchange, or of the one that a run has beside it.
  std::set<Accesses> distinctAccesses;
  DenseMap<Operation *, const Accesses *> knownAccesses;
  /// By the function or the exchange, and what is in flight before it.
  DenseMap<std::tuple<Operation *, const Flights *, const Accesses *>, Summary>
      summaries;
};

struct ProveNoRaces : impl::ProveNoRacesBase<ProveNoRaces> {
  void runOnOperation() override {
    for (dist::StageProgram program : kStagePrograms) {
      Executable executable(getOperation(), program);
      if (failed(executable.verify()))
        return signalPassFailure();
      for (dist::StageOp stage : executable.stages())
        if (failed(StageProver(executable, stage).run()))
          return signalPassFailure();
    }
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace kerf
