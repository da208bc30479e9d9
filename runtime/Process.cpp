#include "runtime/Process.h"

#include "runtime/format/Error.h"

#include <csignal>
#include <filesystem>
#include <fstream>
#include <spawn.h>
#include <sys/wait.h>
#include <system_error>
#include <thread>
#include <unistd.h>

using namespace std::chrono_literals;

namespace kerf::runtime {

static std::vector<char *> toPointers(std::vector<std::string> &strings) {
  std::vector<char *> pointers(strings.size() + 1);
  for (size_t i = 0; i < strings.size(); ++i)
    pointers[i] = strings[i].data();
  return pointers;
}

/// mpirun gives each rank a process group of its own, so no one signal reaches
/// them all.
static void killDescendants(pid_t parent) {
  namespace fs = std::filesystem;
  std::error_code gone;
  for (fs::directory_iterator thread(
           "/proc/" + std::to_string(parent) + "/task", gone);
       thread != fs::directory_iterator(); thread.increment(gone)) {
    std::ifstream children(thread->path() / "children");
    for (pid_t child = 0; children >> child;) {
      killDescendants(child);
      kill(child, SIGKILL);
    }
  }
}

Process::Process(std::vector<std::string> arguments,
                 const Environment &environment, int standardOutput,
                 int standardError, std::span<const int> blockedSignals) {
  std::vector<std::string> variables;
  for (char **variable = environ; *variable; ++variable) {
    std::string text = *variable;
    if (!environment.contains(text.substr(0, text.find('='))))
      variables.push_back(text);
  }
  for (const auto &[name, value] : environment)
    if (value)
      variables.push_back(name + "=" + *value);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, standardOutput, STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, standardError, STDERR_FILENO);
  sigset_t blocked;
  sigemptyset(&blocked);
  for (int number : blockedSignals)
    sigaddset(&blocked, number);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  int error =
      posix_spawn(&id, arguments[0].c_str(), &actions, &attributes,
                  toPointers(arguments).data(), toPointers(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw Failure("cannot start " + arguments[0] + ": " +
                  std::generic_category().message(error));
}

Process::~Process() {
  if (wait())
    return;
  killDescendants(id);
  // A stopped process must continue to act on the request.
  kill(id, SIGTERM);
  kill(id, SIGCONT);
  if (wait(5s))
    return;
  killDescendants(id);
  kill(id, SIGKILL);
  waitpid(id, nullptr, 0);
}

std::optional<int> Process::wait(std::chrono::milliseconds patience) {
  auto deadline = std::chrono::steady_clock::now() + patience;
  while (!status) {
    // If the caller ignores SIGCHLD, this fails once the child has ended.
    int found = 0;
    if (waitpid(id, &found, WNOHANG) != 0)
      status = found;
    else if (std::chrono::steady_clock::now() >= deadline)
      break;
    else
      std::this_thread::sleep_for(5ms);
  }
  return status;
}

bool Process::isStopped() const {
  siginfo_t change = {};
  return !status &&
         waitid(P_PID, id, &change, WSTOPPED | WNOHANG | WNOWAIT) == 0 &&
         change.si_pid == id;
}

} // namespace kerf::runtime
