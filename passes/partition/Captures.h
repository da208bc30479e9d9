// Carries values from a function to another that is cut out of it and runs
// later.

#ifndef KERF_PASSES_PARTITION_CAPTURES_H
#define KERF_PASSES_PARTITION_CAPTURES_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/IRMapping.h"

namespace kerf {

/// Where the later function's call finds an argument, in the earlier one's.
struct Capture {
  enum class From : uint8_t { Operand, Result, GradientOfOperand };
  From from;
  unsigned index;
};

class Captures {
public:
  /// Copies of the ops that `isReplayed` picks get the `dist.recompute`
  /// attribute `mark`.
  Captures(mlir::func::FuncOp earlier, mlir::func::FuncOp later,
           bool (*isReplayed)(mlir::Operation *) = nullptr,
           mlir::StringAttr mark = {})
      : earlier(earlier), later(later), isReplayed(isReplayed), mark(mark) {}

  /// `value` as the later function has it. What costs nothing or is replayed is
  /// computed at `builder`, the first time. Anything else becomes an argument,
  /// and if need be a result of the earlier function.
  mlir::Value get(mlir::OpBuilder &builder, mlir::Value value);
  mlir::Value addArgument(mlir::Type type, Capture capture);

  /// Updates both functions, and says where the new arguments come from.
  llvm::SmallVector<Capture> finish() &&;

private:
  mlir::func::FuncOp earlier, later;
  bool (*isReplayed)(mlir::Operation *);
  mlir::StringAttr mark;
  mlir::IRMapping known;
  llvm::SmallVector<Capture> captures;
};

/// An empty private function that stands after `earlier`.
mlir::func::FuncOp createLaterFunction(mlir::SymbolTable &symbols,
                                       mlir::func::FuncOp earlier,
                                       const llvm::Twine &name);

} // namespace kerf

#endif // KERF_PASSES_PARTITION_CAPTURES_H
