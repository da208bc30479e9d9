#include "compiler/codegen/Codegen.h"

#include "compiler/codegen/MachineCode.h"
#include "compiler/codegen/Pipeline.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/Triple.h"

using namespace mlir;

namespace kerf {

static bool isX86Host() {
  return llvm::Triple(llvm::sys::getProcessTriple()).isX86();
}

static FailureOr<KernelCode> package(ModuleOp module,
                                     llvm::Expected<std::string> code,
                                     std::vector<format::Kernel> kernels,
                                     std::vector<std::string> requirements) {
  if (!code)
    return emitError(module.getLoc(), "cannot generate kernels: ")
           << llvm::toString(code.takeError());
  return KernelCode{std::move(*code), std::move(kernels),
                    std::move(requirements)};
}

FailureOr<KernelCode> generateHostCode(ModuleOp module,
                                       const Processor &processor) {
  const std::vector<std::string> &features = processor.features;
  unsigned vectorWidth = llvm::is_contained(features, "avx512f") ? 16
                         : llvm::is_contained(features, "avx")   ? 8
                                                                 : 4;
  llvm::LLVMContext context;
  FailureOr<codegen::LoweredKernels> lowered =
      codegen::lowerForHost(module, vectorWidth, context);
  if (failed(lowered))
    return failure();

  codegen::Machine machine{
      .triple = llvm::sys::getProcessTriple(),
      .processor = isX86Host() ? "x86-64" : "generic",
      .features = features.empty() ? "" : "+" + llvm::join(features, ",+"),
      .tuning = processor.name};
  llvm::Expected<std::string> code =
      codegen::compile(*lowered->module, machine);
  if (code)
    code = codegen::linkSharedObject(*code);
  return package(module, std::move(code), std::move(lowered->kernels),
                 features);
}

FailureOr<KernelCode> generatePtx(ModuleOp module, StringRef architecture) {
  llvm::LLVMContext context;
  // A name that is not sm_N is refused below.
  unsigned capability = 0;
  architecture.substr(3).consumeInteger(10, capability);
  FailureOr<codegen::LoweredKernels> lowered =
      codegen::lowerForGpu(module, capability, context);
  if (failed(lowered))
    return failure();

  // LLVM then writes the oldest PTX version that has the architecture, which
  // the most drivers can read.
  codegen::Machine machine{.triple = "nvptx64-nvidia-cuda",
                           .processor = architecture.str()};
  llvm::Expected<std::string> code =
      codegen::compile(*lowered->module, machine);
  return package(module, std::move(code), std::move(lowered->kernels),
                 {architecture.str()});
}

} // namespace kerf
