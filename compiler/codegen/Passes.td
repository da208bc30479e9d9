#ifndef KERF_CODEGEN_PASSES_TD
#define KERF_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

def SimplifyLoopsPass : Pass<"exec-simplify-loops", "::mlir::ModuleOp"> {
  let summary = "Drops a kernel's unit loops and merges its contiguous ones";
  let description = [{
    Two neighbouring loops become one if both are parallel or both reduce, every
    access steps through them as through one, and no `exec.index` names either.
  }];
}

def LowerToHostPass : Pass<"exec-lower-to-host", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel into a function of vector loops";
  let description = [{
    The function runs the tasks `[begin, end)` of the `exec.grid` that it is
    tagged with. A reduction never spans tasks, so the result does not depend on
    how threads share them.
  }];
  let options = [
    Option<"vectorWidth", "vector-width", "unsigned", "16",
           "How many f32 fit in a register; a power of two">];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect",
    "::mlir::scf::SCFDialect", "::mlir::vector::VectorDialect"];
}

def LowerToGpuPass : Pass<"exec-lower-to-gpu", "::mlir::ModuleOp"> {
  let summary = "Turns each kernel into the function of one GPU thread";
  let description = [{
    The function is tagged with the `exec.grid` and `exec.block` to launch it
    with. Where blocks share a reduction, the last to finish combines their
    results in a fixed order, so no result depends on which that is.
  }];
  let options = [
    Option<"capability", "capability", "unsigned", "80",
           "The oldest architecture that must run it: 80 for sm_80">];
  let dependentDialects = [
    "::mlir::LLVM::LLVMDialect",
    "::mlir::NVVM::NVVMDialect", "::mlir::scf::SCFDialect",
    "::mlir::vector::VectorDialect"];
}

def ExpandMathPass : Pass<"exec-expand-math", "::mlir::ModuleOp"> {
  let summary = "Replaces transcendental functions with arithmetic";
  let description = [{
    Runs on the functions that kernels have become. Afterwards they need neither
    libm nor libdevice.
  }];
  let options = [
    Option<"nativeExp2", "native-exp2", "bool", "false",
           "Build exp from a GPU's exp2 instruction">];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect",
    "::mlir::vector::VectorDialect"];
}

#endif // KERF_CODEGEN_PASSES_TD
