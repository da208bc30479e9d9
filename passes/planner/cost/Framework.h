// Whose runtime a step is predicted for: what it fuses, saves, overlaps and
// holds in reserve, and which layouts it can run. Frameworks.json has the data.

#ifndef KERF_PASSES_PLANNER_COST_FRAMEWORK_H
#define KERF_PASSES_PLANNER_COST_FRAMEWORK_H

#include "passes/planner/Layout.h"

namespace kerf::planner {

/// What a library's kernels put through memory that one fused kernel would not,
/// in bytes for each element: of attention's scores, or of the loss's operand.
struct Spill {
  /// Read and written.
  double forwardBytes = 0, backwardBytes = 0;
  /// Kept for the backward pass, and needed only while a pass runs.
  double savedBytes = 0, scratchBytes = 0;

  bool operator==(const Spill &) const = default;
};

/// The defaults describe Kerf's own executables.
struct Framework {
  /// With the settings that change it, as in `megatron,overlap=off`.
  std::string name = "kerf";

  struct Kernels {
    enum class Fusion : uint8_t {
      /// As `--exec-fuse` does.
      Compiler,
      /// A kernel for each op of the model, with its scale and bias.
      Ops,
      /// The same, and one for each chain of elementwise ops.
      Chains,
    };
    enum class Attention : uint8_t {
      /// The fused kernel that is tuned for the device.
      Tuned,
      /// FlashAttention 2, which uses only an A100's instructions.
      Portable,
      /// GEMMs and a softmax, with the scores in memory.
      Plain,
    };
    Fusion fusion = Fusion::Compiler;
    Attention attention = Attention::Tuned;
    /// Its fused attention's rate as a share of that kernel's.
    double attentionShare = 1;
    /// The GEMMs that multiply one value by several parameters are one GEMM.
    bool mergesGemms = false;
    /// The gradients into which a GEMM adds straight away.
    enum class Accumulation : uint8_t { None, F32, All };
    Accumulation fusedAccumulation = Accumulation::All;
    /// Parameters are padded to sizes that suit the GEMMs.
    bool padsParameters = false;
    /// The traffic of its memory-bound kernels over the least possible.
    double streamPasses = 1;
    /// The same for the optimizer's step.
    double updatePasses = 1;
    /// The gradient's norm has a pass of its own, which all stages finish
    /// before they update whole buckets. Otherwise `updatePasses` includes it.
    bool measuresNorm = true;
    /// `scores` applies only to plain attention.
    Spill scores, loss;
    /// The host's time to issue a kernel, and a collective.
    double hostSeconds = 0, collectiveHostSeconds = 0;

    bool operator==(const Kernels &) const = default;
  } kernels;

  struct Saving {
    /// Selective recomputation repeats attention alone, not the cheap ops.
    bool repeatsAttention = false;
    /// Full recomputation runs to the layer's end, needed or not.
    bool repeatsAll = false;
    /// The backward pass repeats all-gathers even with no recomputation.
    bool regathers = false;
    /// Of an element of a gradient: as it is held, and as it is reduced.
    int64_t gradientBytes = 4, reducedBytes = 4;
    /// For each element of a parameter, the buffers that replicas reduce in.
    int64_t bucketBytes = 0;
    /// ZeRO 3 casts the master weights to gather them, and keeps no other copy.
    bool gathersMasters = false;
    /// Buffers are allocated as the step runs, and have no fixed places.
    bool allocatesLate = false;
    /// What its allocator holds unused, as a share of the activations.
    double cachedShare = 0;

    bool operator==(const Saving &) const = default;
  } saving;

  /// The communication that runs beside kernels.
  struct Overlap {
    /// Reducing gradients, and ZeRO's gathers of the next block's weights.
    bool buckets = true;
    /// Handing round the updated weights, beside the next step's forward pass.
    bool weights = false;
    /// The backward pass's reductions of activations, and repeated gathers.
    bool backward = false;
    /// Every collective of activations, and the messages between stages.
    bool activations = false;
    /// The messages between stages, as a `Timetable` overlaps them.
    bool messages = true;
    /// The tensor axis's collectives, as the layout's `overlap` says.
    bool products = true;

    bool operator==(const Overlap &) const = default;
  } overlap;
  /// The devices of a tensor axis each send a share of a value that all hold.
  bool scattersMessages = false;
  /// What its collectives across nodes achieve, over what a benchmark does.
  double networkShare = 1;

  /// An empty list allows everything.
  struct Rules {
    enum class Heads : uint8_t {
      Any,
      /// `tp` divides attention's heads; those of its keys may be copied.
      Queries,
      Keys,
    };
    std::vector<Scheme> schemes;
    std::vector<ScheduleKind> schedules;
    std::vector<Recompute> recomputations;
    std::vector<int64_t> zero, zeroInPipeline;
    /// The layout keys that must keep their first values.
    bool hasTp = true, hasPp = true, hasCp = true, hasSp = true, hasEp = true,
         hasReplicas = true, hasKept = true, hasOrder = true, hasThrift = true;
    /// Its stages may differ by more than one layer.
    bool hasStages = true;
    /// `kept` also goes with selective recomputation.
    bool keepsSelectively = true;
    enum class Experts : uint8_t {
      Any,
      /// A model with experts has `tp` only with `sp`.
      WithSp,
      /// `ep` and `tp` exclude each other.
      WithoutTp,
    };
    Experts experts = Experts::Any;
    Heads heads = Heads::Any;
    /// A split of the sequence needs no padding.
    bool splitsEvenly = false;
    /// `tp` need not divide the weights' widths, and a table's rows.
    bool padsWidths = true, padsTables = true;
    /// Several stages may hold one parameter.
    bool tiesStages = true;
    /// A pipeline has at least `pp` - 1 micro-batches, and an interleaved one a
    /// multiple of `pp`.
    bool fillsPipeline = false, interleavesInGroups = false;
    /// `1f1b` has at least `pp` micro-batches.
    bool fillsEachStage = false;

    bool operator==(const Rules &) const = default;
  } rules;

  /// Whether Kerf can compile what is planned for it.
  bool isKerf() const { return name == "kerf"; }
  bool operator==(const Framework &) const = default;
};

/// Reads `megatron,attention=plain,overlap=off,grads=bf16`. In place of the
/// name there may be a JSON file. Throws `InputError`.
Framework readFramework(const std::string &spec);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_FRAMEWORK_H
