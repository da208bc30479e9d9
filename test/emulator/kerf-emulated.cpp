// `kerf`, but its CUDA executables hold code for the emulator in place of PTX.

#include "compiler/driver/CommandLine.h"
#include "test/emulator/HostCode.h"

/// The linker sends the calls of `kerf::generatePtx` here.
mlir::FailureOr<kerf::KernelCode> generateInPlaceOfPtx(
    mlir::ModuleOp module,
    llvm::StringRef architecture) asm("__wrap_" KERF_GENERATE_PTX);

mlir::FailureOr<kerf::KernelCode>
generateInPlaceOfPtx(mlir::ModuleOp module, llvm::StringRef architecture) {
  auto code =
      kerf::emulator::compileGpuKernelsForHost(module, /*optimize=*/false);
  if (mlir::succeeded(code))
    code->requirements = {architecture.str()};
  return code;
}

int main(int argc, char **argv) {
  return kerf::driver::runCommandLine(argc, argv);
}
