// A temporary folder that is removed even when the user interrupts: it may hold
// several copies of a model's weights.

#ifndef KERF_COMPILER_DRIVER_SCRATCHFOLDER_H
#define KERF_COMPILER_DRIVER_SCRATCHFOLDER_H

#include <map>
#include <string>

namespace kerf::driver {

class ScratchFolder {
public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder &) = delete;
  ScratchFolder &operator=(const ScratchFolder &) = delete;
  /// Passes on a signal that was put off.
  ~ScratchFolder();

  /// The path for `name`. Throws `Failure` if a signal has asked the process to
  /// end.
  std::string file(const std::string &name) const;

private:
  std::string path;
  std::map<int, void (*)(int)> previousHandlers;
};

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_SCRATCHFOLDER_H
