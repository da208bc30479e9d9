// The checked `longjmp` refuses to change stacks.
#undef _FORTIFY_SOURCE

#include "test/emulator/Threads.h"

#include "runtime/format/BFloat16.h"
#include "test/emulator/Fault.h"

#include <array>
#include <cmath>
#include <csetjmp>
#include <cstdint>
#include <dlfcn.h>
#include <span>
#include <ucontext.h>

namespace kerf::emulator {
namespace {

constexpr int kWarpSize = 32, kMostThreads = 1024;

struct Fibre {
  enum class State : uint8_t { AtShuffle, AtBallot, AtBarrier, Done };
  State state;
  Triple index;
  float value;
  int distance;
  unsigned votes;
  std::jmp_buf context;
};

/// The launch in progress. Fibres are kept for the next.
struct {
  const Kernel *kernel;
  void *const *arguments;
  std::jmp_buf scheduler;
  Fibre *running;
  int started;
  std::array<Fibre, kMostThreads> fibres;
  // Not a power of two, or the tops of all stacks would share a cache set.
  std::array<std::array<char, 32768 + 320>, kMostThreads> stacks;
} gpu;

/// Unlike `swapcontext`, this makes no system call.
[[gnu::noinline]] void change(std::jmp_buf from, std::jmp_buf to) {
  if (_setjmp(from) == 0)
    _longjmp(to, 1);
}

void suspend(Fibre::State state) {
  gpu.running->state = state;
  change(gpu.running->context, gpu.scheduler);
}

[[noreturn]] void serve() {
  while (true) {
    suspend(Fibre::State::Done);
    gpu.kernel->runThread(gpu.arguments);
  }
}

void startFibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = gpu.stacks[gpu.started].data();
  context.uc_stack.ss_size = gpu.stacks[gpu.started].size();
  makecontext(&context, serve, 0);
  gpu.running = &gpu.fibres[gpu.started++];
  if (_setjmp(gpu.scheduler) == 0)
    setcontext(&context);
}

/// Runs until the warp is at a barrier or done, and says which.
Fibre::State runWarp(std::span<Fibre> warp, bool backwards) {
  while (true) {
    for (int i = 0; i < kWarpSize; ++i) {
      gpu.running = &warp[backwards ? kWarpSize - 1 - i : i];
      kerfEmulatorRegisters.thread = gpu.running->index;
      change(gpu.scheduler, gpu.running->context);
    }
    for (const Fibre &fibre : warp)
      require(fibre.state == warp[0].state, "a warp has diverged");
    if (warp[0].state == Fibre::State::AtBallot) {
      unsigned votes = 0;
      for (int i = 0; i < kWarpSize; ++i)
        votes |= warp[i].votes << i;
      for (Fibre &fibre : warp)
        fibre.votes = votes;
      continue;
    }
    if (warp[0].state != Fibre::State::AtShuffle)
      return warp[0].state;
    std::array<float, kWarpSize> received;
    for (int i = 0; i < kWarpSize; ++i)
      received[i] = warp[i ^ warp[i].distance].value;
    for (int i = 0; i < kWarpSize; ++i)
      warp[i].value = received[i];
  }
}

void runBlock(int warps, bool backwards) {
  int done = 0;
  while (done == 0)
    for (int i = 0; i < warps; ++i) {
      int first = (backwards ? warps - 1 - i : i) * kWarpSize;
      done += runWarp({&gpu.fibres[first], kWarpSize}, backwards) ==
              Fibre::State::Done;
    }
  require(done == warps, "only some warps reach a barrier");
}

int64_t count(Triple sizes) { return int64_t{sizes.x} * sizes.y * sizes.z; }

Triple unflatten(int64_t index, Triple sizes) {
  return {static_cast<unsigned>(index % sizes.x),
          static_cast<unsigned>(index / sizes.x % sizes.y),
          static_cast<unsigned>(index / sizes.x / sizes.y)};
}

} // namespace

Registers kerfEmulatorRegisters;

void kerfEmulatorBarrier(int /*number*/) { suspend(Fibre::State::AtBarrier); }

float kerfEmulatorShuffle(int members, float value, int distance, int last) {
  require(members == -1 && last == kWarpSize - 1 && distance < kWarpSize,
          "a shuffle must span exactly one warp");
  gpu.running->value = value;
  gpu.running->distance = distance;
  suspend(Fibre::State::AtShuffle);
  return gpu.running->value;
}

unsigned kerfEmulatorBallot(int members, int vote) {
  require(members == -1, "a ballot must span exactly one warp");
  gpu.running->votes = vote & 1;
  suspend(Fibre::State::AtBallot);
  return gpu.running->votes;
}

float kerfEmulatorExp2(float power) {
  float result = std::exp2(power);
  return std::fpclassify(result) == FP_SUBNORMAL ? 0 : result;
}

unsigned kerfEmulatorRoundPair(float high, float low) {
  return unsigned{format::toBFloat16(high)} << 16 | format::toBFloat16(low);
}

void kerfEmulatorCheckAlignment(long address, long bytes) {
  require(address % bytes == 0, "a kernel's vector is not aligned");
}

const Kernel *findKernel(void *library, const std::string &name) {
  return static_cast<const Kernel *>(
      dlsym(library, (name + kKernelSuffix).c_str()));
}

void runGrid(const Kernel &kernel, Triple blocks, Triple threads,
             void *const *arguments, bool backwards) {
  require(count(threads) > 0 && count(threads) <= kMostThreads &&
              count(threads) % kWarpSize == 0 && threads.z <= 64,
          "a block must be 1 to 32 whole warps");
  require(count(threads) <= kernel.mostThreads,
          "a block has more threads than its kernel was compiled for");
  require(count(blocks) > 0 && blocks.x <= INT32_MAX && blocks.y <= 65535 &&
              blocks.z <= 65535,
          "a grid is empty, or larger than a GPU takes");
  gpu.kernel = &kernel;
  gpu.arguments = arguments;
  kerfEmulatorRegisters.blocks = blocks;
  kerfEmulatorRegisters.threads = threads;
  for (int i = 0; i < count(threads); ++i) {
    if (i == gpu.started)
      startFibre();
    gpu.fibres[i].index = unflatten(i, threads);
  }
  for (int64_t i = 0; i < count(blocks); ++i) {
    kerfEmulatorRegisters.block =
        unflatten(backwards ? count(blocks) - 1 - i : i, blocks);
    runBlock(static_cast<int>(count(threads) / kWarpSize), backwards);
  }
}

} // namespace kerf::emulator
