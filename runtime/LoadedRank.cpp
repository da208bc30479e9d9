#include "runtime/LoadedRank.h"

#include "runtime/Executor.h"
#include "runtime/OptimizerState.h"
#include "runtime/Results.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kerf::runtime {

using namespace format;
using Kind = Scalar::Kind;

/// The golden ratio spreads small seeds far apart, so that no step of one run
/// repeats a step of another.
static int64_t seedWord(uint64_t seed, int64_t step) {
  constexpr uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
  return static_cast<int32_t>((seed * kGoldenRatio >> 32) +
                              static_cast<uint64_t>(step));
}

static Arena allocateArena(Backend &backend, const Stage &stage) {
  backend.requireMemory(stage.arenaBytes);
  return {backend, stage.arenaBytes};
}

LoadedRank::LoadedRank(const Executable &executable, Backend &backend,
                       int64_t rank, uint64_t seed, Profile *profile)
    : executable(executable), backend(backend),
      where{executable.manifest, rank},
      stage(executable.manifest.stages[where.stage()]),
      memory(allocateArena(backend, stage)), seed(seed), profile(profile) {
  const Manifest &manifest = executable.manifest;
  backend.loadKernels(executable.code, manifest.kernels, manifest.requirements);
  std::vector<const Call *> calls = {&stage.step};
  if (stage.update && stage.evaluate)
    calls.insert(calls.end(), {&*stage.update, &*stage.evaluate});
  auto prepared = prepareCalls(backend, where, memory.base(), calls, profile);
  prepared.resize(3);
  runStep = std::move(prepared[0]);
  runUpdate = std::move(prepared[1]);
  runEvaluation = std::move(prepared[2]);

  for (const Constant &constant : stage.constants)
    backend.upload(memory.base() + constant.offset, constant.bytes.data(),
                   std::ssize(constant.bytes));
  for (const Scalar &scalar : stage.scalars)
    for (int64_t slot = 0;
         scalar.kind == Kind::Index && slot < scalar.buffer.slots; ++slot)
      memory.store(scalar.buffer, slot,
                   std::array{Place{manifest, rank, slot}.index(scalar.axes)});
  flagCountedRows(where, memory);
}

void LoadedRank::loadWeights(const std::optional<StoredWeights> &weights) {
  loadParameters(where, memory, weights ? &*weights : nullptr, seed);
}

void LoadedRank::resume(const Checkpoint &checkpoint) {
  loadCheckpoint(backend, where, memory, checkpoint);
  steps = checkpoint.step;
}

void LoadedRank::save(const std::filesystem::path &folder,
                      const Metadata &notes) const {
  saveCheckpoint(backend, where, memory, executable, steps, notes, folder);
}

void LoadedRank::setScalar(Kind kind, double value) const {
  for (const Scalar &scalar : stage.scalars)
    if (scalar.kind == kind)
      memory.store(scalar.buffer, 0, std::array{static_cast<float>(value)});
}

void LoadedRank::startStep(const Batch &batch, const StepSettings &settings) {
  int64_t number = steps + 1;
  setScalar(Kind::LearningRate, settings.learningRate);
  setScalar(Kind::WeightDecay, settings.weightDecay);
  for (const Scalar &scalar : stage.scalars)
    if (scalar.kind == Kind::Seed)
      memory.store(scalar.buffer, 0, std::array{seedWord(seed, number)});
    else if (scalar.kind == Kind::Debias)
      memory.store(
          scalar.buffer, 0,
          std::array{static_cast<float>(
              1 - std::pow(scalar.beta, static_cast<double>(number)))});
  if (decaysVectors != settings.decaysVectors)
    flagDecayedRows(where, memory, settings.decaysVectors);
  decaysVectors = settings.decaysVectors;
  loadBatch(where, memory, batch);
}

StepResult LoadedRank::sumOverRanks(bool hasGradients) const {
  auto total = [&](const Buffer &buffer, int64_t count) {
    std::vector<float> terms(count);
    backend.download(terms.data(), memory.base() + buffer.offset,
                     count * elementBytes(DType::F32));
    return std::accumulate(terms.begin(), terms.end(), 0.0);
  };
  backend.synchronize();
  std::array sums = {0.0, 0.0};
  auto &[loss, squares] = sums;
  // All ranks of its stage have the loss.
  if (stage.loss && where.peer(0) == 0)
    loss = total(*stage.loss, 1);
  if (hasGradients && stage.squares)
    squares = total(stage.squares->buffer, stage.squares->count);
  backend.sum(sums);

  StepResult result;
  if (std::ranges::any_of(where.manifest.stages, [](const Stage &other) {
        return other.loss.has_value();
      }))
    result.loss = static_cast<float>(loss);
  if (hasGradients)
    result.gradientNorm = static_cast<float>(std::sqrt(squares));
  return result;
}

int64_t LoadedRank::update(const StepResult &result,
                           const StepSettings &settings) {
  auto requireFinite = [&](const std::string &what, float value) {
    if (!std::isfinite(value))
      throw NotFinite("at step " + std::to_string(steps + 1) + ", " + what +
                      " is not finite (" + (std::isnan(value) ? "NaN" : "inf") +
                      "), so the weights were not updated");
  };
  float norm = result.gradientNorm.value_or(0);
  requireFinite("the loss", result.loss.value_or(0));
  requireFinite("the gradient's norm", norm);
  constexpr double kTorchEpsilon = 1e-6;
  setScalar(Kind::GradientScale,
            std::min(1.0, settings.clip / (norm + kTorchEpsilon)));
  int64_t sentBytes = runUpdate();
  backend.synchronize();
  return sentBytes;
}

StepResult LoadedRank::step(const Batch &batch, const StepSettings &settings) {
  std::string name = "step " + std::to_string(steps + 1);
  NamedRange range(backend, name);
  startStep(batch, settings);
  int64_t sentBytes = runStep();
  StepResult result = sumOverRanks(runUpdate != nullptr);
  if (runUpdate)
    sentBytes += update(result, settings);
  // The barrier also finds the most that any rank has sent.
  result.sentBytes = -backend.minimum(-sentBytes);
  ++steps;
  return result;
}

float LoadedRank::evaluate(const Batch &batch) {
  if (!runEvaluation)
    throw InputError("only an executable that trains can evaluate");
  loadBatch(where, memory, batch);
  Profile ofSteps;
  if (profile)
    std::swap(*profile, ofSteps);
  runEvaluation();
  if (profile)
    std::swap(*profile, ofSteps);
  return sumOverRanks(false).loss.value_or(0);
}

} // namespace kerf::runtime
