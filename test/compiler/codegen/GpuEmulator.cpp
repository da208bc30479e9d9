#include "test/compiler/codegen/GpuEmulator.h"

#include "compiler/codegen/MachineCode.h"
#include "compiler/codegen/Pipeline.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/TargetParser/Host.h"

#include <span>
#include <ucontext.h>

using namespace llvm;

namespace kerf::test {
namespace {

constexpr int kWarpSize = 32;
constexpr int kMaxThreads = 1024;

struct Thread {
  enum class State : uint8_t { Ready, AtShuffle, AtBarrier, Done };
  State state;
  float value;
  int distance;
  ucontext_t context;
  std::array<char, 32768> stack;
};

/// The launch in progress.
struct {
  ThreadFunction function;
  void *const *arguments;
  int block, thread;
  ucontext_t scheduler;
  std::array<Thread, kMaxThreads> threads;
} gpu;

void require(bool condition, const char *message) {
  if (!condition)
    report_fatal_error(message);
}

void suspend(Thread::State state) {
  gpu.threads[gpu.thread].state = state;
  swapcontext(&gpu.threads[gpu.thread].context, &gpu.scheduler);
}

int readThreadId() { return gpu.thread; }
int readBlockId() { return gpu.block; }
void barrier(int /*number*/) { suspend(Thread::State::AtBarrier); }

float shuffleButterfly(int members, float value, int distance, int last) {
  require(members == -1 && last == kWarpSize - 1 && distance < kWarpSize,
          "a shuffle must span exactly one warp");
  gpu.threads[gpu.thread].value = value;
  gpu.threads[gpu.thread].distance = distance;
  suspend(Thread::State::AtShuffle);
  return gpu.threads[gpu.thread].value;
}

void runThread() {
  gpu.function(gpu.arguments);
  suspend(Thread::State::Done);
}

/// Runs until the warp is at a barrier or done, and says which.
Thread::State runWarp(int first, bool backwards) {
  std::span warp(&gpu.threads[first], kWarpSize);
  while (true) {
    for (int i = 0; i < kWarpSize; ++i) {
      gpu.thread = first + (backwards ? kWarpSize - 1 - i : i);
      swapcontext(&gpu.scheduler, &gpu.threads[gpu.thread].context);
    }
    for (const Thread &thread : warp)
      require(thread.state == warp[0].state, "a warp has diverged");
    if (warp[0].state != Thread::State::AtShuffle)
      return warp[0].state;
    std::array<float, kWarpSize> received;
    for (int i = 0; i < kWarpSize; ++i)
      received[i] = warp[i ^ warp[i].distance].value;
    for (int i = 0; i < kWarpSize; ++i)
      warp[i].value = received[i];
  }
}

void runBlock(int threads, bool backwards) {
  for (Thread &thread : std::span(gpu.threads).first(threads)) {
    getcontext(&thread.context);
    thread.context.uc_stack.ss_sp = thread.stack.data();
    thread.context.uc_stack.ss_size = thread.stack.size();
    makecontext(&thread.context, runThread, 0);
  }
  int warps = threads / kWarpSize, done = 0;
  while (done == 0)
    for (int i = 0; i < warps; ++i)
      done += runWarp((backwards ? warps - 1 - i : i) * kWarpSize, backwards) ==
              Thread::State::Done;
  require(done == warps, "only some warps reach a barrier");
}

uintptr_t getStandIn(Intrinsic::ID intrinsic) {
  switch (intrinsic) {
  case Intrinsic::nvvm_read_ptx_sreg_tid_x:
    return reinterpret_cast<uintptr_t>(readThreadId);
  case Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
    return reinterpret_cast<uintptr_t>(readBlockId);
  case Intrinsic::nvvm_barrier_cta_sync_aligned_all:
    return reinterpret_cast<uintptr_t>(barrier);
  case Intrinsic::nvvm_shfl_sync_bfly_f32:
    return reinterpret_cast<uintptr_t>(shuffleButterfly);
  default:
    return 0;
  }
}

/// Gives the kernel's name to a `ThreadFunction` that calls it.
void wrap(Function *kernel) {
  IRBuilder<> b(kernel->getContext());
  Function *wrapper =
      Function::Create(FunctionType::get(b.getVoidTy(), b.getPtrTy(), false),
                       Function::ExternalLinkage, "", kernel->getParent());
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
}

} // namespace

FailureOr<KernelCode> generateEmulatedGpuCode(mlir::ModuleOp module) {
  LLVMContext context;
  FailureOr<codegen::LoweredKernels> lowered =
      codegen::lowerForGpu(module, context);
  if (failed(lowered))
    return failure();

  IRBuilder<> b(context);
  for (Function &function : *lowered->module)
    if (uintptr_t address = getStandIn(function.getIntrinsicID()))
      function.replaceAllUsesWith(
          ConstantExpr::getIntToPtr(b.getInt64(address), b.getPtrTy()));
  // Other fibres change shared memory behind the optimiser's back.
  for (GlobalVariable &shared : lowered->module->globals())
    shared.setLinkage(GlobalValue::ExternalLinkage);
  for (const format::Kernel &kernel : lowered->kernels)
    wrap(lowered->module->getFunction(kernel.name));

  codegen::Machine host{.triple = sys::getProcessTriple(),
                        .processor = "generic"};
  std::string object = cantFail(codegen::compile(*lowered->module, host));
  return KernelCode{cantFail(codegen::linkSharedObject(object)),
                    lowered->kernels};
}

void emulateLaunch(ThreadFunction function, const format::Kernel &kernel,
                   void *const *arguments, bool backwards) {
  auto blocks = static_cast<int>(kernel.grid[0]);
  auto threads = static_cast<int>(kernel.block[0]);
  require(threads % kWarpSize == 0 && threads <= kMaxThreads,
          "a block must be 1 to 32 whole warps");
  gpu.function = function;
  gpu.arguments = arguments;
  for (int i = 0; i < blocks; ++i) {
    gpu.block = backwards ? blocks - 1 - i : i;
    runBlock(threads, backwards);
  }
}

} // namespace kerf::test
