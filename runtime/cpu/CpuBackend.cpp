// The backend whose device is some of the host's cores. Work runs as it is
// queued, on the OpenMP threads that oneDNN uses too.

#include "runtime/Backend.h"
#include "runtime/cpu/Attention.h"
#include "runtime/cpu/BlockedGemm.h"
#include "runtime/cpu/Communicator.h"
#include "runtime/cpu/Kernels.h"
#include "runtime/cpu/Memory.h"
#include "runtime/cpu/NativeGemm.h"

#include <fstream>
#include <omp.h>
#include <optional>
#include <unistd.h>
#include <utility>

namespace kerf::runtime {
namespace {

/// The cores that a container's quota amounts to, if it has one.
std::optional<int64_t> coreQuota() {
  int64_t quota = 0, period = 0;
  if (std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period && period > 0)
    return cpu::divideUp(quota, period);
  return std::nullopt;
}

int64_t defaultThreads(const World &world) {
  int64_t cores = omp_get_num_procs();
  cores = std::min(cores, coreQuota().value_or(cores));
  return std::max<int64_t>(cores / world.localSize, 1);
}

class CpuBackend final : public Backend {
public:
  explicit CpuBackend(const BackendOptions &options) : communicator(options) {
    omp_set_num_threads(static_cast<int>(
        options.threads > 0 ? options.threads : defaultThreads(options.world)));
  }

  void requireMemory(int64_t bytes) override {
    communicator.requireMemory(bytes);
  }
  std::byte *allocate(int64_t bytes) override {
    return blocks.emplace_back(cpu::allocatePages(bytes)).get();
  }

  void loadKernels(std::string_view code, std::span<const format::Kernel> list,
                   std::span<const std::string> requirements) override {
    cpu::requireFeatures(requirements);
    kernels = std::make_unique<cpu::Kernels>(code, list);
  }

  Prepared<GemmOperands> prepare(const format::Gemm &gemm) override {
    Prepared<GemmOperands> native;
    if (gemm.inputType == format::DType::BF16 && cpu::hasBFloat16Instructions())
      native = cpu::prepareNativeGemm(gemm, scratch);
    return withProgress(native ? std::move(native)
                               : cpu::prepareBlockedGemm(gemm, scratch));
  }
  Prepared<AttentionOperands>
  prepare(const format::Attention &attention,
          const format::Segments &positions) override {
    return withProgress(cpu::prepareAttention(attention, positions, scratch));
  }
  Prepared<AttentionGradOperands>
  prepare(const format::AttentionGrad &gradient,
          const format::Segments &positions) override {
    return withProgress(
        cpu::prepareAttentionGrad(gradient, positions, scratch));
  }

  void addGroup(int64_t color, int64_t key, Lane lane) override {
    communicator.addGroup(color, key, lane);
  }
  void reserveTokens(int64_t count) override {
    communicator.reserveTokens(count);
  }

  void launch(int64_t kernel, std::span<void *const> arguments) override {
    communicator.progress();
    kernels->launch(kernel, arguments);
  }
  void zero(void *target, int64_t bytes) override {
    cpu::zeroBytes(target, bytes);
  }
  void copy(void *target, const void *source, int64_t bytes) override {
    cpu::copyBytes(target, source, bytes);
  }
  void startCollective(const format::Collective &collective, const void *source,
                       void *target, Overlap overlap) override {
    communicator.startCollective(collective, source, target, overlap);
  }
  void startExchange(std::span<const Transfer> transfers,
                     int64_t token) override {
    communicator.startExchange(transfers, token);
  }
  void wait(int64_t token) override { communicator.wait(token); }

  void readClock() override { readings.push_back(Instant::clock::now()); }
  std::vector<Instant> takeClockReadings() override {
    return std::exchange(readings, {});
  }

  void upload(void *device, const void *host, int64_t bytes) override {
    cpu::copyBytes(device, host, bytes);
  }
  void download(void *host, const void *device, int64_t bytes) override {
    cpu::copyBytes(host, device, bytes);
  }
  void synchronize() override {}

  int64_t usedBytes() override {
    // Pages that files back, such as libraries and inputs, are not its own.
    int64_t pages = 0, resident = 0, shared = 0;
    std::ifstream("/proc/self/statm") >> pages >> resident >> shared;
    return (resident - shared) * sysconf(_SC_PAGESIZE);
  }

  int64_t minimum(int64_t value) override {
    return communicator.minimum(value);
  }
  void sum(std::span<double> values) override { communicator.sum(values); }
  void broadcast(std::span<std::byte> bytes, int64_t root) override {
    communicator.broadcast(bytes, root);
  }

private:
  template <typename Operands>
  Prepared<Operands> withProgress(Prepared<Operands> work) {
    return [this, work = std::move(work)](const Operands &operands) {
      communicator.progress();
      work(operands);
    };
  }

  std::vector<std::shared_ptr<std::byte>> blocks;
  std::vector<Instant> readings;
  cpu::Scratch scratch;
  std::unique_ptr<cpu::Kernels> kernels;
  cpu::Communicator communicator;
};

} // namespace

std::unique_ptr<Backend> createCpuBackend(const BackendOptions &options) {
  return std::make_unique<CpuBackend>(options);
}

} // namespace kerf::runtime
