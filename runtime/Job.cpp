#include "runtime/Job.h"

#include "runtime/Results.h"
#include "runtime/format/Error.h"

#include <limits>
#include <sstream>

namespace fs = std::filesystem;

namespace kerf::runtime {
namespace {

constexpr int64_t kMaxSteps = 1'000'000'000;
constexpr const char *kDataKey = "data", *kRowsKey = "rows";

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
  checkRange("--min-lr", options.minLearningRate.value_or(0), 0.0, kMaxFloat);
  checkRange("--clip", options.clip.value_or(0), 0.0,
             std::numeric_limits<double>::infinity());
  for (auto [flag, steps] : {std::pair{"--warmup", options.warmup.value_or(0)},
                             {"--decay-steps", options.decaySteps.value_or(0)},
                             {"--save-every", options.saveEvery},
                             {"--eval-every", options.evalEvery},
                             {"--eval-batches", options.evalBatches}})
    checkRange<int64_t>(flag, steps, 0, kMaxSteps);
}

void checkCombinations(const RunOptions &options) {
  auto refuse = [](bool isWrong, const char *why) {
    if (isWrong)
      throw InputError(why);
  };
  refuse(!options.data.empty() && !options.inputs.empty(),
         "give --data or --inputs, not both");
  refuse(options.saveEvery > 0 && options.save.empty(),
         "--save-every needs a folder; add --save");
  refuse(options.evalEvery + options.evalBatches > 0 &&
             options.evalData.empty(),
         "--eval-every and --eval-batches need --eval-data");
  refuse(!options.dataType.empty() && options.data.empty() &&
             options.evalData.empty(),
         "--data-type needs --data or --eval-data");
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
  needsTraining("--weight-decay-on", !options.decayOn.empty());
  needsTraining("--clip", options.clip.has_value());
  needsTraining("--warmup", options.warmup.has_value());
  needsTraining("--schedule", !options.schedule.empty());
  needsTraining("--resume", !options.resume.empty());
  needsTraining("--save-every", options.saveEvery > 0);
  needsTraining("--eval-data", !options.evalData.empty());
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

/// So that a scheduler can give one command to a job's first start and to all
/// later ones, the folder that a run saves in need not have a checkpoint yet.
bool hasYetToSave(const RunOptions &options) {
  std::error_code error;
  fs::path model = fs::path(options.resume) / kWeightsFile;
  if (options.save.empty() ||
      !isSameFile(model, fs::path(options.save) / kWeightsFile))
    return false;
  return !fs::exists(model, error) && !error;
}

void openModel(Job &job) {
  const RunOptions &options = job.options;
  const format::Manifest &manifest = job.executable.manifest;
  if (!options.resume.empty() && !hasYetToSave(options)) {
    job.checkpoint = openCheckpoint(options.resume, manifest);
    return;
  }
  if (!options.resume.empty())
    job.notes.push_back(options.resume +
                        " has no checkpoint yet, so training starts at step 1");
  if (!options.weights.empty())
    job.weights = openWeights(options.weights, manifest);
}

void openData(Job &job, bool takesSteps) {
  const RunOptions &options = job.options;
  const format::Manifest &manifest = job.executable.manifest;
  if (!options.data.empty()) {
    job.data = openTokens("--data", options.data, options.dataType, manifest);
    job.position.data = job.data->fingerprint;
  } else if (takesSteps || !options.inputs.empty()) {
    if (const format::Input *ids = findTokenInput(manifest);
        ids && !ids->defaultValue && options.inputs.empty())
      throw InputError(
          std::string("the model needs its input_ids: give --data a file of "
                      "token ids, or --inputs a safetensors file") +
          (job.checkpoint ? "; a checkpoint does not name its data" : ""));
    job.inputs = openInputs(options.inputs, manifest);
    job.position.data = "inputs";
  }
  if (options.evalData.empty())
    return;
  job.evalData =
      openTokens("--eval-data", options.evalData, options.dataType, manifest);
  int64_t each = batchRows(manifest), rows = job.evalData->inputs.rows;
  if (options.evalBatches > 0)
    rows = std::min(rows, options.evalBatches * each);
  job.evaluatedRows = canLeaveRowsOut(manifest) ? rows : rows / each * each;
  if (job.evaluatedRows == 0)
    throw InputError(options.evalData + ": has " + std::to_string(rows) +
                     " rows, but a batch takes " + std::to_string(each));
}

void resumeData(Job &job, format::SafetensorsFile state) {
  DataPosition stored{state.metadata[kDataKey],
                      readNumber<int64_t>(state, kRowsKey).value_or(0)};
  if (job.position.data.empty() || job.position.data == stored.data)
    job.position = stored;
  else if (stored.rows > 0)
    job.notes.emplace_back("the data, or the length of its rows, is not the "
                           "checkpoint's, so it is read from its start");
}

} // namespace

Job openJob(const RunOptions &options) {
  checkNumbers(options);
  checkCombinations(options);
  Job job{.options = options,
          .executable = format::readExecutable(options.executable)};
  const format::Manifest &manifest = job.executable.manifest;
  checkMode(options, manifest);
  if (!options.save.empty())
    checkSavable(manifest);
  openModel(job);

  const format::SafetensorsFile *state =
      job.checkpoint ? &job.checkpoint->stateFile() : nullptr;
  int64_t taken = job.checkpoint ? job.checkpoint->step : 0;
  if (int64_t there = options.save.empty() ? 0 : findSavedStep(options.save);
      there > taken)
    job.notes.push_back("the first save will replace the checkpoint of step " +
                        std::to_string(there) + " in " + options.save +
                        "; --resume " + options.save +
                        " would continue from it");
  job.settings = chooseSettings(options, manifest, state, job.notes);
  int64_t steps = job.settings.steps;
  if (state && steps < taken)
    throw InputError("--steps is " + std::to_string(steps) +
                     ", but it counts from the start of training, and " +
                     state->path.string() + " is from after step " +
                     std::to_string(taken));
  if (steps == taken && !(options.outputs.empty() &&
                          options.gradients.empty() && options.trace.empty()))
    throw InputError(
        "--outputs, --gradients and --trace need at least one step");
  if (state && steps == taken)
    job.notes.push_back(options.resume + " has taken all " +
                        std::to_string(steps) +
                        " steps; --steps can ask for more");
  openData(job, steps > taken);
  if (state)
    resumeData(job, *state);
  return job;
}

format::Metadata describeRun(const Job &job) {
  format::Metadata metadata = toMetadata(job.settings);
  metadata[kDataKey] = job.position.data;
  metadata[kRowsKey] = std::to_string(job.position.rows);
  return metadata;
}

void checkTargets(const Job &job) {
  const RunOptions &options = job.options;
  std::vector<fs::path> taken = {options.executable};
  for (const std::string &source :
       {options.inputs, options.data, options.evalData})
    if (!source.empty())
      taken.emplace_back(source);

  if (!options.save.empty()) {
    fs::path folder = options.save;
    try {
      format::createFolder(folder);
    } catch (const InputError &error) {
      throw InputError(std::string("--save: ") + error.what());
    }
    format::PendingFile trial(taken.emplace_back(folder / kWeightsFile));
    for (const auto &[name, text] : job.executable.files)
      format::PendingFile fileTrial(folder / name);
  }

  // Only a model may replace the weights that it came from.
  if (job.weights)
    for (const format::SafetensorsFile &file : job.weights->files)
      taken.push_back(file.path);
  if (job.checkpoint)
    taken.insert(taken.end(), {job.checkpoint->weights.files[0].path,
                               job.checkpoint->stateFile().path});
  for (const std::string &target :
       {options.outputs, options.gradients, options.trace}) {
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
