#include "runtime/measure/Measure.h"

#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "runtime/format/ManifestSchema.h"
#include "runtime/measure/Stopwatch.h"

#include <nlohmann/json.hpp>

#include <random>

namespace kerf::runtime {
namespace {

using namespace format;
using Json = nlohmann::ordered_json;

/// How large the work must be to keep a kind of device busy.
struct Scale {
  bool isHost;
  /// What the device trains in, and the other type.
  DType type, otherType;
  /// These multiply a GEMM's sides, attention's sizes and a message's bytes.
  int64_t side, keys, width, heads, bytes;
};
constexpr Scale kCpuScale = {true, DType::F32, DType::BF16, 1, 1, 1, 1, 1},
                kGpuScale = {false, DType::BF16, DType::F32, 8, 8, 2, 8, 32};

constexpr int64_t kKiB = 1 << 10, kMiB = 1 << 20;

/// Memory that is handed out in a circle. It is larger than a cache, so that
/// work finds its operands no nearer than it would in a step.
class Pool {
public:
  Pool(Backend &backend, int64_t bytes)
      : base(backend.allocate(bytes)), size(bytes) {
    // Zeros would draw less power, and let the clock run faster. These are
    // ordinary numbers whether they are read as bf16 or, in pairs, as f32.
    std::vector<uint16_t> numbers(kMiB / 2);
    std::minstd_rand random;
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (uint16_t &number : numbers)
      number = toBFloat16(uniform(random));
    for (int64_t at = 0; at < size; at += kMiB)
      backend.upload(base + at, numbers.data(), kMiB);
  }

  std::byte *take(int64_t bytes) {
    int64_t start = next + bytes > size ? 0 : next;
    next = start +
           (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
    return base + start;
  }

private:
  std::byte *base;
  int64_t size, next = 0;
};

template <typename Enum>
std::string nameOf(Enum value) {
  return std::string(schema::names(value)[static_cast<size_t>(value)]);
}

class Suite {
public:
  Suite(Backend &backend, const World &world, const Scale &scale)
      : backend(backend), world(world), scale(scale),
        inputs(backend, 48 * kMiB * scale.bytes),
        outputs(backend, 32 * kMiB * scale.bytes) {
    addGemms();
    addAttention();
    addCopies();
    if (world.size == 1)
      return;
    backend.reserveTokens(1);
    if (world.localSize > 2 && world.localSize % 2 == 0)
      addCollectives(2, 1);
    if (world.localSize > 1)
      addCollectives(world.localSize, 1);
    if (int64_t hosts = world.size / world.localSize; hosts > 1) {
      addCollectives(hosts, world.localSize);
      if (world.localSize > 1)
        addCollectives(world.size, 1);
    }
    addOverlap();
  }

  Json run(double seconds) {
    std::vector<double> times = timeProbes(backend, probes, seconds);
    for (size_t i = 0; i < times.size(); ++i)
      results[places[i]] = times[i];
    return results;
  }

private:
  void add(const std::string &place, Probe probe) {
    if (scale.isHost && probe.kind == Probe::Kind::Queued)
      probe.kind = Probe::Kind::OnThisThread;
    places.emplace_back(place);
    probes.push_back(std::move(probe));
  }

  void add(const std::string &list, const Json &description, Probe probe) {
    add("/" + list + "/" + std::to_string(results[list].size()) + "/seconds",
        std::move(probe));
    results[list].push_back(description);
  }

  Probe probeOf(const Gemm &op) {
    return {[this, op, multiply = backend.prepare(op)] {
      int64_t width = elementBytes(op.inputType);
      multiply({inputs.take(op.m * op.k * width),
                inputs.take(op.k * op.n * width),
                outputs.take(op.m * op.n * elementBytes(op.outputType))});
    }};
  }

  /// A linear layer's product, and the two of its backward pass.
  void addLayer(DType type, int64_t rows, int64_t in, int64_t out) {
    Gemm forward{.inputType = type,
                 .outputType = type,
                 .m = rows,
                 .n = out,
                 .k = in,
                 .transposeB = true};
    Gemm toInput{
        .inputType = type, .outputType = type, .m = rows, .n = in, .k = out};
    Gemm toWeight{.inputType = type,
                  .m = out,
                  .n = in,
                  .k = rows,
                  .transposeA = true,
                  .accumulate = true};
    for (const Gemm &op : {forward, toInput, toWeight})
      add("gemms",
          {{"type", nameOf(type)}, {"m", op.m}, {"n", op.n}, {"k", op.k}},
          probeOf(op));
  }

  void addGemms() {
    // This one is all launch.
    addLayer(scale.type, 8, 8, 8);
    int64_t side = scale.side;
    for (auto [rows, in, out] : {std::array{512, 512, 512},
                                 {256, 384, 1152},
                                 {1024, 256, 256},
                                 {1024, 128, 64},
                                 {128, 768, 768},
                                 {32, 512, 1024},
                                 {128, 128, 128}})
      addLayer(scale.type, rows * side, in * side, out * side);
    addLayer(scale.otherType, 128 * side, 256 * side, 256 * side);
  }

