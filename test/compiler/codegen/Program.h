#ifndef KERF_TEST_COMPILER_CODEGEN_PROGRAM_H
#define KERF_TEST_COMPILER_CODEGEN_PROGRAM_H

#include "compiler/codegen/Codegen.h"
#include "dialects/exec/KernelOps.h"
#include "test/compiler/codegen/Buffer.h"

#include <ostream>

namespace kerf::test {

struct Target {
  std::string name;
  bool isGpu = false;
  std::vector<std::string> features;

  friend std::ostream &operator<<(std::ostream &out, const Target &target) {
    return out << target.name;
  }
};

/// The host with each vector width that it can run, and the emulated GPU.
std::vector<Target> getTargets();

/// Aborts if the text is not valid.
mlir::OwningOpRef<mlir::ModuleOp> parseKernels(llvm::StringRef text);

/// Kernels that have been compiled and loaded.
class Program {
public:
  Program(llvm::StringRef text, const Target &target);

  /// Zeros, aligned no better than the target requires.
  std::vector<Buffer> allocate(size_t kernel) const;
  /// `backwards` runs the tasks or threads one by one, from the last.
  void run(size_t kernel, llvm::ArrayRef<Buffer> buffers,
           bool backwards = false) const;

  std::vector<exec::KernelOp> kernels;

private:
  bool isGpu;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  std::vector<format::Kernel> entries;
  std::shared_ptr<void> library;
};

} // namespace kerf::test

#endif // KERF_TEST_COMPILER_CODEGEN_PROGRAM_H
