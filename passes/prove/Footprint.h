// What a command that computes reads and writes of its operands.

#ifndef KERF_PASSES_PROVE_FOOTPRINT_H
#define KERF_PASSES_PROVE_FOOTPRINT_H

#include "passes/prove/Executable.h"

namespace kerf::prove {

/// Some bytes of an operand. Those that are written may also be read.
struct Touch {
  unsigned operand = 0;
  int64_t start = 0, bytes = 0;
  bool writes = false;
};

using Footprint = llvm::SmallVector<Touch>;

/// For a launch, a GEMM, attention, a copy or a `dist.zero`.
Footprint footprintOf(const Executable &executable, mlir::Operation *command);

} // namespace kerf::prove

#endif // KERF_PASSES_PROVE_FOOTPRINT_H
