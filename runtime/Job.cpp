#include "runtime/Job.h"

#include "runtime/Results.h"
#include "runtime/format/Error.h"

#include <limits>
#include <sstream>

namespace fs = std::filesystem;

namespace kerf::runtime {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000;

template <typename Number>
void checkRange(const char *flag, Number value, Number least, Number most) {
  if (value >= least && value <= most)
    return;
  std::ostringstream text;
  text << flag << " is " << value << "; it should be from " << least << " to "
       << most;
  throw InputError(text.str());
}

void checkNumbers(const RunOptions &options) {
  constexpr double kMaxFloat = std::numeric_limits<float>::max();
  checkRange<int64_t>("--steps", options.steps.value_or(0), 0, kMaxSteps);
  checkRange<int64_t>("--threads", options.threads, 0, kMaxThreads);
  checkRange("--timeout", options.timeoutSeconds, 1.0, 604'800.0);
  checkRange("--lr", options.learningRate.value_or(0), 0.0, kMaxFloat);
  checkRange("--weight-decay", options.weightDecay.value_or(0), 0.0, kMaxFloat);
  if (options.steps == 0 &&
      !(options.outputs.empty() && options.gradients.empty()))
    throw InputError("--outputs and --gradients need at least one step");
}

void checkMode(const RunOptions &options, const format::Manifest &manifest) {
  auto needsTraining = [&](const std::string &flag, bool given) {
    if (given && manifest.mode != format::Mode::Train)
      throw InputError(flag + " is for training, but " + options.executable +
                       " was compiled with --mode forward");
  };
  needsTraining("--gradients", !options.gradients.empty());
  needsTraining("--lr", options.learningRate.has_value());
  needsTraining("--weight-decay", options.weightDecay.has_value());
  if (!options.outputs.empty() && manifest.outputs.empty())
    throw InputError("--outputs: " + options.executable +
                     " has no results to write" +
                     (manifest.mode == format::Mode::Train
                          ? "; compile the model with --mode forward"
                          : ""));
}

bool isSameFile(const fs::path &a, const fs::path &b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored) ||
         fs::absolute(a).lexically_normal() ==
             fs::absolute(b).lexically_normal();
}

} // namespace

Job openJob(const RunOptions &options) {
  checkNumbers(options);
  Job job{options, format::readExecutable(options.executable), {}, {}};
  const format::Manifest &manifest = job.executable.manifest;
  checkMode(options, manifest);
  if (!options.save.empty())
    checkSavable(manifest);
  if (!options.weights.empty())
    job.checkpoint = openCheckpoint(options.weights, manifest);
  if (options.steps != 0 || !options.inputs.empty())
    job.inputs = openInputs(options.inputs, manifest);
  return job;
}

void checkTargets(const Job &job) {
  const RunOptions &options = job.options;
  std::vector<fs::path> taken = {options.executable};
  if (!options.inputs.empty())
    taken.emplace_back(options.inputs);

  if (!options.save.empty()) {
    fs::path folder = options.save;
    std::error_code error;
    fs::create_directories(folder, error);
    if (error)
      throw InputError("--save: cannot create the folder " + options.save +
                       ": " + error.message());
    format::PendingFile trial(taken.emplace_back(folder / kWeightsFile));
    for (const auto &[name, text] : job.executable.files)
      format::PendingFile fileTrial(folder / name);
  }

  // Only a model may replace the weights that it came from.
  if (job.checkpoint)
    for (const format::SafetensorsFile &file : job.checkpoint->files)
      taken.push_back(file.path);
  for (const std::string &target : {options.outputs, options.gradients}) {
    if (target.empty())
      continue;
    for (const fs::path &other : taken)
      if (isSameFile(target, other))
        throw InputError("cannot write " + target +
                         ": the run uses that file for something else");
    format::PendingFile trial(taken.emplace_back(target));
  }
}

} // namespace kerf::runtime
