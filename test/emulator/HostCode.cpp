#include "test/emulator/HostCode.h"

#include "compiler/codegen/BufferAccess.h"
#include "compiler/codegen/GpuSchedule.h"
#include "compiler/codegen/MachineCode.h"
#include "compiler/codegen/Pipeline.h"
#include "dialects/exec/KernelOps.h"
#include "test/emulator/Kernel.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/TargetParser/Host.h"

using namespace llvm;

namespace kerf::emulator {
namespace {

Value *defineRegister(Function &intrinsic, size_t offset) {
  Module &module = *intrinsic.getParent();
  Function *reader = Function::Create(intrinsic.getFunctionType(),
                                      Function::InternalLinkage, "", module);
  IRBuilder<> b(BasicBlock::Create(module.getContext(), "", reader));
  Value *registers = module.getOrInsertGlobal(
      "kerfEmulatorRegisters",
      ArrayType::get(b.getInt8Ty(), sizeof(Registers)));
  b.CreateRet(b.CreateLoad(b.getInt32Ty(),
                           b.CreatePtrAdd(registers, b.getInt64(offset))));
  return reader;
}

Value *getStandIn(Function &function) {
  auto declare = [&](StringRef name) {
    return function.getParent()
        ->getOrInsertFunction(name, function.getFunctionType())
        .getCallee();
  };
  switch (function.getIntrinsicID()) {
  case Intrinsic::nvvm_read_ptx_sreg_tid_x:
    return defineRegister(function, offsetof(Registers, thread));
  case Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
    return defineRegister(function, offsetof(Registers, block));
  case Intrinsic::nvvm_barrier_cta_sync_aligned_all:
    return declare("kerfEmulatorBarrier");
  case Intrinsic::nvvm_shfl_sync_bfly_f32:
    return declare("kerfEmulatorShuffle");
  case Intrinsic::nvvm_vote_ballot_sync:
    return declare("kerfEmulatorBallot");
  case Intrinsic::nvvm_ex2_approx_ftz_f:
    return declare("kerfEmulatorExp2");
  default:
    return nullptr;
  }
}

void replaceAssembly(Function &function) {
  for (Instruction &instruction : instructions(function))
    if (auto *call = dyn_cast<CallInst>(&instruction);
        call && call->isInlineAsm() &&
        cast<InlineAsm>(call->getCalledOperand())->getAsmString() ==
            codegen::kPtxRounding)
      call->setCalledFunction(function.getParent()->getOrInsertFunction(
          "kerfEmulatorRoundPair", call->getFunctionType()));
}

/// A GPU faults at a vector that is less aligned than its access claims, where
/// the host may not.
void checkAlignments(Function &function) {
  for (Instruction &access : instructions(function)) {
    Value *address = getLoadStorePointerOperand(&access);
    if (!address || !getLoadStoreType(&access)->isVectorTy())
      continue;
    IRBuilder<> b(&access);
    b.CreateCall(function.getParent()->getOrInsertFunction(
                     "kerfEmulatorCheckAlignment", b.getVoidTy(),
                     b.getInt64Ty(), b.getInt64Ty()),
                 {b.CreatePtrToInt(address, b.getInt64Ty()),
                  b.getInt64(getLoadStoreAlignment(&access).value())});
  }
}

/// Makes `Kernel::runThread`.
Function *wrap(Function *kernel) {
  IRBuilder<> b(kernel->getContext());
  Function *wrapper =
      Function::Create(FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
                       Function::InternalLinkage, "", kernel->getParent());
  wrapper->takeName(kernel);
  kernel->setLinkage(Function::InternalLinkage);
  kernel->setCallingConv(CallingConv::C);
  b.SetInsertPoint(BasicBlock::Create(b.getContext(), "", wrapper));
  SmallVector<Value *> buffers;
  for (unsigned i = 0; i < kernel->arg_size(); ++i)
    buffers.push_back(b.CreateLoad(
        b.getPtrTy(),
        b.CreateConstGEP1_32(b.getPtrTy(), wrapper->getArg(0), i)));
  b.CreateCall(kernel, buffers);
  b.CreateRetVoid();
  return wrapper;
}

void defineKernel(Module &module, exec::KernelOp op,
                  const format::Kernel &entry) {
  IRBuilder<> b(module.getContext());
  auto define = [&](const std::string &name, Constant *value) {
    auto *global =
        cast<GlobalVariable>(module.getOrInsertGlobal(name, value->getType()));
    global->setInitializer(value);
    return global;
  };
  SmallVector<uint64_t> parameters;
  for (mlir::Value argument : op.getBody()->getArguments()) {
    auto buffer = mlir::cast<mlir::MemRefType>(argument.getType());
    parameters.push_back(codegen::kGpuVectorBytes);
    parameters.push_back(buffer.getNumElements() *
                         divideCeil(buffer.getElementTypeBitWidth(), 8U));
    parameters.push_back(any_of(argument.getUsers(), IsaPred<exec::StoreOp>));
  }
  define(entry.name + kKernelSuffix,
         ConstantStruct::getAnon(
             {wrap(module.getFunction(entry.name)), b.getInt64(entry.block[0]),
              b.getInt64(op.getBody()->getNumArguments()),
              define(entry.name + "Parameters",
                     ConstantDataArray::get(b.getContext(), parameters))}));
}

} // namespace

FailureOr<KernelCode> compileGpuKernelsForHost(mlir::ModuleOp module,
                                               bool optimize) {
  LLVMContext context;
  FailureOr<codegen::LoweredKernels> lowered =
      codegen::lowerForGpu(module, /*capability=*/80, context);
  if (failed(lowered))
    return failure();

  // Other fibres change shared memory behind the optimiser's back.
  for (GlobalVariable &shared : lowered->module->globals())
    shared.setLinkage(GlobalValue::ExternalLinkage);
  for (Function &function : *lowered->module) {
    replaceAssembly(function);
    checkAlignments(function);
    if (Value *standIn = getStandIn(function))
      function.replaceAllUsesWith(standIn);
  }
  for (auto [op, entry] :
       zip_equal(module.getOps<exec::KernelOp>(), lowered->kernels))
    defineKernel(*lowered->module, op, entry);
  for (Function &function : *lowered->module)
    if (!optimize && !function.isDeclaration()) {
      function.addFnAttr(Attribute::OptimizeNone);
      function.addFnAttr(Attribute::NoInline);
    }

  codegen::Machine host{.triple = sys::getProcessTriple(),
                        .processor = "generic"};
  std::string object = cantFail(codegen::compile(*lowered->module, host));
  return KernelCode{cantFail(codegen::linkSharedObject(object)),
                    lowered->kernels};
}

} // namespace kerf::emulator
