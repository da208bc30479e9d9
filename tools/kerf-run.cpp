// One rank of `kerf run`, for mpirun, srun and torchrun.

#include "runtime/Agreement.h"
#include "runtime/Lifeline.h"
#include "runtime/Rank.h"
#include "runtime/format/Error.h"
#include "runtime/format/PendingFile.h"
#include "runtime/measure/Measure.h"

#include <CLI/CLI.hpp>

#include <iostream>
#include <mutex>
#include <thread>

using namespace kerf;
using namespace kerf::runtime;

namespace {

struct ThisRank {
  World world;
  /// Whether `kerf run` started it, and so watches over the job.
  bool isWatched = false;
  double timeoutSeconds = kDefaultTimeoutSeconds;
  /// It outlives a failure: closing it would wait for the other ranks.
  std::unique_ptr<Backend> backend;
};

} // namespace

/// From any thread, and without closing the backend.
[[noreturn]] static void exitWith(int status, const std::string &message) {
  static std::mutex firstOnly;
  firstOnly.lock();
  std::cerr << "error: " + message + "\n";
  std::_Exit(status);
}

[[noreturn]] static void fail(const ThisRank &self, int status,
                              const std::string &message) {
  lifeline::reportFailure(status, message);
  const World &world = self.world;
  // Most faults strike every rank. Rank 0 reports them, and its launcher then
  // ends the others; one that is still here has a fault of its own.
  if (world.rank != 0)
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::min(self.timeoutSeconds / 2, 5.0)));
  bool nameRank =
      world.size > 1 && (status != InputError::kExitStatus || world.rank != 0);
  exitWith(status, (nameRank ? describeRank(world) + ": " : "") + message);
}

static Backend &startBackend(ThisRank &self, format::Target target,
                             int64_t threads) {
  BackendOptions options{self.world, threads, self.timeoutSeconds};
  if (!self.isWatched)
    options.abandon = [name =
                           describeRank(self.world)](const std::string &why) {
      exitWith(Failure::kExitStatus, name + ": " + why);
    };
  self.backend = createBackend(target, options);
  return *self.backend;
}

static Job openJobFor(const World &world, const RunOptions &options) {
  Job job = openJob(options);
  int64_t ranks = rankCount(job.executable.manifest);
  if (ranks != world.size)
    throw InputError(options.executable + " was compiled for " +
                     std::to_string(ranks) + " ranks, not " +
                     std::to_string(world.size) +
                     "; use `kerf run`, or start that many with mpirun, srun "
                     "or torchrun");
  if (world.rank == 0)
    checkTargets(job);
  return job;
}

/// False if the user only asked for help.
static bool parse(CLI::App &app, int argc, char **argv) {
  try {
    app.parse(argc, argv);
    return true;
  } catch (const CLI::Success &help) {
    app.exit(help);
    return false;
  } catch (const CLI::ParseError &error) {
    throw InputError(error.what() + std::string("; see kerf-run --help"));
  }
}

static void runModel(int argc, char **argv, ThisRank &self) {
  CLI::App app("Runs one rank of a compiled model. `kerf run` starts all the "
               "ranks of one host.");
  app.set_version_flag("--version", "kerf-run " KERF_VERSION);
  app.get_formatter()->enable_footer_formatting(false);
  app.footer("Example:\n  mpirun -n 4 kerf-run gpt2.kerf --weights gpt2/ "
             "--data tokens.npy --steps 10\n\n"
             "`kerf-run --measure cpu|cuda -o FILE` times the machines "
             "instead, for `kerf calibrate --timings`.");
  RunOptions options;
  addRunOptions(app, options);
  if (!parse(app, argc, argv))
    return;
  const World &world = self.world;
  self.timeoutSeconds = options.timeoutSeconds;
  Job job = openJobFor(world, options);
  Backend &backend =
      startBackend(self, job.executable.manifest.target, options.threads);
  checkAgreement(backend, world, job);
  runRank(std::move(job), backend, world.rank);
}

static void measureMachines(int argc, char **argv, ThisRank &self) {
  CLI::App app(
      "Times one rank's device and links, for `kerf calibrate --timings`.");
  std::string device, output;
  double seconds = kDefaultMeasureSeconds;
  int64_t threads = 0;
  app.add_option("--measure", device, "The kind of device")
      ->check(CLI::IsMember({"cpu", "cuda"}))
      ->required();
  app.add_option("-o,--output", output, "The file that rank 0 writes")
      ->required();
  app.add_option("--seconds", seconds, "How long to go on taking samples")
      ->check(CLI::Range(0.0, kMostMeasureSeconds))
      ->capture_default_str();
  app.add_option("--threads", threads,
                 "Threads for each CPU rank (default: a share of the cores)")
      ->check(CLI::Range(int64_t{0}, kMaxThreads));
  if (!parse(app, argc, argv))
    return;
  std::optional<format::PendingFile> file;
  if (self.world.rank == 0) {
    file.emplace(output);
    lifeline::removeOnFailure(file->temporaryPath());
  }
  auto target = device == "cpu" ? format::Target::Cpu : format::Target::Cuda;
  std::string text =
      measure(startBackend(self, target, threads), target, self.world, seconds);
  if (file) {
    file->write(0, std::as_bytes(std::span(text)));
    file->commit();
  }
}

int main(int argc, char **argv) {
  ThisRank self;
  try {
    self.world = worldFromEnvironment();
    self.isWatched = lifeline::connect(self.world.rank);
    bool measures = std::any_of(argv, argv + argc, [](std::string_view word) {
      return word == "--measure" || word.starts_with("--measure=");
    });
    (measures ? measureMachines : runModel)(argc, argv, self);
    self.backend.reset();
    lifeline::reportSuccess();
    return 0;
  } catch (const InputError &error) {
    fail(self, InputError::kExitStatus, error.what());
  } catch (const std::bad_alloc &) {
    fail(self, Failure::kExitStatus, "the host is out of memory");
  } catch (const std::exception &error) {
    fail(self, Failure::kExitStatus, error.what());
  }
}
