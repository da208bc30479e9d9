#include "runtime/Rank.h"

#include "runtime/NumberText.h"
#include "runtime/Progress.h"
#include "runtime/Results.h"
#include "runtime/StopRequest.h"
#include "runtime/Trace.h"

#include <cstdio>

namespace kerf::runtime {
namespace {

using namespace format;

class Run {
public:
  Run(Job &job, Backend &backend, int64_t rank)
      : job(job), options(job.options), manifest(job.executable.manifest),
        backend(backend), isFirst(rank == 0),
        loaded(job.executable, backend, rank, job.settings.seed,
               options.profile || !options.trace.empty() ? &profile : nullptr) {
    profile.keepsSpans = !options.trace.empty();
    if (job.checkpoint)
      loaded.resume(*job.checkpoint);
    else
      loaded.loadWeights(job.weights);
    // A mapping would keep a replaced file's room on the disk.
    job.checkpoint.reset();
    job.weights.reset();
    firstStep = savedStep = loaded.stepsTaken();

    if (isFirst)
      progress.emplace(job.executable, job.settings.steps, options.json);
    if (!options.outputs.empty())
      outputs.emplace(backend, loaded.place(), job.settings.steps - firstStep,
                      options.outputs);
    for (const std::string &text : job.notes)
      note(text);
  }

  void run() {
    try {
      if (firstStep == job.settings.steps)
        finishStep({.step = firstStep});
      while (loaded.stepsTaken() < job.settings.steps && !agreeToStop())
        finishStep(takeStep());
    } catch (const NotFinite &fault) {
      // These weights may be the cause, so they replace no checkpoint.
      std::string saved = rescue(/*mayReplace=*/false);
      // They show where it began.
      if (!options.gradients.empty())
        saveGradients(backend, loaded.place(), loaded.arena(),
                      options.gradients);
      if (isFirst)
        throw Failure(fault.what() + saved);
      return;
    }
    if (isStopping)
      note("stopped by a signal after step " + toText(loaded.stepsTaken()) +
           rescue());
    if (loaded.stepsTaken() > firstStep)
      reportMeasurements();
  }

private:
  void note(const std::string &text) const {
    if (isFirst)
      std::fprintf(stderr, "note: %s\n", text.c_str());
  }

  /// It is also the barrier from which a step's time runs.
  bool agreeToStop() {
    isStopping = backend.minimum(stopRequested() ? 0 : 1) == 0;
    return isStopping;
  }

  /// Saves any steps that would be lost, and says so as the end of a sentence.
  std::string rescue(bool mayReplace = true) {
    int64_t step = loaded.stepsTaken();
    if (options.save.empty() || savedStep == step)
      return "";
    // One who has forgotten --resume, and presses Ctrl-C, must lose nothing.
    int64_t stepThere =
        -backend.minimum(isFirst ? -findSavedStep(options.save) : 0);
    std::string folder = options.save;
    if (!mayReplace || stepThere > step)
      folder =
          std::filesystem::path(folder) / ("before-step-" + toText(step + 1));
    save(folder);
    return "; saved step " + toText(savedStep) + " in " + folder;
  }

  void save(const std::string &folder) {
    loaded.save(folder, describeRun(job));
    savedStep = loaded.stepsTaken();
  }

  Batch checked(Batch batch) {
    try {
      checkIds(backend, loaded.place(), batch);
    } catch (const InputError &fault) {
      throw InputError(fault.what() + rescue());
    }
    return batch;
  }

  Batch nextBatch() {
    if (!job.data)
      return rowsInOrder(job.inputs, job.position.rows);
    const Inputs &inputs = job.data->inputs;
    return checked({inputs, [&inputs, first = job.position.rows,
                             seed = job.settings.seed](int64_t row) {
                      return shuffledRow(first + row, inputs.rows, seed);
                    }});
  }

  Report takeStep() {
    int64_t step = loaded.stepsTaken() + 1;
    // The first step also pays for touching memory and loading code.
    if (step == firstStep + 2)
      profile.restart();
    profile.spans.clear();
    StepSettings settings = job.settings.at(step);
    Instant start = Instant::clock::now();
    StepResult result = loaded.step(nextBatch(), settings);
    std::chrono::duration<double> time = Instant::clock::now() - start;
    job.position.rows += batchRows(manifest);

    if (outputs)
      outputs->write(loaded.arena(), step - firstStep - 1);
    if (step == job.settings.steps && outputs)
      outputs->commit();
    if (step == job.settings.steps && !options.gradients.empty())
      saveGradients(backend, loaded.place(), loaded.arena(), options.gradients);
    return {step, result, settings.learningRate, time.count(), {}, false};
  }

  /// Every row has as many tokens, so a batch's mean weighs as its rows do. A
  /// request to stop cuts it short: a scheduler does not wait long for the
  /// save.
  std::optional<double> evaluate(const Inputs &inputs) {
    int64_t each = batchRows(manifest), rows = job.evaluatedRows;
    double sum = 0;
    for (int64_t first = 0; first < rows; first += each) {
      if (agreeToStop())
        return std::nullopt;
      Batch batch = rowsInOrder(inputs, first);
      batch.countedRows = std::min(each, rows - first);
      sum += static_cast<double>(batch.countedRows) *
             loaded.evaluate(checked(batch));
    }
    return sum / static_cast<double>(rows);
  }

  /// A step's line comes last, so that it can say what has been saved, and
  /// comes even if that fails.
  void finishStep(Report report) {
    auto isDue = [&](int64_t every) {
      return report.step == job.settings.steps ||
             (every > 0 && report.step % every == 0);
    };
    auto print = [&] {
      if (progress && (report.result || report.evaluationLoss))
        progress->print(report);
    };
    try {
      if (!options.save.empty() && isDue(options.saveEvery)) {
        save(options.save);
        report.isSaved = true;
      }
      if (job.evalData && isDue(options.evalEvery))
        report.evaluationLoss = evaluate(job.evalData->inputs);
    } catch (...) {
      print();
      throw;
    }
    print();
  }

  void reportMeasurements() {
    const Place &place = loaded.place();
    if (options.profile && place.peer(0) == 0)
      printProfile();
    int64_t usedBytes = -backend.minimum(-backend.usedBytes());
    if (!options.trace.empty())
      writeTrace(backend, place, profile.spans, options.trace);
    if (progress)
      progress->compareWithPlan(usedBytes);
  }

  void printProfile() const {
    int64_t steps = loaded.stepsTaken() - firstStep;
    std::string table = profile.table(std::max<int64_t>(steps - 1, 1));
    std::fprintf(stderr, "one step of rank %lld\n%s",
                 static_cast<long long>(loaded.place().rank), table.c_str());
  }

  Job &job;
  const RunOptions &options;
  const Manifest &manifest;
  Backend &backend;
  bool isFirst, isStopping = false;
  Profile profile;
  LoadedRank loaded;
  /// The steps taken before this run, and before the latest checkpoint.
  int64_t firstStep = 0, savedStep = 0;
  std::optional<Progress> progress;
  std::optional<OutputWriter> outputs;
};

} // namespace

void runRank(Job job, Backend &backend, int64_t rank) {
  if (!job.options.save.empty() && job.executable.manifest.mode == Mode::Train)
    catchStopSignals();
  Run(job, backend, rank).run();
}

} // namespace kerf::runtime
