#include "compiler/driver/ScratchFolder.h"

#include "runtime/format/Error.h"

#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>

namespace kerf::driver {

static volatile std::sig_atomic_t pendingSignal = 0;

ScratchFolder::ScratchFolder()
    : path(std::filesystem::temp_directory_path() / "kerf-XXXXXX") {
  if (!mkdtemp(path.data()))
    throw Failure("cannot create " + path + ": " + std::strerror(errno) +
                  "; set TMPDIR");
  for (int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    previousHandlers[number] =
        std::signal(number, [](int caught) { pendingSignal = caught; });
    if (previousHandlers[number] == SIG_IGN)
      std::signal(number, SIG_IGN);
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
  for (auto [number, handler] : previousHandlers)
    std::signal(number, handler);
  if (pendingSignal)
    std::raise(pendingSignal);
}

std::string ScratchFolder::file(const std::string &name) const {
  if (pendingSignal)
    throw Failure("interrupted");
  return path + "/" + name;
}

} // namespace kerf::driver
