#include "runtime/Results.h"

#include "runtime/Weights.h"
#include "runtime/format/Error.h"
#include "runtime/format/Stack.h"

#include <set>

namespace kerf::runtime {
namespace {

using namespace format;

/// A view of a weight, and the stage whose buffer is written for it.
struct Saved {
  int64_t stage;
  const Parameter &parameter;
  const Buffer &buffer;
};

/// A tied weight is in several stages, and the first of them writes it.
std::vector<Saved> listSaved(const Manifest &manifest, bool gradients) {
  std::vector<Saved> list;
  std::set<std::tuple<int64_t, int64_t, Shape, Shape>> seen;
  for (int64_t stage = 0; stage < std::ssize(manifest.stages); ++stage)
    for (const Parameter &p : manifest.stages[stage].parameters)
      if ((!gradients || p.gradient) &&
          seen.emplace(p.weight, p.offset, p.strides, p.shard.shape).second)
        list.push_back({stage, p, gradients ? *p.gradient : p.copies.front()});
  return list;
}

/// Writes the elements of `buffer` that this rank is the first to hold.
void writeShare(SharedWriter &writer, const Weight &tensor, Place place,
                const Arena &arena, const Shard &shard, const Buffer &buffer,
                const Shape &strides, int64_t offset) {
  for (place.micro = 0; place.micro < buffer.slots; ++place.micro) {
    if (!isFirstReplica(place, shard, buffer))
      continue;
    Holding holding = holdingAt(place, shard, buffer);
    std::vector<std::byte> local =
        arena.fetch(buffer, place.micro, holding.bufferFirst, holding.count);
    for (const Box &box : boxesAt(place, shard, holding, strides, offset))
      for (const auto &[index, stored] : storedBoxesOf(tensor, box))
        writer.write(storedNameOf(tensor, index), stored, local,
                     elementBytes(Arena::hostType(buffer.type)));
  }
}

void saveParameters(Backend &backend, const Place &place, const Arena &arena,
                    const std::filesystem::path &path, bool gradients) {
  const Manifest &manifest = place.manifest;
  std::vector<Saved> list = listSaved(manifest, gradients);
  TensorViews tensors;
  for (const Saved &saved : list)
    for (const Weight &weight :
         storedTensorsOf(manifest.weights[saved.parameter.weight]))
      tensors[weight.name] = {
          dtypeName(Arena::hostType(saved.buffer.type)), weight.shape, {}};

  SharedWriter writer(backend, place.rank, path, tensors);
  for (const auto &[stage, parameter, buffer] : list)
    if (stage == place.stage())
      writeShare(writer, manifest.weights[parameter.weight], place, arena,
                 parameter.shard, buffer, parameter.strides, parameter.offset);
  writer.commit();
}

TensorViews listOutputs(const Manifest &manifest, int64_t steps) {
  TensorViews tensors;
  for (const Stage &stage : manifest.stages)
    for (const Port &port : stage.outputs) {
      const Output &output = manifest.outputs[port.tensor];
      Shape shape = output.shape;
      if (output.batchDimension)
        shape[*output.batchDimension] *= steps;
      tensors[output.name] = {
          dtypeName(Arena::hostType(port.buffer.type)), shape, {}};
    }
  return tensors;
}

} // namespace

void checkSavable(const Manifest &manifest) {
  Shape held(manifest.weights.size());
  for (const Saved &saved : listSaved(manifest, false))
    held[saved.parameter.weight] += elementCount(saved.parameter.shard.shape);
  for (size_t i = 0; i < held.size(); ++i)
    if (held[i] < elementCount(manifest.weights[i].shape))
      throw InputError("--save: the executable does not hold all of '" +
                       manifest.weights[i].name +
                       "', as the model does not use it");
}

void saveModel(Backend &backend, const Place &place, const Arena &arena,
               const Executable &executable,
               const std::filesystem::path &folder) {
  saveParameters(backend, place, arena, folder / kWeightsFile, false);
  if (place.rank != 0)
    return;
  for (const auto &[name, text] : executable.files) {
    PendingFile file(folder / name);
    file.write(0, std::as_bytes(std::span(text)));
    file.commit();
  }
}

void saveGradients(Backend &backend, const Place &place, const Arena &arena,
                   const std::filesystem::path &path) {
  saveParameters(backend, place, arena, path, true);
}

OutputWriter::OutputWriter(Backend &backend, const Place &place, int64_t steps,
                           const std::filesystem::path &path)
    : place(place), steps(steps), tensors(listOutputs(place.manifest, steps)),
      writer(backend, place.rank, path, tensors) {}

void OutputWriter::write(const Arena &arena, int64_t batch) {
  const Manifest &manifest = place.manifest;
  for (const Port &port : manifest.stages[place.stage()].outputs) {
    const Output &output = manifest.outputs[port.tensor];
    if (!output.batchDimension && batch + 1 < steps)
      continue;
    Shape strides = rowMajorStrides(tensors.at(output.name).shape);
    int64_t offset = 0;
    if (std::optional<int64_t> d = output.batchDimension)
      offset = batch * output.shape[*d] * strides[*d];
    writeShare(writer, {output.name, {}, output.shape}, place, arena,
               port.shard, port.buffer, strides, offset);
  }
}

} // namespace kerf::runtime
