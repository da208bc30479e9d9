#include "runtime/Launcher.h"

#include "runtime/Job.h"
#include "runtime/Lifeline.h"
#include "runtime/Process.h"
#include "runtime/format/Error.h"

#include <csignal>
#include <cstring>
#include <deque>
#include <fcntl.h>
#include <fstream>
#include <iostream>
#include <netinet/in.h>
#include <sstream>
#include <sys/mman.h>
#include <sys/wait.h>

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using std::to_string;

namespace kerf::runtime {
namespace {

using format::FileDescriptor;
using lifeline::Fault;

fs::path findRunner(const LaunchOptions &options) {
  fs::path runner = options.runner;
  if (runner.empty())
    runner = fs::read_symlink("/proc/self/exe").parent_path() / "kerf-run";
  if (access(runner.c_str(), X_OK) != 0)
    throw Failure("cannot start " + runner.string() + ": " +
                  format::systemError());
  return runner;
}

/// Another MPI's launcher could not start ranks that link this one.
fs::path findMpirun() {
#ifdef KERF_MPIEXEC
  if (access(KERF_MPIEXEC, X_OK) == 0)
    return KERF_MPIEXEC;
#endif
  const char *path = std::getenv("PATH");
  std::istringstream folders(path ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');)
    if (fs::path mpirun = fs::path(folder) / "mpirun";
        access(mpirun.c_str(), X_OK) == 0)
      return mpirun;
  throw Failure(
      "several CPU ranks need Open MPI's mpirun, which is not on PATH");
}

std::vector<std::string> mpirunArguments(int64_t ranks) {
  // clang-format off
  return {findMpirun(),
          "-n", to_string(ranks), "--host", "localhost:" + to_string(ranks),
          "--allow-run-as-root", "--stdin", "none",
          // Ranks may outnumber cores, so one that waits must give way.
          "--map-by", ":OVERSUBSCRIBE", "--bind-to", "none",
          "--mca", "mpi_yield_when_idle", "1",
          // Shared memory only: looking for networks is slow.
          "--mca", "pml", "ob1", "--mca", "btl", "self,sm"};
  // clang-format on
}

/// Where NCCL's ranks will meet.
std::string freeLoopbackAddress() {
  FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  socklen_t length = sizeof address;
  if (!probe || bind(probe.get(), generic, length) != 0 ||
      getsockname(probe.get(), generic, &length) != 0)
    throw Failure("cannot find a port for the ranks to meet at: " +
                  format::systemError());
  return "127.0.0.1:" + to_string(ntohs(address.sin_port));
}

volatile std::sig_atomic_t interruption = 0;

/// Puts off Ctrl-C and SIGTERM until the ranks have been cleared away.
class DeferredSignals {
public:
  DeferredSignals() {
    interruption = 0;
    for (int number : {SIGINT, SIGTERM, SIGHUP}) {
      auto *before =
          std::signal(number, [](int number) { interruption = number; });
      previous[number] = before;
      if (before == SIG_IGN)
        std::signal(number, SIG_IGN);
    }
  }
  ~DeferredSignals() {
    for (auto [number, handler] : previous)
      std::signal(number, handler);
    if (interruption)
      std::raise(interruption);
  }

private:
  std::map<int, void (*)(int)> previous;
};

/// The processes of a run: one for each rank, or one mpirun for all.
class Ranks {
public:
  Ranks(format::Target target, int64_t count,
        const std::vector<std::string> &command, int standardOutput)
      : count(count),
        throughMpirun(target == format::Target::Cpu && count > 1) {
    Environment environment = {{lifeline::kVariable, listener.name()},
                               {"OMPI_COMM_WORLD_RANK", std::nullopt}};
    // MPI's library brings in UCX, which spins for 0.3 s as it loads in order
    // to hook mmap. These ranks never use it.
    if (target == format::Target::Cpu)
      environment["UCX_MEM_EVENTS"] = "no";
    if (throughMpirun) {
      std::vector<std::string> arguments = mpirunArguments(count);
      arguments.insert(arguments.end(), command.begin(), command.end());
      mpirunLog = FileDescriptor(memfd_create("kerf-mpirun", MFD_CLOEXEC));
      processes.emplace_back(arguments, environment, standardOutput,
                             mpirunLog ? mpirunLog.get() : STDERR_FILENO);
      return;
    }
    if (target == format::Target::Cuda)
      environment["NCCL_COMM_ID"] = freeLoopbackAddress();
    environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] =
        to_string(count);
    for (int64_t rank = 0; rank < count; ++rank) {
      environment["RANK"] = environment["LOCAL_RANK"] = to_string(rank);
      processes.emplace_back(command, environment, standardOutput,
                             STDERR_FILENO);
    }
  }

  ~Ranks() {
    listener.hangUp();
    auto deadline = std::chrono::steady_clock::now() + 3s;
    for (Process &process : processes)
      process.wait(std::chrono::ceil<std::chrono::milliseconds>(
          deadline - std::chrono::steady_clock::now()));
    processes.clear();
    listener.removePartialFiles();
  }

  /// Returns when all ranks have succeeded, or at the first fault.
  std::optional<Fault> supervise() {
    while (listener.successCount() < count) {
      // What a process said before it ended must be heard before it is judged.
      bool ended = findUnheardDeath().has_value();
      std::optional<Fault> fault = listener.poll();
      if (interruption)
        return Fault{0, Failure::kExitStatus, "the run was interrupted"};
      if (fault)
        return explain(*fault);
      if (ended && listener.successCount() < count)
        if (std::optional<Fault> unheard = findUnheardDeath()) {
          showMpirunLog();
          return unheard;
        }
    }
    // mpirun may still be passing on what the ranks printed.
    for (Process &process : processes)
      while (!process.wait(20ms) && !interruption)
        ;
    return std::nullopt;
  }

private:
  void showMpirunLog() const {
    if (!mpirunLog)
      return;
    std::ostringstream text;
    text
        << std::ifstream("/proc/self/fd/" + to_string(mpirunLog.get())).rdbuf();
    std::cerr << text.str();
  }

  /// mpirun passes on the end of the rank that failed first, as a shell would.
  std::string describeEnd(int status) const {
    int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
    int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (throughMpirun && code > 128 && code < 128 + NSIG)
      signal = code - 128;
    if (signal == 0)
      return "with status " + to_string(code);
    return "of signal " + to_string(signal) + " (" + strsignal(signal) + ")";
  }

  /// An end that no lifeline tells of: that of a rank which never connected, or
  /// of mpirun itself.
  std::optional<Fault> findUnheardDeath() {
    for (int64_t rank = 0; rank < count; ++rank)
      if (std::optional<int> status = processOf(rank).wait();
          status && !listener.hasConnected(rank))
        return Fault{rank, Failure::kExitStatus,
                     "rank " + to_string(rank) + " died " +
                         describeEnd(*status) + " while starting"};
    if (std::optional<int> status = processes.front().wait();
        status && throughMpirun)
      return Fault{0, Failure::kExitStatus,
                   "mpirun died " + describeEnd(*status)};
    return std::nullopt;
  }

  Fault explain(Fault fault) {
    std::string rank = "rank " + to_string(fault.rank);
    if (fault.message.empty()) {
      // If the others were ended first, mpirun might report one of them.
      std::optional<int> status = processOf(fault.rank).wait(5s);
      fault.message = rank + " died" +
                      (status ? " " + describeEnd(*status) : "") +
                      (count > 1 ? "; the other ranks were stopped" : "");
    } else if (count > 1 && fault.status != InputError::kExitStatus) {
      fault.message = rank + ": " + fault.message;
    }
    return fault;
  }

  Process &processOf(int64_t rank) {
    return processes[throughMpirun ? 0 : rank];
  }

  int64_t count;
  bool throughMpirun;
  lifeline::Listener listener;
  /// mpirun's standard error, where it would repeat every fault at length. It
  /// is shown only when no rank can say what happened.
  FileDescriptor mpirunLog;
  std::deque<Process> processes;
};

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
  return launch(manifest.target, rankCount(manifest), toArguments(run),
                options);
}

int launch(format::Target target, int64_t ranks,
           std::vector<std::string> command, const LaunchOptions &options) {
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
  std::optional<Fault> fault =
      Ranks(target, ranks, command, output ? output.get() : STDOUT_FILENO)
          .supervise();
  if (!fault)
    return 0;
  std::cerr << "error: " + fault->message + "\n";
  return fault->status;
}

} // namespace kerf::runtime
