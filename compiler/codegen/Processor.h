// The processors that host code can be generated for.

#ifndef KERF_COMPILER_CODEGEN_PROCESSOR_H
#define KERF_COMPILER_CODEGEN_PROCESSOR_H

#include <optional>
#include <string>
#include <vector>

namespace kerf {

/// In LLVM's words.
struct Processor {
  /// What the code is scheduled for: `znver4`.
  std::string name;
  /// What it may use, and so requires: `avx2`.
  std::vector<std::string> features;
};

/// This one, with only the features that kernels gain most from, so that the
/// code runs on as many others as it can.
Processor hostProcessor();

/// One of `processorNames`, with all its vector extensions.
std::optional<Processor> findProcessor(const std::string &name);
/// Those of the host's architecture, and `native` for `hostProcessor`.
std::vector<std::string> processorNames();

} // namespace kerf

#endif // KERF_COMPILER_CODEGEN_PROCESSOR_H
