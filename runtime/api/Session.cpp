#include "runtime/api/Session.h"

#include "runtime/NumberText.h"
#include "runtime/Results.h"
#include "runtime/api/Guest.h"

#include <algorithm>
#include <cstring>

#define XXH_INLINE_ALL
#include <xxhash.h>

using std::to_string;

namespace kerf::runtime {
namespace {

using namespace format;

uint64_t digestOf(const auto &values, uint64_t before = 0) {
  auto bytes = std::as_bytes(std::span(values));
  return XXH64(bytes.data(), bytes.size(), before);
}

void checkSettings(const StepSettings &settings) {
  auto require = [](const char *name, double value, double most) {
    if (!(value >= 0 && value <= most))
      throw InputError(std::string(name) + " is " + toText(value) +
                       ", but needs a finite number from 0 up");
  };
  require("the learning rate", settings.learningRate,
          std::numeric_limits<float>::max());
  require("the weight decay", settings.weightDecay,
          std::numeric_limits<float>::max());
  require("the clipping norm", settings.clip,
          std::numeric_limits<double>::infinity());
}

Batch batchOf(const Inputs &inputs) {
  Batch batch = rowsInOrder(inputs, 0);
  batch.countedRows = inputs.rows;
  return batch;
}

/// Each piece goes from the first rank that holds it to all the others.
void gather(Backend &backend, const LoadedRank &loaded, int64_t stage,
            const Port &port, const Output &output, WholeOutput &whole) {
  const Manifest &manifest = loaded.place().manifest;
  int64_t width = elementBytes(Arena::hostType(port.buffer.type));
  whole.bytes.resize(elementCount(whole.shape) * width);
  for (Place place{manifest}; place.rank < rankCount(manifest); ++place.rank)
    for (place.micro = 0;
         place.stage() == stage && place.micro < port.buffer.slots;
         ++place.micro) {
      if (!isFirstReplica(place, port.shard, port.buffer))
        continue;
      Holding holding = holdingAt(place, port.shard, port.buffer);
      std::vector<std::byte> piece =
          place.rank == loaded.place().rank
              ? loaded.arena().fetch(port.buffer, place.micro,
                                     holding.bufferFirst, holding.count)
              : std::vector<std::byte>(holding.count * width);
      backend.broadcast(piece, place.rank);
      for (Box &box :
           boxesAt(place, port.shard, holding, rowMajorStrides(whole.shape))) {
        if (std::optional<int64_t> d = output.batchDimension) {
          Box::Dimension &rows = box.dimensions[*d];
          rows.count = std::min(rows.count, whole.shape[*d] - rows.start);
          if (rows.count <= 0)
            continue;
        }
        forEachRun(box, INT64_MAX, [&](const Run &run) {
          int64_t dense =
              run.stride == 1 && run.localStride == 1 ? run.count : 1;
          for (int64_t i = 0; i < run.count; i += dense)
            std::memcpy(&whole.bytes[(run.first + i * run.stride) * width],
                        &piece[(run.localFirst + i * run.localStride) * width],
                        dense * width);
        });
      }
    }
}

} // namespace

Session::Session(const RunOptions &options)
    : path(options.executable), executable(readExecutable(path)) {
  World world = worldFromEnvironment();
  if (int64_t ranks = rankCount(manifest()); ranks != world.size)
    throw InputError(path + " was compiled for " + to_string(ranks) +
                     " ranks, not " + to_string(world.size) +
                     "; start the program with mpirun -n " + to_string(ranks));
  if (options.threads < 0 || options.threads > kMaxThreads)
    throw InputError("threads is " + to_string(options.threads) +
                     ", but needs a number from 1 to " +
                     to_string(kMaxThreads));
  if (!options.resume.empty() && manifest().mode != Mode::Train)
    throw InputError(
        "resume is for training, but " + path +
        " was compiled with --mode forward; give the folder as weights");
  std::optional<Checkpoint> checkpoint;
  std::optional<StoredWeights> weights;
  if (!options.resume.empty())
    checkpoint = openCheckpoint(options.resume, manifest());
  else if (!options.weights.empty())
    weights = openWeights(options.weights, manifest());
  std::vector<std::string> notes;
  settings =
      chooseSettings(options, manifest(),
                     checkpoint ? &checkpoint->stateFile() : nullptr, notes);

  if (manifest().target == Target::Cpu && world.size > 1)
    keepMpiRunning();
  backend = createBackend(manifest().target, {world, options.threads});
  agree("executables, seeds or checkpoints", [&] {
    return digestOf(std::array{checkpoint ? checkpoint->step : 0},
                    digestOf(executable.checksum, settings.seed));
  });
  loaded = std::make_unique<LoadedRank>(executable, *backend, world.rank,
                                        settings.seed);
  if (checkpoint)
    loaded->resume(*checkpoint);
  else
    loaded->loadWeights(weights);
}

void Session::agree(const std::string &what,
                    const std::function<uint64_t()> &check) {
  // A rank that has an objection of its own still takes part.
  int64_t mine = -1;
  std::optional<std::string> objection;
  try {
    mine = static_cast<int64_t>(check() >> 1);
  } catch (const InputError &error) {
    objection = error.what();
  }
  int64_t least = backend->minimum(mine), most = -backend->minimum(-mine);
  if (objection)
    throw InputError(*objection);
  if (least < 0)
    throw InputError("another rank has refused its " + what);
  if (least != most)
    throw InputError("the ranks were given different " + what +
                     "; each needs the same");
}

Inputs Session::accept(const std::string &call, Mode mode,
                       const BatchReader &read, const StepSettings &chosen) {
  Inputs inputs;
  agree("batches or settings", [&] {
    if (manifest().mode != mode)
      throw InputError(call + " needs an executable compiled with --mode " +
                       (mode == Mode::Train ? "train" : "forward") +
                       ", which " + path + " was not");
    checkSettings(chosen);
    SafetensorsFile file;
    file.path = "the batch";
    file.tensors = read();
    if (file.tensors.empty())
      throw InputError("the batch has no tensors");
    inputs = checkInputs(std::move(file), manifest());
    int64_t rows = batchRows(manifest());
    bool mayBeShort =
        mode == Mode::Train
            ? canLeaveRowsOut(manifest())
            : std::ranges::all_of(manifest().outputs, [](const Output &output) {
                return output.batchDimension.has_value();
              });
    if (inputs.rows > rows || (inputs.rows < rows && !mayBeShort))
      throw InputError(
          "the batch has " + to_string(inputs.rows) + " rows, but " + path +
          " was compiled for " + to_string(rows) +
          (inputs.rows < rows ? "; drop a loader's last batch, and give each "
                                "rank the whole batch"
                              : ""));
    uint64_t digest =
        digestOf(std::array{chosen.learningRate, chosen.weightDecay,
                            chosen.clip, chosen.decaysVectors ? 1.0 : 0.0},
                 digestOf(call));
    if (rankCount(manifest()) > 1)
      for (const auto &[name, tensor] : inputs.file.tensors)
        digest = digestOf(tensor.bytes, digestOf(name, digest));
    return digest;
  });
  return inputs;
}

StepResult Session::step(const BatchReader &read, const StepSettings &chosen) {
  Inputs inputs = accept("a step", Mode::Train, read, chosen);
  return loaded->step(batchOf(inputs), chosen);
}

float Session::evaluate(const BatchReader &read) {
  Inputs inputs = accept("evaluation", Mode::Train, read);
  return loaded->evaluate(batchOf(inputs));
}

std::vector<WholeOutput> Session::forward(const BatchReader &read) {
  Inputs inputs = accept("a forward pass", Mode::Forward, read);
  loaded->step(rowsInOrder(inputs, 0), {});
  std::vector<WholeOutput> outputs(manifest().outputs.size());
  for (int64_t stage = 0; stage < std::ssize(manifest().stages); ++stage)
    for (const Port &port : manifest().stages[stage].outputs) {
      const Output &output = manifest().outputs[port.tensor];
      WholeOutput &whole = outputs[port.tensor];
      whole = {output.name,
               dtypeName(Arena::hostType(port.buffer.type)),
               output.shape,
               {}};
      if (output.batchDimension)
        whole.shape[*output.batchDimension] = inputs.rows;
      gather(*backend, *loaded, stage, port, output, whole);
    }
  return outputs;
}

void Session::save(const std::filesystem::path &folder) {
  agree("folders", [&] {
    checkSavable(manifest());
    std::error_code error;
    std::filesystem::create_directories(folder, error);
    if (error)
      throw InputError("cannot create the folder " + folder.string() + ": " +
                       error.message());
    return digestOf(folder.native());
  });
  settings.steps = std::max(settings.steps, stepsTaken());
  loaded->save(folder, toMetadata(settings));
}

} // namespace kerf::runtime
