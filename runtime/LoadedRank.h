// A rank with its executable on its device, which takes one step at a time.

#ifndef KERF_RUNTIME_LOADEDRANK_H
#define KERF_RUNTIME_LOADEDRANK_H

#include "runtime/Checkpoint.h"
#include "runtime/Inputs.h"
#include "runtime/Profile.h"
#include "runtime/format/Error.h"

#include <limits>

namespace kerf::runtime {

/// These mean what they do in `torch.optim` and `clip_grad_norm_`.
struct StepSettings {
  double learningRate = 0, weightDecay = 0;
  /// Whether weights of fewer than two dimensions decay: norms and biases.
  bool decaysVectors = true;
  double clip = std::numeric_limits<double>::infinity();
};

struct StepResult {
  /// From before the update, and before clipping.
  std::optional<float> loss, gradientNorm;
  /// The most that any rank sent.
  int64_t sentBytes = 0;
};

/// All ranks throw it together, and have changed no weight, state or buffer.
struct NotFinite : Failure {
  using Failure::Failure;
};

/// All ranks call each member together, and get the same results. It must not
/// outlive what it is constructed with.
class LoadedRank {
public:
  /// `seed` decides drawn weights and dropout. A `profile` collects the times
  /// of steps. Call `loadWeights` or `resume` next.
  LoadedRank(const format::Executable &executable, Backend &backend,
             int64_t rank, uint64_t seed, Profile *profile = nullptr);

  /// Without any, they are drawn.
  void loadWeights(const std::optional<StoredWeights> &weights);
  /// Throws `InputError`, before it changes anything, if a file is damaged.
  void resume(const Checkpoint &checkpoint);

  /// In forward mode, it ignores `settings`. In training it may throw
  /// `NotFinite`, and such a step does not count.
  StepResult step(const Batch &batch, const StepSettings &settings);
  /// The loss without dropout. It changes no weight, but clears the gradients.
  /// Throws `InputError` unless the executable trains.
  float evaluate(const Batch &batch);

  /// In training a checkpoint, which gives `notes` back; else only the model.
  void save(const std::filesystem::path &folder,
            const format::Metadata &notes = {}) const;

  /// Since the start of training.
  int64_t stepsTaken() const { return steps; }
  // For the last step's gradients and outputs; see Results.h.
  const format::Place &place() const { return where; }
  const Arena &arena() const { return memory; }

private:
  void setScalar(format::Scalar::Kind kind, double value) const;
  void startStep(const Batch &batch, const StepSettings &settings);
  StepResult sumOverRanks(bool hasGradients) const;
  int64_t update(const StepResult &result, const StepSettings &settings);

  const format::Executable &executable;
  Backend &backend;
  format::Place where;
  const format::Stage &stage;
  Arena memory;
  uint64_t seed;
  Profile *profile;
  /// Each returns the bytes that it sends. Only training has the last two.
  std::function<int64_t()> runStep, runUpdate, runEvaluation;
  int64_t steps = 0;
  /// As the rows are flagged now.
  std::optional<bool> decaysVectors;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_LOADEDRANK_H
