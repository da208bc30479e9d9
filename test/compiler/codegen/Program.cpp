#include "test/compiler/codegen/Program.h"

#include "test/emulator/HostCode.h"
#include "test/emulator/Threads.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"

#include <dlfcn.h>
#include <fstream>

using namespace mlir;

namespace kerf::test {

std::vector<Target> getTargets() {
  std::vector<std::string> features = hostProcessor().features;
  std::vector<Target> targets = {{"host", false, features}, {"gpu", true}};
  if (llvm::is_contained(features, "avx512f"))
    targets.push_back({"avx2", false, {"avx2", "fma"}});
  if (!features.empty())
    targets.push_back({"sse2", false});
  return targets;
}

OwningOpRef<ModuleOp> parseKernels(StringRef text) {
  static MLIRContext context(MLIRContext::Threading::DISABLED);
  context.loadDialect<exec::ExecDialect>();
  auto module = parseSourceString<ModuleOp>(text, &context);
  if (!module)
    llvm::report_fatal_error("the test's kernels are not valid");
  return module;
}

Program::Program(StringRef text, const Target &target)
    : isGpu(target.isGpu), module(parseKernels(text)) {
  llvm::append_range(kernels, module->getOps<exec::KernelOp>());
  FailureOr<KernelCode> code =
      isGpu
          ? emulator::compileGpuKernelsForHost(*module, /*optimize=*/true)
          : generateHostCode(*module, {hostProcessor().name, target.features});
  SmallString<128> path;
  if (failed(code) ||
      llvm::sys::fs::createTemporaryFile("kerf-test", "so", path))
    llvm::report_fatal_error("cannot compile the test's kernels");
  llvm::FileRemover remover(path);
  std::ofstream(path.c_str(), std::ios::binary) << code->code;
  void *handle = dlopen(path.c_str(), RTLD_NOW);
  if (!handle)
    llvm::report_fatal_error(dlerror());
  library.reset(handle, dlclose);
  entries = code->kernels;
}

std::vector<Buffer> Program::allocate(size_t kernel) const {
  std::vector<Buffer> buffers;
  for (Type type : kernels[kernel]->getRegion(0).getArgumentTypes())
    buffers.emplace_back(cast<MemRefType>(type), isGpu ? 16 : 1);
  return buffers;
}

void Program::run(size_t kernel, ArrayRef<Buffer> buffers,
                  bool backwards) const {
  SmallVector<void *> arguments;
  for (const Buffer &buffer : buffers)
    arguments.push_back(buffer.data());
  const format::Kernel &entry = entries[kernel];
  if (isGpu)
    return emulator::runGrid(*emulator::findKernel(library.get(), entry.name),
                             {static_cast<unsigned>(entry.grid[0])},
                             {static_cast<unsigned>(entry.block[0])},
                             arguments.data(), backwards);

  void *symbol = dlsym(library.get(), entry.name.c_str());
  auto *function =
      reinterpret_cast<void (*)(void *const *, int64_t, int64_t)>(symbol);
  if (!backwards)
    return function(arguments.data(), 0, entry.grid[0]);
  for (int64_t task = entry.grid[0]; task-- > 0;)
    function(arguments.data(), task, task + 1);
}

} // namespace kerf::test
