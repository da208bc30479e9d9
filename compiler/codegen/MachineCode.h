// LLVM's optimiser and back ends, and the linker.

#ifndef KERF_COMPILER_CODEGEN_MACHINECODE_H
#define KERF_COMPILER_CODEGEN_MACHINECODE_H

#include "llvm/ADT/StringRef.h"
#include "llvm/Support/Error.h"

#include <string>

namespace llvm {
class Module;
} // namespace llvm

namespace kerf::codegen {

/// In LLVM's words: `x86_64-linux-gnu`, `x86-64`, `+avx,+avx2`, `znver4`.
struct Machine {
  std::string triple, processor, features;
  /// The processor to schedule for, if not `processor`.
  std::string tuning;
};

/// Optimises `module`, and returns an object file or, for a GPU, PTX.
llvm::Expected<std::string> compile(llvm::Module &module,
                                    const Machine &machine);

/// Links with the lld inside this program, so no tool need be installed.
llvm::Expected<std::string> linkSharedObject(llvm::StringRef object);

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_MACHINECODE_H
