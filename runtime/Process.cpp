#include "runtime/Process.h"

#include "runtime/format/Error.h"

#include <csignal>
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

Process::Process(std::vector<std::string> arguments,
                 const Environment &environment, int standardOutput,
                 int standardError) {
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
  int error =
      posix_spawn(&id, arguments[0].c_str(), &actions, nullptr,
                  toPointers(arguments).data(), toPointers(variables).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    throw Failure("cannot start " + arguments[0] + ": " +
                  std::generic_category().message(error));
}

Process::~Process() {
  if (wait())
    return;
  // A stopped process must continue to act on the request.
  kill(id, SIGTERM);
  kill(id, SIGCONT);
  if (wait(5s))
    return;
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

} // namespace kerf::runtime
