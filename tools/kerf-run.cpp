// One rank of `kerf run`, for mpirun, srun and torchrun.

#include "runtime/Lifeline.h"
#include "runtime/Rank.h"
#include "runtime/format/Error.h"

#include <CLI/CLI.hpp>

#include <iostream>
#include <thread>

using namespace kerf;
using namespace kerf::runtime;

/// Ends the process without closing the backend, which would wait for the other
/// ranks.
[[noreturn]] static void fail(const World &world, int status,
                              const std::string &message) {
  lifeline::reportFailure(status, message);
  // Bad input is bad on every rank. Rank 0 reports it, and its launcher then
  // ends the others; one that is still here has a fault of its own.
  bool isShared = status == InputError::kExitStatus;
  if (isShared && world.rank != 0)
    std::this_thread::sleep_for(std::chrono::seconds(10));
  bool nameRank = world.size > 1 && (!isShared || world.rank != 0);
  std::cerr << "error: " +
                   (nameRank ? "rank " + std::to_string(world.rank) + ": "
                             : "") +
                   message + "\n";
  std::_Exit(status);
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

int main(int argc, char **argv) {
  World world;
  std::unique_ptr<Backend> backend;
  try {
    world = worldFromEnvironment();
    lifeline::connect(world.rank);

    CLI::App app("Runs one rank of a compiled model. `kerf run` starts all the "
                 "ranks of one host.");
    RunOptions options;
    addRunOptions(app, options);
    try {
      app.parse(argc, argv);
    } catch (const CLI::Success &help) {
      return app.exit(help);
    } catch (const CLI::ParseError &error) {
      throw InputError(error.what() + std::string("; see kerf-run --help"));
    }

    Job job = openJobFor(world, options);
    backend =
        createBackend(job.executable.manifest.target, {world, options.threads});
    runRank(std::move(job), *backend, world.rank);
    backend.reset();
    lifeline::reportSuccess();
    return 0;
  } catch (const InputError &error) {
    fail(world, InputError::kExitStatus, error.what());
  } catch (const std::bad_alloc &) {
    fail(world, Failure::kExitStatus, "the host is out of memory");
  } catch (const std::exception &error) {
    fail(world, Failure::kExitStatus, error.what());
  }
}
