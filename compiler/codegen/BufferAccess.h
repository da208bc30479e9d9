// Loads and stores of one or several lanes, in the cheapest form that their
// addresses and masks allow.

#ifndef KERF_COMPILER_CODEGEN_BUFFERACCESS_H
#define KERF_COMPILER_CODEGEN_BUFFERACCESS_H

#include "compiler/codegen/LoopBuilder.h"

namespace kerf::codegen {

/// The first f32 goes to the upper half of the result.
inline constexpr llvm::StringLiteral kPtxRounding =
    "cvt.rn.bf16x2.f32 $0, $1, $2;";

struct BufferAccess {
  /// f32, bf16, i32 or i1.
  mlir::Type element;
  /// An `!llvm.ptr`, and the element that lane 0 touches.
  mlir::Value buffer, position;
  int64_t lanes = 1;
  /// For each lane, what to add to `position`. Null if lanes are consecutive.
  mlir::Value offsets = {};
  /// Where to touch memory: an i1 for all lanes, and a vector of i1. Either may
  /// be null.
  mlir::Value condition = {}, laneMask = {};
  /// Of the first lane's address or, with `offsets`, of each lane's.
  int64_t alignmentBytes = 1;
  /// Whether PTX's instruction, from sm_80 on, rounds a vector to bf16.
  bool hasPtxRounding = false;

  /// Lanes that are not read give zero.
  mlir::Value load(LoopBuilder &b) const;
  void store(LoopBuilder &b, mlir::Value value) const;
};

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_BUFFERACCESS_H
