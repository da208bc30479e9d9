// What the executor needs from a device and from the links between devices.

#ifndef KERF_RUNTIME_BACKEND_H
#define KERF_RUNTIME_BACKEND_H

#include "runtime/World.h"
#include "runtime/format/Pieces.h"

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>

namespace kerf::runtime {

// The addresses that a command's `Ref`s resolve to. Each is a multiple of
// `format::kBufferAlignment`, or with a stride of `format::kStrideAlignment`.

struct GemmOperands {
  const void *a = nullptr, *b = nullptr;
  void *c = nullptr;
  /// For a GEMM with `groups`, a call is one product of so many rows. Its
  /// addresses are only multiples of an element.
  int64_t rows = 0;
  /// For such a call, in place of the command's own.
  bool accumulate = false;
  /// Null if the command has none.
  const void *bias = nullptr, *addend = nullptr;
};

struct AttentionOperands {
  const void *q = nullptr, *k = nullptr, *v = nullptr;
  void *out = nullptr, *logSumExp = nullptr;
  /// Null if the command has none.
  const void *keyMask = nullptr, *seeds = nullptr;
};

struct AttentionGradOperands {
  AttentionOperands forward;
  const void *dOut = nullptr;
  void *dq = nullptr, *dk = nullptr, *dv = nullptr;
};

/// A command whose algorithm is chosen and whose scratch memory is reserved.
/// Calling it queues the work. It must not outlive its backend.
template <typename Operands>
using Prepared = std::function<void(const Operands &)>;

/// A `format::Message` with its rank and address resolved.
struct Transfer {
  bool send = false;
  /// A rank of the world.
  int64_t peer = 0;
  void *buffer = nullptr;
  int64_t bytes = 0;
};

/// Where a group's collectives queue. Exchanges have the last to themselves.
enum class Lane : uint8_t { Foreground, Background, Messages };
inline constexpr size_t kLaneCount = 3;

/// Whether any work may come between a collective and the wait for it. All the
/// ranks of its group must say the same.
enum class Overlap : uint8_t { None, Possible };

using Instant = std::chrono::steady_clock::time_point;

/// One rank's device. Work is queued in order, and may still be running when a
/// call returns. A backend ignores the `Ref`s in the commands that it is given,
/// and reports trouble by throwing `Failure`.
class Backend {
public:
  virtual ~Backend() = default;

  //===-- Loading. Nothing is allocated or decided after these.
  //------------===//

  /// All ranks call it together, with what each is about to allocate. Throws
  /// `Failure` if ranks that share their memory would overfill it. A device
  /// whose `allocate` never promises more than it has needs no such check.
  virtual void requireMemory(int64_t /*bytes*/) {}

  /// Zeroed device memory, aligned to `format::kBufferAlignment`, that lives as
  /// long as the backend.
  virtual std::byte *allocate(int64_t bytes) = 0;

  /// Throws `InputError` if the device lacks one of `requirements`.
  virtual void loadKernels(std::string_view code,
                           std::span<const format::Kernel> kernels,
                           std::span<const std::string> requirements) = 0;

  virtual Prepared<GemmOperands> prepare(const format::Gemm &gemm) = 0;
  /// `positions` are those that `format::queryPositions` gives this rank.
  virtual Prepared<AttentionOperands>
  prepare(const format::Attention &attention,
          const format::Segments &positions) = 0;
  virtual Prepared<AttentionGradOperands>
  prepare(const format::AttentionGrad &gradient,
          const format::Segments &positions) = 0;

  /// Adds the next group; they are numbered from 0. Every rank calls it, in the
  /// same order. Ranks of one `color` form a group in which each has the index
  /// `key`; a rank with a negative color is in none. A group, and the world,
  /// may have a single rank.
  virtual void addGroup(int64_t color, int64_t key, Lane lane) = 0;

  /// Tokens lie in [0, count).
  virtual void reserveTokens(int64_t count) = 0;

  //===-- The commands of a step, as the manifest defines them.
  //------------===//

  virtual void launch(int64_t kernel, std::span<void *const> arguments) = 0;
  virtual void zero(void *target, int64_t bytes) = 0;
  virtual void copy(void *target, const void *source, int64_t bytes) = 0;
  virtual void startCollective(const format::Collective &collective,
                               const void *source, void *target,
                               Overlap overlap) = 0;
  virtual void startExchange(std::span<const Transfer> transfers,
                             int64_t token) = 0;
  virtual void wait(int64_t token) = 0;

  /// A function with the effect of `commands`, which the backend may record
  /// once and replay. They must be the same at every call, on the same
  /// addresses, and not involve the host. It must not outlive its backend.
  virtual std::function<void()> record(std::function<void()> commands) {
    return commands;
  }

  // Names the work that is queued between these, for profilers and for the
  // message of a timeout. Ranges nest, and `name` lasts until its range ends.
  virtual void beginRange(const std::string & /*name*/) {}
  virtual void endRange() {}

  /// Notes the time at which the work queued so far ends, without waiting.
  virtual void readClock() = 0;
  /// Waits for the readings since the last call.
  virtual std::vector<Instant> takeClockReadings() = 0;

  //===-- The host. These are ordered after the work queued so far.
  //--------===//

  /// The host's memory may be reused on return.
  virtual void upload(void *device, const void *host, int64_t bytes) = 0;
  /// The bytes have arrived on return.
  virtual void download(void *host, const void *device, int64_t bytes) = 0;
  /// Returns when the queued work has finished, apart from collectives and
  /// exchanges that nothing has waited for.
  virtual void synchronize() = 0;

  /// The device memory in use now, with what libraries have taken.
  virtual int64_t usedBytes() = 0;

  /// The least `value` of any rank. All ranks call it between steps, and none
  /// returns until all have, so it is also the barrier.
  virtual int64_t minimum(int64_t value) = 0;
  /// Gives all ranks the sums of a few values, likewise.
  virtual void sum(std::span<double> values) = 0;
  /// Gives all ranks the host bytes of `root`, between steps.
  virtual void broadcast(std::span<std::byte> bytes, int64_t root) = 0;
};

/// A range of a backend's work that ends with its scope.
class NamedRange {
public:
  NamedRange(Backend &backend, const std::string &name) : backend(backend) {
    backend.beginRange(name);
  }
  NamedRange(const NamedRange &) = delete;
  NamedRange &operator=(const NamedRange &) = delete;
  ~NamedRange() { backend.endRange(); }

private:
  Backend &backend;
};

struct BackendOptions {
  World world;
  /// For a CPU rank. With 0, the ranks on a host share its usable cores.
  int64_t threads = 0;
  /// How long another rank may give no sign of life.
  double timeoutSeconds = kDefaultTimeoutSeconds;
  /// Reports a lost rank and ends the process, from any thread: the rank's own
  /// may be blocked where nothing can be thrown. It is empty under `kerf run`,
  /// which watches the ranks itself.
  std::function<void(const std::string &message)> abandon = nullptr;
};

// All ranks call these together. Each exists only if its libraries were found.
std::unique_ptr<Backend> createCpuBackend(const BackendOptions &options);
std::unique_ptr<Backend> createCudaBackend(const BackendOptions &options);

/// Throws `Failure` if this build has no backend for `target`.
std::unique_ptr<Backend> createBackend(format::Target target,
                                       const BackendOptions &options);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_BACKEND_H
