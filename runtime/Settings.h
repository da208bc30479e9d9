// The choices that decide a run's numbers. Each comes from its flag, or else
// from the checkpoint that is resumed, or else is the default.

#ifndef KERF_RUNTIME_SETTINGS_H
#define KERF_RUNTIME_SETTINGS_H

#include "runtime/LoadedRank.h"
#include "runtime/RunOptions.h"

namespace kerf::runtime {

struct Settings {
  /// With a `decaySteps` of 0, the cosine ends with the run.
  int64_t steps = 1, warmup = 0, decaySteps = 0;
  double learningRate = 0, minLearningRate = 0, weightDecay = 0;
  double clip = std::numeric_limits<double>::infinity();
  std::string schedule = "constant", decayOn = "all";
  uint64_t seed = 0;

  /// Steps count from 1.
  StepSettings at(int64_t step) const;
};

/// `stored` is a checkpoint's state file, or null. Adds to `notes` where a flag
/// overrules that, and throws `InputError` if settings contradict each other.
Settings chooseSettings(const RunOptions &options,
                        const format::Manifest &manifest,
                        const format::SafetensorsFile *stored,
                        std::vector<std::string> &notes);

/// Under the names of their flags.
format::Metadata toMetadata(Settings settings);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_SETTINGS_H
