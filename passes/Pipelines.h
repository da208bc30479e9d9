// The phases of compilation, as lists of passes.

#ifndef KERF_PASSES_PIPELINES_H
#define KERF_PASSES_PIPELINES_H

#include <cstdint>
#include <string>

namespace mlir {
class DialectRegistry;
class OpPassManager;
} // namespace mlir

namespace kerf {

struct PrepareOptions {
  /// 0 leaves the model's own size.
  int64_t batch = 0, sequence = 0;
  bool train = true;
  bool bf16 = false;
  /// `adamw` or `sgd`.
  std::string optimizer = "adamw";
  /// Whether training applies the model's dropout.
  bool dropout = false;
  /// The devices that share out the experts, and the even shares of tokens that
  /// each can take; 0 is the worst case.
  int64_t ep = 1;
  double capacity = 0;
  /// Whether cheap values are computed again; other frameworks save them.
  bool rematerialize = true;
};

/// From a model as it is written to the blocks of simple ops, forward and
/// backward, that the planner reads.
void buildPreparePipeline(mlir::OpPassManager &passes,
                          const PrepareOptions &options);
/// From a planned model to one device's ops and collectives.
void buildPartitionPipeline(mlir::OpPassManager &passes);
/// To one program for each stage.
void buildStagePipeline(mlir::OpPassManager &passes);
/// To kernels, commands and arena offsets.
void buildLowerPipeline(mlir::OpPassManager &passes);

void registerDialects(mlir::DialectRegistry &registry);
/// Every pass and pipeline, for `kerf-opt`.
void registerPassesAndPipelines();

} // namespace kerf

#endif // KERF_PASSES_PIPELINES_H
