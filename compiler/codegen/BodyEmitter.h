// Emits a kernel's body inside whatever loops or threads a target sets up.

#ifndef KERF_COMPILER_CODEGEN_BODYEMITTER_H
#define KERF_COMPILER_CODEGEN_BODYEMITTER_H

#include "compiler/codegen/BufferAccess.h"
#include "compiler/codegen/KernelAnalysis.h"

namespace kerf::codegen {

struct MemoryTraits {
  /// What may be assumed of every buffer's address.
  int64_t alignmentBytes = 1;
  /// As in `BufferAccess`.
  bool hasPtxRounding = false;
};

/// Knows the indices of some loops, and the values emitted so far. A target
/// copies it on entering a loop or branch, so a copy holds only values that
/// dominate the place where it is used.
///
/// One loop may be spread over lanes. Values that differ between the lanes are
/// vectors, and the others stay scalars.
class BodyEmitter {
public:
  BodyEmitter(LoopBuilder &builder, const KernelAnalysis &analysis,
              mlir::ValueRange buffers, MemoryTraits traits);

  void bind(unsigned loop, mlir::Value index) { indices[loop] = index; }
  /// Lane i < `active` is at index `first + i`; the other lanes have no effect.
  /// `count` is a power of two that divides `first`.
  void bindLanes(unsigned loop, mlir::Value first, int64_t count,
                 int64_t active);
  /// For lanes that are all active, and start where the element of `aligned` is
  /// a multiple of `count`, whatever `first` is.
  void bindShiftedLanes(unsigned loop, mlir::Value first, int64_t count,
                        const Access &aligned);
  void bindResults(const Sweep &sweep, mlir::ValueRange results);

  /// Emits those of `ops` that are new, and whose loops and operands are known.
  /// Called before a loop, it hoists what is invariant.
  void emitKnown(llvm::ArrayRef<mlir::Operation *> ops);
  /// Emits the sweep at the current point. Returns its reductions' terms.
  Values emitPoint(const Sweep &sweep);

  mlir::Value lookup(mlir::Value value) const { return values.lookup(value); }

private:
  bool isKnown(mlir::Operation *op) const;
  mlir::Value emit(mlir::Operation *op);
  mlir::Value emitIndex(unsigned loop, bool firstLaneOnly);
  mlir::Value emitArithmetic(mlir::Operation *op);
  /// Null unless `op` is a comparison with one result for all lanes.
  mlir::Value emitUniformComparison(mlir::Operation *op);
  BufferAccess locate(const Access &access, bool valueVaries);
  int64_t getAlignmentBytes(const Access &access) const;
  mlir::Value getLaneSequence(mlir::Type element, int64_t step);
  /// Null if all lanes are active.
  mlir::Value getActiveMask();
  /// `value` in the active lanes and `filler` in the rest.
  mlir::Value fillInactive(mlir::Value value, mlir::Value filler);

  LoopBuilder &b;
  const KernelAnalysis &analysis;
  Values buffers;
  MemoryTraits traits;

  Values indices;
  std::optional<unsigned> laneLoop;
  int64_t lanes = 1, activeLanes = 1;
  /// Null unless the lanes are shifted.
  const Access *alignedAccess = nullptr;
  llvm::DenseMap<mlir::Value, mlir::Value> values;
};

} // namespace kerf::codegen

#endif // KERF_COMPILER_CODEGEN_BODYEMITTER_H
