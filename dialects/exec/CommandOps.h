// The commands of an executable.

#ifndef KERF_DIALECTS_EXEC_COMMANDOPS_H
#define KERF_DIALECTS_EXEC_COMMANDOPS_H

#include "dialects/exec/KernelOps.h"

#define GET_OP_CLASSES
#include "dialects/exec/CommandOps.h.inc"

namespace kerf::exec {

/// In bytes: an `exec.alloc`'s place in its frame, a callee's frame in its
/// caller's, and a variable's or a stage's frame in the arena.
inline constexpr llvm::StringLiteral kOffsetAttr = "exec.offset";
/// The size of a function's frame, of a variable's slot, or of a stage's arena.
inline constexpr llvm::StringLiteral kBytesAttr = "exec.bytes";

} // namespace kerf::exec

#endif // KERF_DIALECTS_EXEC_COMMANDOPS_H
