// Hands each command to the part of the backend that runs it.

#include "runtime/cuda/Clock.h"
#include "runtime/cuda/Collectives.h"
#include "runtime/cuda/CudnnAttention.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Graphs.h"
#include "runtime/cuda/Module.h"
#include "runtime/cuda/Rendezvous.h"
#include "runtime/cuda/TiledAttention.h"
#include "runtime/cuda/Uploads.h"

#include <algorithm>
#include <nvtx3/nvToolsExt.h>

namespace kerf::runtime::cuda {
namespace {

class CudaBackend final : public Backend {
public:
  explicit CudaBackend(const BackendOptions &options)
      : device(options.world), gemms(device), cudnn(device), tiled(device),
        uploads(device), clock(device.compute()), lanes(device),
        collectives(options, device), graphs(device, lanes, collectives) {}

  std::byte *allocate(int64_t bytes) override {
    void *memory = allocations.emplace_back(
        device.allocate(std::max(bytes, format::kBufferAlignment)));
    zero(memory, bytes);
    return static_cast<std::byte *>(memory);
  }

  void loadKernels(std::string_view code,
                   std::span<const format::Kernel> entries,
                   std::span<const std::string> requirements) override {
    for (const std::string &requirement : requirements)
      device.require(requirement);
    if (!entries.empty())
      kernels = std::make_unique<Kernels>(code, entries);
  }

  Prepared<GemmOperands> prepare(const format::Gemm &gemm) override {
    return gemms.prepare(gemm);
  }

  Prepared<AttentionOperands>
  prepare(const format::Attention &attention,
          const format::Segments &positions) override {
    auto fused = cudnn.prepare(attention, positions);
    return fused ? fused : tiled.prepare(attention, positions);
  }

  Prepared<AttentionGradOperands>
  prepare(const format::AttentionGrad &gradient,
          const format::Segments &positions) override {
    auto fused = cudnn.prepare(gradient, positions);
    return fused ? fused : tiled.prepare(gradient, positions);
  }

  void addGroup(int64_t color, int64_t key, Lane lane) override {
    collectives.addGroup(color, key, lane);
  }

  void reserveTokens(int64_t count) override { lanes.reserveTokens(count); }

  void launch(int64_t kernel, std::span<void *const> arguments) override {
    kernels->launch(kernel, arguments, device.compute());
  }

  void zero(void *target, int64_t bytes) override {
    check(cudaMemsetAsync(target, 0, bytes, device.compute()), "zero memory");
  }

  void copy(void *target, const void *source, int64_t bytes) override {
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault,
                          device.compute()),
          "copy memory");
  }

  void startCollective(const format::Collective &collective, const void *source,
                       void *target, Overlap) override {
    start(collectives.laneOf(collective.group), collective.token,
          [&](std::string_view name) {
            collectives.run(collective, source, target, name);
          });
  }

  void startExchange(std::span<const Transfer> transfers,
                     int64_t token) override {
    start(Lane::Messages, token, [&](std::string_view name) {
      collectives.exchange(transfers, name);
    });
  }

  void wait(int64_t token) override { lanes.wait(token); }

  std::function<void()> record(std::function<void()> commands) override {
    return graphs.record(std::move(commands));
  }

  void beginRange(const std::string &name) override {
    ranges.emplace_back(name);
    nvtxRangePushA(name.c_str());
  }

  void endRange() override {
    ranges.pop_back();
    nvtxRangePop();
  }

  void readClock() override { clock.read(); }
  std::vector<Instant> takeClockReadings() override {
    std::vector<Instant> readings = clock.takeReadings();
    collectives.throwIfFailed();
    return readings;
  }

  void upload(void *target, const void *host, int64_t bytes) override {
    uploads.queue(target, host, bytes);
  }

  void download(void *host, const void *source, int64_t bytes) override {
    copy(host, source, bytes);
    synchronize();
  }

  void synchronize() override {
    cudaError_t status = cudaStreamSynchronize(device.compute());
    collectives.throwIfFailed();
    check(status, "finish the GPU's work");
  }

  int64_t usedBytes() override {
    size_t freeBytes = 0, totalBytes = 0;
    check(cudaMemGetInfo(&freeBytes, &totalBytes), "measure GPU memory");
    return static_cast<int64_t>(totalBytes - freeBytes);
  }

  int64_t minimum(int64_t value) override {
    synchronize();
    return collectives.minimum(value);
  }

  void sum(std::span<double> values) override {
    synchronize();
    collectives.sum(values);
  }

  void broadcast(std::span<std::byte> bytes, int64_t root) override {
    synchronize();
    collectives.broadcast(bytes, root);
  }

private:
  template <typename Issue>
  void start(Lane lane, int64_t token, Issue issue) {
    lanes.fork(lane);
    issue(ranges.back());
    lanes.signal(lane, token);
    collectives.track(lane, ranges.back());
  }

  Device device;
  std::vector<Memory> allocations;
  std::unique_ptr<Kernels> kernels;
  Gemms gemms;
  CudnnAttention cudnn;
  TiledAttention tiled;
  Uploads uploads;
  Clock clock;
  Lanes lanes;
  std::vector<std::string_view> ranges = {"a collective"};
  /// These are last, so that they end first: freeing memory waits for the GPU,
  /// which a collective may hold until it is aborted.
  Collectives collectives;
  Graphs graphs;
};

} // namespace
} // namespace kerf::runtime::cuda

kerf::runtime::Backend *
kerfCreateCudaBackend(const kerf::runtime::BackendOptions &options) {
  using namespace kerf::runtime::cuda;
  if (options.world.size > 1)
    configureLibraries(options);
  return new CudaBackend(options);
}
