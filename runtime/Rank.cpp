#include "runtime/Rank.h"

#include "runtime/Executor.h"
#include "runtime/Results.h"

#include <charconv>
#include <chrono>
#include <cmath>
#include <cstdio>

namespace kerf::runtime {
namespace {

using namespace format;

/// The golden ratio spreads small seeds far apart, so that no step of one run
/// repeats a step of another.
int64_t seedWord(uint64_t seed, int64_t step) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return static_cast<int32_t>((seed * kGoldenRatio >> 32) +
                              static_cast<uint64_t>(step));
}

void writeScalars(const Place &place, const Arena &arena,
                  const RunOptions &options, int64_t step) {
  const Manifest &manifest = place.manifest;
  for (const Scalar &scalar : manifest.stages[place.stage()].scalars)
    for (int64_t slot = 0; slot < scalar.buffer.slots; ++slot) {
      auto store = [&](double value) {
        arena.store(scalar.buffer, slot, std::array{static_cast<float>(value)});
      };
      switch (scalar.kind) {
      case Scalar::Kind::Index:
        arena.store(
            scalar.buffer, slot,
            std::array{Place{manifest, place.rank, slot}.index(scalar.axes)});
        break;
      case Scalar::Kind::LearningRate:
        store(options.learningRate.value_or(manifest.learningRate));
        break;
      case Scalar::Kind::WeightDecay:
        store(options.weightDecay.value_or(manifest.weightDecay));
        break;
      case Scalar::Kind::Debias:
        store(1 - std::pow(scalar.beta, static_cast<double>(step)));
        break;
      case Scalar::Kind::GradientScale:
        store(1);
        break;
      case Scalar::Kind::Seed:
        arena.store(scalar.buffer, slot,
                    std::array{seedWord(options.seed.value_or(0), step)});
        break;
      }
    }
}

/// Gives every rank the loss of the stage that has it.
std::optional<float> shareLoss(Backend &backend, const Place &place,
                               const Arena &arena) {
  const Manifest &manifest = place.manifest;
  for (int64_t stage = 0; stage < std::ssize(manifest.stages); ++stage)
    if (const std::optional<Buffer> &buffer = manifest.stages[stage].loss) {
      int64_t root = Place{manifest, 0}.peer(stage);
      float loss = 0;
      if (place.rank == root)
        backend.download(&loss, arena.base() + buffer->offset, sizeof loss);
      backend.broadcast(std::as_writable_bytes(std::span(&loss, 1)), root);
      return loss;
    }
  return std::nullopt;
}

/// The shortest text that reads back as `value`. JSON has no NaN or infinity.
std::string toJson(float value) {
  std::array<char, 32> text = {};
  std::to_chars(text.begin(), text.end(), value);
  return std::isfinite(value) ? text.data() : "null";
}

void printStep(bool json, long long step, std::optional<float> loss,
               float seconds, long long sentBytes) {
  if (json) {
    std::string lossField = loss ? ",\"loss\":" + toJson(*loss) : "";
    std::printf("{\"step\":%lld%s,\"seconds\":%s,\"sent_bytes\":%lld}\n", step,
                lossField.c_str(), toJson(seconds).c_str(), sentBytes);
  } else if (loss) {
    std::printf("step %lld  loss %.6g  %.3f s\n", step, *loss, seconds);
  } else {
    std::printf("step %lld  %.3f s\n", step, seconds);
  }
  std::fflush(stdout);
}

} // namespace

void runRank(Job job, Backend &backend, int64_t rank) {
  const RunOptions &options = job.options;
  const Manifest &manifest = job.executable.manifest;
  Place place{manifest, rank};
  int64_t steps = options.steps.value_or(1);
  const Stage &stage = manifest.stages[place.stage()];

  backend.loadKernels(job.executable.code, manifest.kernels,
                      manifest.requirements);
  Arena arena(backend, stage.arenaBytes);
  Profile profile;
  std::function<int64_t()> runStep =
      prepareCalls(backend, place, arena.base(), {&stage.step},
                   options.profile ? &profile : nullptr)
          .front();
  for (const Constant &constant : stage.constants)
    backend.upload(arena.base() + constant.offset, constant.bytes.data(),
                   std::ssize(constant.bytes));
  loadParameters(place, arena, job.checkpoint, options.seed.value_or(0));
  job.checkpoint.reset();

  std::optional<OutputWriter> outputs;
  if (!options.outputs.empty())
    outputs.emplace(backend, place, steps, options.outputs);

  // A step's time runs from one barrier to the next.
  backend.minimum(0);
  for (int64_t step = 1; step <= steps; ++step) {
    // The first step also pays for touching memory and loading code.
    if (step == 2)
      profile.restart();
    auto start = std::chrono::steady_clock::now();
    writeScalars(place, arena, options, step);
    loadBatch(place, arena, job.inputs, step - 1);
    int64_t sentBytes = runStep();
    backend.synchronize();
    std::optional<float> loss = shareLoss(backend, place, arena);
    // The barrier also finds the most that any rank has sent.
    sentBytes = -backend.minimum(-sentBytes);
    std::chrono::duration<float> time =
        std::chrono::steady_clock::now() - start;
    if (rank == 0)
      printStep(options.json, step, loss, time.count(), sentBytes);
    if (outputs)
      outputs->write(arena, step - 1);
  }

  if (options.profile && steps > 0 && place.peer(0) == 0) {
    std::string table = profile.table(std::max<int64_t>(steps - 1, 1));
    std::fprintf(stderr, "one step of rank %lld\n%s",
                 static_cast<long long>(rank), table.c_str());
  }
  if (outputs)
    outputs->commit();
  if (!options.gradients.empty())
    saveGradients(backend, place, arena, options.gradients);
  if (!options.save.empty())
    saveModel(backend, place, arena, job.executable, options.save);
}

} // namespace kerf::runtime
