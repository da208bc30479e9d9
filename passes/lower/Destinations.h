// Finds the values that can be computed right in the buffer that they are
// returned in or stored to, which saves a buffer and a copy.

#ifndef KERF_PASSES_LOWER_DESTINATIONS_H
#define KERF_PASSES_LOWER_DESTINATIONS_H

#include "mlir/IR/BuiltinOps.h"

namespace kerf {

/// Whether the one op that uses a value may overwrite it.
bool isDisposable(mlir::Value value);

class DestinationFinder {
public:
  explicit DestinationFinder(mlir::ModuleOp module);

  /// The buffer of each such value in a function, whose results go to
  /// `resultBuffers`. The `dist.ref`s that it names move to the top.
  llvm::DenseMap<mlir::Value, mlir::Value>
  find(mlir::Block &body, mlir::ValueRange resultBuffers) const;

private:
  /// The variable that holds a variable's bytes: its bucket, or else itself.
  mlir::StringAttr storageOf(mlir::StringAttr variable) const;

  llvm::DenseMap<mlir::StringAttr, mlir::StringAttr> buckets;
  /// The storage that some collective may reach by itself, or through a view or
  /// a call.
  llvm::DenseSet<mlir::StringAttr> exposed;
};

} // namespace kerf

#endif // KERF_PASSES_LOWER_DESTINATIONS_H
