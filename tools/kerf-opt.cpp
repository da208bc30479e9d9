// Runs Kerf's passes on a file, as mlir-opt runs MLIR's.

#include "compiler/codegen/Codegen.h"
#include "passes/Pipelines.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/CommandLine.h"

int main(int argc, char **argv) {
  mlir::DialectRegistry registry;
  kerf::registerDialects(registry);
  kerf::registerCodegenDialects(registry);
  kerf::registerPassesAndPipelines();
  kerf::registerCodegenPasses();
  llvm::cl::AddExtraVersionPrinter(
      [](llvm::raw_ostream &out) { out << "kerf-opt " KERF_VERSION "\n"; });
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Kerf's passes\n", registry));
}
