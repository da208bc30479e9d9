#include "runtime/LocalRanks.h"

#include "runtime/format/Error.h"

#include <csignal>
#include <cstring>
#include <fstream>
#include <iostream>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/wait.h>

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using std::to_string;

namespace kerf::runtime {
namespace {

using format::FileDescriptor;
using lifeline::Fault;

/// On top of the timeout, for the first rank to be loaded on a busy host.
constexpr double kFirstStartSeconds = 60;

/// On these mpirun would kill its ranks before they have saved, and a terminal
/// or a scheduler sends them to every process of the job.
constexpr std::array kHiddenFromMpirun = {SIGTERM, SIGINT, SIGHUP};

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

std::string nameOf(int64_t rank) { return "rank " + to_string(rank); }

} // namespace

LocalRanks::LocalRanks(format::Target target, int64_t count,
                       const std::vector<std::string> &command,
                       int standardOutput, double timeoutSeconds)
    : count(count), throughMpirun(target == format::Target::Cpu && count > 1),
      timeoutSeconds(timeoutSeconds), listener(standardOutput) {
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
                           mpirunLog ? mpirunLog.get() : STDERR_FILENO,
                           kHiddenFromMpirun);
    return;
  }
  if (target == format::Target::Cuda)
    environment["NCCL_COMM_ID"] = freeLoopbackAddress();
  environment["WORLD_SIZE"] = environment["LOCAL_WORLD_SIZE"] =
      to_string(count);
  for (int64_t rank = 0; rank < count; ++rank) {
    environment["RANK"] = environment["LOCAL_RANK"] = to_string(rank);
    processes.emplace_back(command, environment, standardOutput, STDERR_FILENO);
  }
}

LocalRanks::~LocalRanks() {
  if (haveSucceeded()) {
    auto deadline =
        std::chrono::steady_clock::now() + std::min(timeoutSeconds, 10.0) * 1s;
    for (Process &process : processes)
      process.wait(std::chrono::ceil<std::chrono::milliseconds>(
          deadline - std::chrono::steady_clock::now()));
  }
  listener.hangUp();
  processes.clear();
  listener.removePartialFiles();
}

std::optional<Fault> LocalRanks::poll() {
  // What a process said before it ended must be heard before it is judged.
  bool ended = findUnheardDeath().has_value();
  if (std::optional<Fault> fault = listener.poll())
    return fault;
  if (haveSucceeded())
    return std::nullopt;
  if (std::optional<Fault> death = ended ? findUnheardDeath() : std::nullopt)
    return death;
  return findSilence();
}

/// An end that no lifeline tells of: that of a rank which never connected, or
/// of mpirun itself.
std::optional<Fault> LocalRanks::findUnheardDeath() {
  for (int64_t rank = 0; rank < count; ++rank)
    if (processOf(rank).wait() && !listener.hasConnected(rank))
      return Fault{Fault::Kind::Death, rank};
  if (throughMpirun && processes.front().wait())
    return Fault{Fault::Kind::Death, std::nullopt};
  return std::nullopt;
}

std::optional<Fault> LocalRanks::findSilence() {
  if (std::optional<int64_t> rank = listener.findSilentRank(timeoutSeconds))
    return Fault{Fault::Kind::Silence, rank};

  auto isLate = [&](double since) {
    return seconds() - since > timeoutSeconds;
  };
  // Ranks cannot start or end while mpirun is stopped, but they go on beating.
  auto stopped = std::ranges::find_if(processes, &Process::isStopped);
  if (stopped == processes.end())
    allRunningAt = seconds();
  else if (isLate(allRunningAt))
    return Fault{Fault::Kind::Silence,
                 throughMpirun ? std::nullopt
                               : std::optional(stopped - processes.begin())};

  if (isLate(listener.lastArrival().value_or(kFirstStartSeconds)))
    for (int64_t rank = 0; rank < count; ++rank)
      if (!listener.hasConnected(rank))
        return Fault{Fault::Kind::Silence, rank};
  return std::nullopt;
}

/// mpirun passes on the end of the rank that failed first, as a shell would.
std::string LocalRanks::describeEnd(int status) const {
  int code = WIFEXITED(status) ? WEXITSTATUS(status) : 0;
  int signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  if (throughMpirun && code > 128 && code < 128 + NSIG)
    signal = code - 128;
  if (signal == 0)
    return "with status " + to_string(code);
  return "of signal " + to_string(signal) + " (" + strsignal(signal) + ")";
}

std::string LocalRanks::explain(const Fault &fault) {
  std::string who = fault.rank ? nameOf(*fault.rank) : "mpirun";
  if (fault.kind == Fault::Kind::InputError)
    return fault.message;
  if (fault.kind == Fault::Kind::Failure)
    return (count > 1 ? who + ": " : "") + fault.message;

  bool wasHeard = fault.rank && listener.hasConnected(*fault.rank);
  std::string end = wasHeard && count > 1     ? "; the other ranks were stopped"
                    : fault.rank && !wasHeard ? " while starting"
                                              : "";
  if (fault.kind == Fault::Kind::Silence)
    return who + " gave no sign of life for " +
           describeTimeout(timeoutSeconds) + end;

  // If the others were ended first, mpirun might report one of them.
  std::optional<int> status = processOf(fault.rank.value_or(0)).wait(5s);
  if (!wasHeard && mpirunLog) {
    std::ostringstream log;
    log << std::ifstream("/proc/self/fd/" + to_string(mpirunLog.get())).rdbuf();
    std::cerr << log.str();
  }
  return who + " died" + (status ? " " + describeEnd(*status) : "") + end;
}

} // namespace kerf::runtime