  void addAttention() {
    for (auto [batch, keys, width] :
         {std::array{4, 64, 32}, {4, 128, 64}, {2, 256, 32}, {1, 512, 64}})
      addAttention({.type = scale.type,
                    .batch = batch,
                    .queries = keys * scale.keys,
                    .keys = keys * scale.keys,
                    .kvHeads = 4 * scale.heads,
                    .headSize = width * scale.width,
                    .scale = 0.125F,
                    .causal = true});
  }

  void addAttention(const Attention &op) {
    int64_t rows = op.batch * op.kvHeads * op.queries,
            bytes = rows * op.headSize * elementBytes(op.type);
    auto operands = [=, this](Pool &results) {
      return AttentionOperands{inputs.take(bytes), inputs.take(bytes),
                               inputs.take(bytes), results.take(bytes),
                               results.take(rows * 4)};
    };
    Segments positions = queryPositions(op, 0);
    Json description = {{"type", nameOf(op.type)},
                        {"heads", op.batch * op.kvHeads},
                        {"keys", op.keys},
                        {"width", op.headSize},
                        {"backward", false}};
    add("attention", description,
        {[=, this, attend = backend.prepare(op, positions)] {
          attend(operands(outputs));
        }});
    description["backward"] = true;
    add("attention", description,
        {[=, this, attend = backend.prepare(AttentionGrad{op}, positions)] {
          attend({operands(inputs), inputs.take(bytes), outputs.take(bytes),
                  outputs.take(bytes), outputs.take(bytes)});
        }});
  }

  void addCopies() {
    for (int64_t size : {256 * kKiB, kMiB, 4 * kMiB}) {
      int64_t bytes = size * scale.bytes;
      add("copies", {{"bytes", bytes}}, {[=, this] {
            backend.copy(outputs.take(bytes), inputs.take(bytes), bytes);
          }});
    }
  }

  /// Groups of `ranks` that lie `stride` apart.
  int64_t addGroup(int64_t ranks, int64_t stride, Lane lane) {
    int64_t index = world.rank / stride % ranks;
    backend.addGroup(world.rank - index * stride, index, lane);
    return groups++;
  }

  void start(const Collective &op, int64_t bytes, Overlap overlap) {
    backend.startCollective(op, inputs.take(bytes), outputs.take(bytes),
                            overlap);
  }

  void addCollectives(int64_t ranks, int64_t stride) {
    using enum Collective::Kind;
    int64_t group = addGroup(ranks, stride, Lane::Foreground);
    for (Collective::Kind kind :
         {AllReduce, AllGather, ReduceScatter, AllToAll})
      for (int64_t size = 4 * kKiB; size <= 8 * kMiB * scale.bytes; size *= 4) {
        int64_t piece = (size / 4 + ranks - 1) / ranks,
                bytes = piece * ranks * 4;
        Collective op{.kind = kind,
                      .group = group,
                      .count = kind == AllReduce ? piece * ranks : piece};
        add("collectives",
            {{"kind", nameOf(kind)},
             {"ranks", ranks},
             {"stride", stride},
             {"bytes", bytes}},
            {[=, this] {
               start(op, bytes, Overlap::None);
               backend.wait(op.token);
             },
             Probe::Kind::Collective});
      }
  }

  /// A GEMM, a collective in the background, and both together.
  void addOverlap() {
    int64_t side = 512 * scale.side, bytes = 4 * kMiB * scale.bytes;
    Probe gemm = probeOf({.inputType = scale.type,
                          .outputType = scale.type,
                          .m = side,
                          .n = side,
                          .k = side});
    Collective op{.group = addGroup(world.size, 1, Lane::Background),
                  .count = bytes / 4};
    auto sumDuring = [=, this](const std::function<void()> &work) {
      return Probe{[=, this] {
                     start(op, bytes, Overlap::Possible);
                     work();
                     backend.wait(op.token);
                   },
                   Probe::Kind::Collective};
    };
    add("/overlap/gemm", gemm);
    add("/overlap/collective", sumDuring([] {}));
    add("/overlap/both", sumDuring(gemm.run));
  }

  Backend &backend;
  World world;
  Scale scale;
  /// Nothing writes to the inputs, so that no number grows from round to round.
  Pool inputs, outputs;
  int64_t groups = 0;
  std::vector<Probe> probes;
  /// Where each probe's time goes in the results.
  std::vector<Json::json_pointer> places;
  Json results;
};

void checkPlacement(Backend &backend, const World &world) {
  int64_t fewest = backend.minimum(world.localSize);
  bool isInPlace = world.localSize == fewest && world.size % fewest == 0 &&
                   world.localRank == world.rank % fewest;
  if (backend.minimum(isInPlace ? 1 : 0) == 0)
    throw InputError(
        "each host needs the same number of consecutive ranks; use mpirun's "
        "--map-by ppr:N:node, or srun's --ntasks-per-node N -m block");
}

} // namespace

std::string measure(Backend &backend, Target target, const World &world,
                    double seconds) {
  checkPlacement(backend, world);
  Json file = {{"format", kTimingsFormat},
               {"version", kTimingsVersion},
               {"target", nameOf(target)},
               {"ranks", world.size},
               {"ranks_per_node", world.localSize}};
  file.update(
      Suite(backend, world, target == Target::Cpu ? kCpuScale : kGpuScale)
          .run(seconds));
  return file.dump(2) + "\n";
}

} // namespace kerf::runtime
