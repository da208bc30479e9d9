#include "compiler/codegen/Pipeline.h"

#include "compiler/codegen/Codegen.h"
#include "compiler/codegen/KernelAnalysis.h"
#include "compiler/codegen/Passes.h"
#include "dialects/exec/KernelOps.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Pass/PassManager.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;

namespace kerf::codegen {
namespace {

#define GEN_PASS_REGISTRATION
#include "compiler/codegen/Passes.h.inc"

/// A name that PTX allows, and that neither libc nor another kernel has.
std::string getEntryName(StringRef symbol, size_t position) {
  std::string name = "k" + std::to_string(position) + "_";
  for (char c : symbol)
    name += llvm::isAlnum(c) ? c : '_';
  return name;
}

OwningOpRef<ModuleOp> copyKernels(ModuleOp module) {
  OwningOpRef<ModuleOp> copy = ModuleOp::create(module.getLoc());
  for (auto [position, kernel] :
       llvm::enumerate(module.getOps<exec::KernelOp>())) {
    exec::KernelOp clone = kernel.clone();
    clone.setSymName(getEntryName(kernel.getSymName(), position));
    copy->push_back(clone);
  }
  return copy;
}

format::Kernel describe(LLVM::LLVMFuncOp function) {
  format::Kernel kernel{function.getName().str()};
  kernel.grid[0] =
      function->getAttrOfType<IntegerAttr>(kGridAttribute).getInt();
  if (auto block = function->getAttrOfType<IntegerAttr>(kBlockAttribute))
    kernel.block[0] = block.getInt();
  return kernel;
}

FailureOr<LoweredKernels> lower(ModuleOp module, std::unique_ptr<Pass> toLoops,
                                const ExpandMathPassOptions &mathOptions,
                                llvm::LLVMContext &llvmContext) {
  DialectRegistry registry;
  registerCodegenDialects(registry);
  module.getContext()->appendDialectRegistry(registry);

  PassManager passes(module.getContext());
  passes.addPass(createSimplifyLoopsPass());
  passes.addPass(std::move(toLoops));
  passes.addPass(createExpandMathPass(mathOptions));
  passes.addPass(createConvertVectorToLLVMPass());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createUBToLLVMConversionPass());
  passes.addPass(createConvertControlFlowToLLVMPass());
  OwningOpRef<ModuleOp> copy = copyKernels(module);
  if (failed(passes.run(*copy)))
    return failure();

  LoweredKernels lowered;
  for (auto [kernel, function] : llvm::zip_equal(
           module.getOps<exec::KernelOp>(), copy->getOps<LLVM::LLVMFuncOp>())) {
    lowered.kernels.push_back(describe(function));
    lowered.kernels.back().movedBytes = KernelAnalysis(kernel).getMovedBytes();
  }
  lowered.module = translateModuleToLLVMIR(*copy, llvmContext, "kernels");
  if (!lowered.module)
    return failure();
  return lowered;
}

} // namespace

FailureOr<LoweredKernels> lowerForHost(ModuleOp module, unsigned vectorWidth,
                                       llvm::LLVMContext &context) {
  return lower(module, createLowerToHostPass({.vectorWidth = vectorWidth}),
               {.nativeExp2 = false}, context);
}

FailureOr<LoweredKernels> lowerForGpu(ModuleOp module, unsigned capability,
                                      llvm::LLVMContext &context) {
  return lower(module, createLowerToGpuPass({.capability = capability}),
               {.nativeExp2 = true}, context);
}

} // namespace kerf::codegen

void kerf::registerCodegenPasses() { codegen::registerKernelPasses(); }

void kerf::registerCodegenDialects(DialectRegistry &registry) {
  registry.insert<exec::ExecDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect, vector::VectorDialect>();
  // These add the LLVM and NVVM dialects too.
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
}
