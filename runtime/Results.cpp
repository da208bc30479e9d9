#include "runtime/Results.h"

#include "runtime/format/Error.h"
#include "runtime/format/Stack.h"

#include <set>

namespace kerf::runtime {
namespace {

using namespace format;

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

std::unique_ptr<SharedWriter>
writeParameters(Backend &backend, const Place &place, const Arena &arena,
                const std::filesystem::path &path, const Metadata &metadata,
                bool gradients) {
  const Manifest &manifest = place.manifest;
  std::vector<SavedView> list = listSaved(manifest, gradients);
  TensorViews tensors;
  for (const SavedView &saved : list)
    for (const Weight &weight :
         storedTensorsOf(manifest.weights[saved.parameter.weight]))
      tensors[weight.name] = {
          dtypeName(Arena::hostType(saved.buffer.type)), weight.shape, {}};

  auto writer = std::make_unique<SharedWriter>(backend, place.rank, path,
                                               tensors, metadata);
  for (const auto &[stage, parameter, buffer] : list)
    if (stage == place.stage())
      writeShare(*writer, manifest.weights[parameter.weight], place, arena,
                 parameter.shard, buffer, parameter.strides, parameter.offset);
  return writer;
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

std::vector<SavedView> listSaved(const Manifest &manifest, bool gradients) {
  std::vector<SavedView> list;
  std::set<std::tuple<int64_t, int64_t, Shape, Shape>> seen;
  for (int64_t stage = 0; stage < std::ssize(manifest.stages); ++stage)
    for (const Parameter &p : manifest.stages[stage].parameters)
      if ((!gradients || p.gradient) &&
          seen.emplace(p.weight, p.offset, p.strides, p.shard.shape).second)
        list.push_back({stage, p, gradients ? *p.gradient : p.copies.front()});
  return list;
}

void checkSavable(const Manifest &manifest) {
  Shape held(manifest.weights.size());
  for (const SavedView &saved : listSaved(manifest, false))
    held[saved.parameter.weight] += elementCount(saved.parameter.shard.shape);
  for (size_t i = 0; i < held.size(); ++i)
    if (held[i] < elementCount(manifest.weights[i].shape))
      throw InputError("--save: the executable does not hold all of '" +
                       manifest.weights[i].name +
                       "', as the model does not use it");
}

std::unique_ptr<SharedWriter> writeWeights(Backend &backend, const Place &place,
                                           const Arena &arena,
                                           const std::filesystem::path &path,
                                           const Metadata &metadata) {
  return writeParameters(backend, place, arena, path, metadata, false);
}

void saveGradients(Backend &backend, const Place &place, const Arena &arena,
                   const std::filesystem::path &path) {
  writeParameters(backend, place, arena, path, {{"format", "pt"}}, true)
      ->commit();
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
