// A routine as one device will run it: its ops and collectives in order, and
// the values between them. It mirrors the partitioning passes.

#ifndef KERF_PASSES_PLANNER_COST_TRACE_H
#define KERF_PASSES_PLANNER_COST_TRACE_H

#include "passes/planner/cost/Catalog.h"

namespace kerf::planner {

struct Trace {
  struct Value {
    enum class Kind : uint8_t {
      Stored,
      /// It is what its step reads, or is computed from that where it is used.
      View,
      Fused,
      Parameter,
    };
    Kind kind = Kind::Stored;
    int64_t bytes = 0;
    /// For a parameter, the op that takes it into the routine.
    int entry = -1;
    /// The caller holds it for as long as the routine runs.
    bool isArgument = false;
    /// Selective recomputation saves it, even if it repeats its step.
    bool isKept = false;
    /// Of an argument, or of an op's result.
    const Form *form = nullptr;
  };

  struct Step {
    Phase phase = Phase::Forward;
    Price price;
    llvm::SmallVector<int, 4> reads, writes;
    /// The buffers that it needs only while it runs.
    llvm::SmallVector<int64_t, 2> scratchBytes;
    /// A SUMMA's sum in f32. The kernel that next needs the result narrows it.
    int64_t sumBytes = 0;
    /// Selective recomputation saves what it writes.
    bool isCostly = false;
    /// A GEMM or a scatter of the backward pass.
    bool isProduct = false;
    /// It adds to the gradient of the parameter that this op takes in.
    int accumulatesFor = -1;
    /// The host's time to issue it.
    double hostSeconds = 0;
    /// Of a collective: what has been taken off its price, and what kernels can
    /// hide of its whole time if it `isOverlapped`.
    double discountSeconds = 0, hideableSeconds = 0;
    bool isOverlapped = false;
    /// A GEMM or attention, beside which collectives run.
    bool canHide = false;
    bool isGather = false;
    /// It may overwrite what it reads, if nothing else reads that.
    bool mayOverwrite = false;
    /// What it stands for, in a report: an op, or else a move of a reshard.
    int op = -1;
    const Route::Move *move = nullptr;
    /// It runs once for each chunk of rows.
    bool isChunked = false;
  };

  std::vector<Value> values;
  /// Phase by phase.
  std::vector<Step> steps;
  /// What the forward and the backward pass return.
  std::vector<int> results, gradients;
};

Trace traceRoutine(Catalog &catalog, const Routine &routine,
                   const Cutting &cuts);

/// Repeats forward steps in the backward pass, as `--dist-close-pullbacks`
/// does.
void replayForward(Trace &trace, Recompute recompute,
                   const Framework &framework);

/// Moves steps to the weights phase, as `--dist-split-weight-gradients` does.
void deferWeightGradients(Trace &trace);

/// Lets an all-reduce overwrite what only it reads, as `--exec-bufferize` does.
void reduceInPlace(Trace &trace);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_TRACE_H
