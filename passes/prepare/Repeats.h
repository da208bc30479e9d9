// Which parts of a chain of ops are its layers.

#ifndef KERF_PASSES_PREPARE_REPEATS_H
#define KERF_PASSES_PREPARE_REPEATS_H

#include "passes/prepare/OpChain.h"

namespace kerf {

/// Two or more stretches of a chain that have the same tokens.
using Repeat = std::vector<llvm::ArrayRef<mlir::Operation *>>;

/// No two overlap. Most are runs, in which each stretch works on what the one
/// before it gives, and which are cut where the fewest bytes cross. The others
/// are what stands between those runs, where that repeats too.
std::vector<Repeat> findRepeats(const OpChain &chain, const Origins &origins);

} // namespace kerf

#endif // KERF_PASSES_PREPARE_REPEATS_H
