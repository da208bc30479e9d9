// The generated kernels of an executable, loaded into this process.

#ifndef KERF_RUNTIME_CPU_KERNELS_H
#define KERF_RUNTIME_CPU_KERNELS_H

#include "runtime/format/FileDescriptor.h"
#include "runtime/format/Manifest.h"

#include <memory>
#include <span>
#include <string_view>

namespace kerf::runtime::cpu {

class Kernels {
public:
  /// Throws `InputError` if `code` is not a shared object with these kernels.
  Kernels(std::string_view code, std::span<const format::Kernel> kernels);

  /// Shares the kernel's tasks among the threads.
  void launch(int64_t kernel, std::span<void *const> arguments) const;

private:
  struct Entry {
    void (*function)(void *const *arguments, int64_t begin, int64_t end);
    int64_t tasks;
  };

  /// The loader knows a library by its path, so the descriptor in that path
  /// must not be reused while the library is loaded.
  format::FileDescriptor file;
  std::shared_ptr<void> library;
  std::vector<Entry> entries;
};

/// Throws `InputError` if this processor lacks one of LLVM's `features`.
void requireFeatures(std::span<const std::string> features);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_KERNELS_H
