// Some ops of `@main` on their way into a function of their own.

#ifndef KERF_PASSES_PREPARE_PIECE_H
#define KERF_PASSES_PREPARE_PIECE_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/SymbolTable.h"

namespace kerf {

/// Whether an op is a splat or an iota. Each function gets its own copy, to be
/// cut as it needs.
bool isFree(mlir::Operation *op);

struct Piece {
  /// Of the other ops that `ops` use, the function computes again those that
  /// pass `isCopied`, and takes the values of the rest.
  Piece(llvm::ArrayRef<mlir::Operation *> ops,
        llvm::function_ref<bool(mlir::Operation *)> isCopied);

  /// Equal for two pieces if one function can stand for both.
  using Structure = std::vector<uintptr_t>;
  Structure structure() const;

  mlir::func::FuncOp createFunction(llvm::StringRef name,
                                    mlir::SymbolTable &symbols) const;
  /// Puts a call where the last op was, and erases the ops.
  mlir::func::CallOp replaceByCall(mlir::func::FuncOp function) const;

  llvm::SmallVector<mlir::Operation *> ops;
  /// The ops and the copies, in order.
  llvm::SmallVector<mlir::Operation *> body;
  llvm::SmallVector<mlir::Value> operands;
  /// The results that other ops use.
  llvm::SmallVector<mlir::Value> results;
};

} // namespace kerf

#endif // KERF_PASSES_PREPARE_PIECE_H
