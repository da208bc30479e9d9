// Builds the commands that act on buckets.

#ifndef KERF_PASSES_STATE_BUCKETBUILDER_H
#define KERF_PASSES_STATE_BUCKETBUILDER_H

#include "passes/state/Bucket.h"

#include "mlir/IR/Builders.h"

namespace kerf {

class BucketBuilder : public mlir::OpBuilder {
public:
  explicit BucketBuilder(mlir::SymbolTable &symbols)
      : OpBuilder(symbols.getOp()->getContext()), symbols(symbols) {}

  mlir::Value ref(dist::VariableOp variable);
  /// What lies at `offsetBytes` in `buffer`.
  mlir::Value view(mlir::Value buffer, int64_t offsetBytes, mlir::Type type);
  /// This device's chunk of a whole bucket, or of one that is only that.
  mlir::Value chunkOf(const Bucket &bucket, mlir::Value buffer);

  /// Starts a collective in the background, and returns its token.
  int64_t start(llvm::StringRef kind, mlir::Value source, mlir::Value target,
                const Axes &axes);
  /// Starts to reduce a whole bucket of gradients into this device's chunk of
  /// it.
  int64_t startScatter(const Bucket &bucket, mlir::Value gradients);
  /// Each stage has tokens of its own.
  void restartTokens() { nextToken = kFirstToken; }
  /// Empties `tokens`.
  void wait(llvm::SmallVectorImpl<int64_t> &tokens);

  /// Of a whole bucket of gradients: a weight's padding must stay zero, and
  /// add nothing to the norm.
  void clearPadding(const Bucket &bucket, mlir::Value gradients);
  void zero(mlir::Value buffer);
  void add(mlir::Value source, mlir::Value target);

  mlir::SymbolTable &symbols;

private:
  /// Calls a function that `writeBody` makes, once for each name and type.
  void call(llvm::StringRef name, mlir::Type key, mlir::ValueRange buffers,
            llvm::function_ref<void(mlir::ValueRange)> writeBody);
  void clearPadding(mlir::Value buffer, mlir::RankedTensorType global);

  /// Those below are a SUMMA's.
  static constexpr int64_t kFirstToken = 8;
  int64_t nextToken = kFirstToken;
  llvm::DenseMap<std::pair<llvm::StringRef, mlir::Type>, mlir::func::FuncOp>
      functions;
};

} // namespace kerf

#endif // KERF_PASSES_STATE_BUCKETBUILDER_H
