#include "compiler/codegen/MachineCode.h"

#include "lld/Common/Driver.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace llvm;

namespace kerf::codegen {
namespace {

Expected<std::unique_ptr<TargetMachine>> createMachine(const Machine &machine) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    InitializeNativeTarget();
    InitializeNativeTargetAsmPrinter();
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });

  std::string error;
  Triple triple(machine.triple);
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    return createStringError(error);
  std::unique_ptr<MCSubtargetInfo> generic(
      target->createMCSubtargetInfo(machine.triple, "", ""));
  if (!generic->isCPUStringValid(machine.processor))
    return createStringError("'" + machine.processor +
                             "' is not an architecture that LLVM knows");
  return std::unique_ptr<TargetMachine>(
      target->createTargetMachine(triple, machine.processor, machine.features,
                                  TargetOptions(), Reloc::PIC_));
}

void optimize(Module &module, TargetMachine &machine) {
  // The vectors are already chosen. A CPU overlaps iterations by itself, but a
  // GPU thread has several loads in flight only if its loop is unrolled.
  PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = false;
  tuning.SLPVectorization = false;
  tuning.LoopUnrolling = machine.getTargetTriple().isNVPTX();

  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager callGraph;
  ModuleAnalysisManager modules;
  PassBuilder builder(&machine, tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(callGraph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, callGraph, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O2)
      .run(module, modules);
}

Error createTemporaryFile(StringRef suffix, SmallVectorImpl<char> &path) {
  if (std::error_code error =
          sys::fs::createTemporaryFile("kerf-kernels", suffix, path))
    return createStringError("cannot create a temporary file (" +
                             error.message() +
                             "); set TMPDIR to a folder that can be written");
  return Error::success();
}

} // namespace

Expected<std::string> compile(Module &module, const Machine &machine) {
  Expected<std::unique_ptr<TargetMachine>> created = createMachine(machine);
  if (!created)
    return created.takeError();
  TargetMachine &target = **created;
  module.setTargetTriple(target.getTargetTriple());
  module.setDataLayout(target.createDataLayout());
  if (!machine.tuning.empty())
    for (Function &function : module)
      if (!function.isDeclaration())
        function.addFnAttr("tune-cpu", machine.tuning);
  optimize(module, target);

  SmallString<0> code;
  raw_svector_ostream stream(code);
  legacy::PassManager passes;
  if (target.addPassesToEmitFile(passes, stream, nullptr,
                                 target.getTargetTriple().isNVPTX()
                                     ? CodeGenFileType::AssemblyFile
                                     : CodeGenFileType::ObjectFile))
    return createStringError("LLVM cannot emit code for " + machine.triple);
  passes.run(module);
  return std::string(code);
}

Expected<std::string> linkSharedObject(StringRef object) {
  SmallString<128> input, output;
  if (Error error = createTemporaryFile("o", input))
    return error;
  FileRemover removeInput(input);
  if (Error error = createTemporaryFile("so", output))
    return error;
  FileRemover removeOutput(output);
  if (Error error = writeToOutput(input, [&](raw_ostream &stream) {
        stream << object;
        return Error::success();
      }))
    return error;

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  std::string log;
  raw_string_ostream logStream(log);
  lld::Result result = lld::lldMain(
      {"ld.lld", "-shared", "--threads=1", input.c_str(), "-o", output.c_str()},
      logStream, logStream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return createStringError("linking failed: " + log);

  ErrorOr<std::unique_ptr<MemoryBuffer>> linked = MemoryBuffer::getFile(output);
  if (!linked)
    return createFileError(output, linked.getError());
  return (*linked)->getBuffer().str();
}

} // namespace kerf::codegen
