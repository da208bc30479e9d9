// The `.kerf` file: a manifest, the code of its kernels, and files that travel
// with the model.

#ifndef KERF_RUNTIME_FORMAT_EXECUTABLE_H
#define KERF_RUNTIME_FORMAT_EXECUTABLE_H

#include "runtime/format/Manifest.h"

#include <filesystem>
#include <map>
#include <string>

namespace kerf::format {

inline constexpr int64_t kExecutableVersion = 1;

struct Executable {
  Manifest manifest;
  /// A shared object for a CPU, PTX text for CUDA.
  std::string code;
  /// Written beside the weights by `--save`, such as `config.json`.
  std::map<std::string, std::string> files;
  /// The plan that was compiled, as JSON.
  std::string plan;
  /// Of the file that it was read from. Writing ignores it.
  std::string checksum;
};

/// Throws `InputError` if the file is not a whole, valid executable.
Executable readExecutable(const std::filesystem::path &path);

/// The file appears whole or not at all.
void writeExecutable(const Executable &executable,
                     const std::filesystem::path &path);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_EXECUTABLE_H
