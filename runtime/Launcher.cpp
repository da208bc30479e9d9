#include "runtime/Launcher.h"

#include "runtime/Job.h"
#include "runtime/LocalRanks.h"
#include "runtime/StopRequest.h"
#include "runtime/format/Error.h"

#include <fcntl.h>
#include <iostream>

namespace fs = std::filesystem;
using std::to_string;

namespace kerf::runtime {
namespace {

using format::FileDescriptor;
using lifeline::Fault;

/// One signal may arrive twice, as `timeout` sends it to a process and to its
/// group. A Ctrl-C that comes this much later is a second one.
constexpr double kRepeatSeconds = 0.5;

fs::path findRunner(const LaunchOptions &options) {
  fs::path runner = options.runner;
  if (runner.empty())
    runner = fs::read_symlink("/proc/self/exe").parent_path() / "kerf-run";
  if (access(runner.c_str(), X_OK) != 0)
    throw Failure("cannot start " + runner.string() + ": " +
                  format::systemError());
  return runner;
}

volatile std::sig_atomic_t newSignal = 0;

/// Puts off the signals that stop a run until its ranks have been cleared away.
class DeferredSignals {
public:
  DeferredSignals() {
    newSignal = 0;
    for (int number : kStopSignals) {
      previous[number] =
          std::signal(number, [](int number) { newSignal = number; });
      if (previous[number] == SIG_IGN)
        std::signal(number, SIG_IGN);
    }
  }
  ~DeferredSignals() {
    for (auto [number, handler] : previous)
      std::signal(number, handler);
    take();
    if (first && !answered)
      std::raise(first);
  }

  /// The signal that has come since the last call, or 0.
  int take() {
    int number = newSignal;
    if (number)
      newSignal = 0;
    first = first ? first : number;
    return number;
  }
  bool hasAny() const { return first || newSignal; }
  /// The run's own exit status answers the signals, so none is raised again.
  void answer() { answered = true; }

private:
  std::map<int, void (*)(int)> previous;
  int first = 0;
  bool answered = false;
};

struct Outcome {
  int status = 0;
  std::string message;
};

/// Returns when all ranks have succeeded, or at the first fault. `saves` is
/// whether they answer a signal by saving and succeeding.
Outcome supervise(LocalRanks &ranks, DeferredSignals &signals, bool saves) {
  Outcome interrupted{Failure::kExitStatus, "the run was interrupted"};
  std::optional<double> signalledAt;
  while (!ranks.haveSucceeded()) {
    if (std::optional<Fault> fault = ranks.poll()) {
      if (fault->kind == Fault::Kind::Death && signals.hasAny())
        return interrupted;
      // A save that failed must not look like a run that was only stopped.
      if (saves)
        signals.answer();
      return {fault->kind == Fault::Kind::InputError ? InputError::kExitStatus
                                                     : Failure::kExitStatus,
              ranks.explain(*fault)};
    }
    int number = signals.take();
    if (number == 0)
      continue;
    if (!saves || (number == SIGINT && signalledAt &&
                   ranks.seconds() > *signalledAt + kRepeatSeconds))
      return interrupted;
    signalledAt = signalledAt.value_or(ranks.seconds());
    ranks.forwardSignal(number);
  }
  if (saves)
    signals.answer();
  return {};
}

int runRanks(format::Target target, int64_t count,
             std::vector<std::string> command, const LaunchOptions &options,
             double timeoutSeconds, bool saves) {
  command.insert(command.begin(), findRunner(options));

  FileDescriptor output;
  if (!options.standardOutput.empty()) {
    output =
        FileDescriptor(open(options.standardOutput.c_str(),
                            O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!output)
      throw Failure("cannot write " + options.standardOutput.string() + ": " +
                    format::systemError());
  }

  DeferredSignals signals;
  Outcome outcome;
  {
    LocalRanks ranks(target, count, command,
                     output ? output.get() : STDOUT_FILENO, timeoutSeconds);
    outcome = supervise(ranks, signals, saves);
  }
  if (outcome.status != 0)
    std::cerr << "error: " + outcome.message + "\n";
  return outcome.status;
}

/// Checks everything that a rank would, so that a fault is reported once.
format::Manifest checkJob(const RunOptions &run) {
  Job job = openJob(run);
  int64_t ranks = rankCount(job.executable.manifest);
  if (ranks > kMaxLocalRanks)
    throw InputError(run.executable + " needs " + to_string(ranks) +
                     " ranks, too many for one host; start kerf-run on the "
                     "cluster with mpirun, srun or torchrun");
  checkTargets(job);
  return std::move(job.executable.manifest);
}

} // namespace

int launch(const RunOptions &run, const LaunchOptions &options) {
  format::Manifest manifest = checkJob(run);
  return runRanks(manifest.target, rankCount(manifest), toArguments(run),
                  options, run.timeoutSeconds, /*saves=*/!run.save.empty());
}

int launch(format::Target target, int64_t ranks,
           std::vector<std::string> command, const LaunchOptions &options) {
  return runRanks(target, ranks, std::move(command), options,
                  kDefaultTimeoutSeconds, /*saves=*/false);
}

} // namespace kerf::runtime
