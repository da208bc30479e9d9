#include "passes/Pipelines.h"
#include "passes/Passes.h"

#include "mlir/Pass/PassManager.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace kerf {
namespace {

#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

struct PrepareFlags : PassPipelineOptions<PrepareFlags> {
  Option<int64_t> batch{*this, "batch",
                        llvm::cl::desc("Rows in the global batch")};
  Option<int64_t> sequence{*this, "sequence",
                           llvm::cl::desc("Positions in a row")};
  Option<bool> train{*this, "train",
                     llvm::cl::desc("Train, or run forward only"),
                     llvm::cl::init(true)};
  Option<bool> bf16{*this, "bf16", llvm::cl::desc("Compute in bf16")};
  Option<std::string> optimizer{*this, "optimizer",
                                llvm::cl::desc("adamw or sgd"),
                                llvm::cl::init("adamw")};
  Option<bool> dropout{*this, "dropout",
                       llvm::cl::desc("Apply the model's dropout")};
  Option<int64_t> ep{*this, "ep",
                     llvm::cl::desc("Devices that share out the experts"),
                     llvm::cl::init(1)};
};

} // namespace

void buildPreparePipeline(OpPassManager &passes,
                          const PrepareOptions &options) {
  passes.addPass(createCheckModel({options.train}));
  bool drops = options.train && options.dropout;
  if (!drops)
    passes.addPass(createRemoveDropout());
  passes.addPass(createInlineHelpers());
  // Before resizing: a dimension of size 1 loses its tag in a reshape.
  passes.addPass(createInferPorts());
  passes.addPass(createSetSizes({options.batch, options.sequence}));
  // After resizing: a sum over n, divided by n, is a mean at one size only.
  passes.addPass(createRecognizeComposites());
  passes.addPass(createAbsorbViews());
  passes.addPass(createFoldRepeats());
  if (drops)
    passes.addPass(createKeyDropout());
  if (options.bf16)
    passes.addPass(createMixPrecision());
  passes.addPass(createOutlineBlocks());
  passes.addPass(createSortTokens({options.ep, options.capacity}));
  passes.addPass(createSpecializeBlocks({options.train}));
  passes.addPass(createShareValues());
  if (options.train) {
    passes.addPass(createDifferentiate());
    passes.addPass(createAddOptimizer({options.optimizer}));
  }
  passes.addPass(createDecompose());
  if (options.train && options.rematerialize)
    passes.addPass(createRematerialize());
}

void buildPartitionPipeline(OpPassManager &passes) {
  passes.addPass(createInsertReshards());
  passes.addPass(createLowerReshards());
  passes.addPass(createLocalize());
  passes.addPass(createCanonicalizerPass());
  passes.addPass(createClosePullbacks());
  passes.addPass(createJoinProducts());
  passes.addPass(createChunkRows());
  passes.addPass(createSplitWeightGradients());
}

void buildStagePipeline(OpPassManager &passes) {
  passes.addPass(createFormStages());
  passes.addPass(createBucketParameters());
  passes.addPass(createExpandUpdates());
  passes.addPass(createUndropEvaluation());
}

void buildLowerPipeline(OpPassManager &passes) {
  passes.addPass(createLowerRouting());
  passes.addPass(createPackOperands());
  passes.addPass(createFuse());
  passes.addPass(createBufferize());
  passes.addPass(createReuseBuffers());

  passes.addPass(createOverlapCollectives());
  passes.addPass(createPlanArena());
  passes.addPass(createProveCollectives());
  passes.addPass(createProveNoRaces());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<graph::GraphDialect, dist::DistDialect, exec::ExecDialect,
                  func::FuncDialect>();
}

void registerPassesAndPipelines() {
  registerKerfPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  PassPipelineRegistration<PrepareFlags>(
      "kerf-prepare", "From a model to the blocks that the planner reads",
      [](OpPassManager &passes, const PrepareFlags &flags) {
        buildPreparePipeline(passes, {flags.batch, flags.sequence, flags.train,
                                      flags.bf16, flags.optimizer,
                                      flags.dropout, flags.ep});
      });
  PassPipelineRegistration<>(
      "kerf-partition",
      "From a planned model to one device's ops and collectives",
      buildPartitionPipeline);
  PassPipelineRegistration<>("kerf-stage", "To one program for each stage",
                             buildStagePipeline);
  PassPipelineRegistration<>("kerf-lower",
                             "To kernels, commands and arena offsets",
                             buildLowerPipeline);
}

} // namespace kerf
