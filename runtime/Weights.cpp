#include "runtime/Weights.h"

#include "runtime/Gather.h"
#include "runtime/Initializer.h"
#include "runtime/format/Error.h"
#include "runtime/format/Stack.h"

#include <malloc.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <set>
#include <utility>

namespace fs = std::filesystem;

namespace kerf::runtime {
namespace {

using namespace format;

constexpr const char *kIndexFile = "model.safetensors.index.json";

std::set<fs::path> readIndex(const fs::path &path) {
  std::ifstream file(path);
  nlohmann::json index = nlohmann::json::parse(file, nullptr, false);
  auto map = index.find("weight_map");
  if (map == index.end() || !map->is_object() || map->empty())
    throw InputError(path.string() + ": expected JSON with a \"weight_map\" "
                                     "from tensors to files");
  std::set<fs::path> shards;
  for (const auto &[tensor, shard] : map->items()) {
    if (!shard.is_string() ||
        fs::path(shard.get<std::string>()).has_parent_path())
      throw InputError(path.string() + ": the file of tensor '" + tensor +
                       "' should be the name of one in the same folder");
    shards.insert(path.parent_path() / shard.get<std::string>());
  }
  return shards;
}

std::set<fs::path> listFiles(const fs::path &path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored))
    return {path};
  // As in transformers, a whole file comes first: it is what a save into a
  // sharded folder leaves.
  if (fs::exists(path / kWeightsFile, ignored))
    return {path / kWeightsFile};
  if (fs::is_regular_file(path / kIndexFile, ignored))
    return readIndex(path / kIndexFile);
  throw InputError("--weights: the folder " + path.string() + " has neither " +
                   kWeightsFile + " nor " + kIndexFile +
                   "; Kerf reads only safetensors");
}

constexpr const char *kQuantisedAdvice =
    "; Kerf loads no quantised weights, so give it a checkpoint in F32, BF16 "
    "or F16";

/// Its floats may be scaled, or mean something else again.
void refuseQuantisedFolder(const fs::path &path) {
  std::ifstream file(path / "config.json");
  nlohmann::json config = nlohmann::json::parse(file, nullptr, false, true);
  if (auto found = config.find("quantization_config");
      found != config.end() && found->is_object() && !found->empty())
    throw InputError((path / "config.json").string() +
                     ": has a \"quantization_config\"" + kQuantisedAdvice);
}

/// Packed weights have names of their own, such as `q_proj.qweight`, in the
/// module whose weight is missing.
void refusePacked(const std::vector<SafetensorsFile> &files,
                  const std::string &missing) {
  if (!missing.ends_with(".weight"))
    return;
  std::string module = missing.substr(0, missing.rfind('.') + 1);
  for (const SafetensorsFile &file : files)
    for (const auto &[name, tensor] : file.tensors)
      if (name.starts_with(module) &&
          name.find("weight", module.size()) != std::string::npos &&
          classify(tensor.dtype) != ElementClass::Float)
        throw InputError(file.path.string() + ": has '" + name + "' of type " +
                         tensor.dtype + " in place of '" + missing + "'" +
                         kQuantisedAdvice);
}

/// Null if no file has it.
const TensorView *findWeight(const std::vector<SafetensorsFile> &files,
                             const Weight &weight, ElementClass wanted) {
  std::vector<std::string> names = weight.aliases;
  names.insert(names.begin(), weight.name);
  for (const std::string &name : names)
    for (const SafetensorsFile &file : files) {
      const TensorView *tensor = file.find(name);
      if (!tensor)
        continue;
      std::string subject = file.path.string() + ": tensor '" + name + "' ";
      if (classify(tensor->dtype) != wanted)
        throw InputError(subject + "has type " + tensor->dtype +
                         (wanted == ElementClass::Float
                              ? ", but Kerf reads F32, BF16, F16 or F64 here, "
                                "and no quantised weights"
                              : ", but the model needs integers"));
      if (tensor->shape != weight.shape)
        throw InputError(subject + "has shape " + toString(tensor->shape) +
                         ", but the model needs " + toString(weight.shape));
      return tensor;
    }
  return nullptr;
}

/// `readerOf(i)(ElementRun, Value *)` supplies elements of the weight's i-th
/// stored tensor.
template <typename Value>
void loadParameter(Place place, const Parameter &parameter, const Arena &arena,
                   auto &&readerOf) {
  // Copies mostly hold the same elements, which are then read once.
  std::vector<Value> local;
  std::optional<std::array<int64_t, 3>> loaded;
  for (const Buffer &copy : parameter.copies)
    for (place.micro = 0; place.micro < copy.slots; ++place.micro) {
      Holding holding = holdingAt(place, parameter.shard, copy);
      std::array wanted = {place.micro, holding.first, holding.count};
      if (std::exchange(loaded, wanted) != wanted) {
        local.assign(holding.count, 0);
        for (const Box &box : boxesAt(place, parameter.shard, holding,
                                      parameter.strides, parameter.offset))
          for (const auto &[index, stored] :
               storedBoxesOf(place.manifest.weights[parameter.weight], box))
            gather(stored, local, readerOf(index));
      }
      arena.store(copy, place.micro, local, holding.bufferFirst);
    }
}

} // namespace

StoredWeights openWeights(const fs::path &path, const Manifest &manifest) {
  refuseQuantisedFolder(path);
  std::vector<SafetensorsFile> files;
  for (const fs::path &file : listFiles(path))
    files.push_back(readSafetensors(file));
  return findWeights(std::move(files), path, manifest);
}

StoredWeights findWeights(std::vector<SafetensorsFile> files,
                          const fs::path &path, const Manifest &manifest) {
  StoredWeights stored{{}, std::move(files)};
  std::vector classes(manifest.weights.size(), ElementClass::Float);
  for (const Stage &stage : manifest.stages)
    for (const Parameter &parameter : stage.parameters)
      if (!isFloat(parameter.copies.front().type))
        classes[parameter.weight] = ElementClass::Integer;

  std::vector<std::string> missing;
  size_t needed = 0;
  stored.tensors.resize(manifest.weights.size());
  for (size_t i = 0; i < manifest.weights.size(); ++i)
    for (const Weight &weight : storedTensorsOf(manifest.weights[i])) {
      ++needed;
      if (const TensorView *tensor =
              findWeight(stored.files, weight, classes[i]))
        stored.tensors[i].push_back(*tensor);
      else
        missing.push_back(weight.name);
    }
  if (!missing.empty())
    refusePacked(stored.files, missing.front());
  if (missing.size() == 1)
    throw InputError(path.string() + ": lacks the model's tensor '" +
                     missing.front() + "'");
  if (!missing.empty())
    throw InputError(
        path.string() + ": lacks " + std::to_string(missing.size()) +
        " of the model's " + std::to_string(needed) + " tensors, such as '" +
        missing.front() + "'; are these the weights of another model?");
  return stored;
}

void loadParameters(const Place &place, const Arena &arena,
                    const StoredWeights *stored, uint64_t seed) {
  const Manifest &manifest = place.manifest;
  for (const Parameter &parameter : manifest.stages[place.stage()].parameters) {
    const Weight &weight = manifest.weights[parameter.weight];
    auto read = [&](int64_t index) {
      return [&tensor = stored->tensors[parameter.weight][index]](
                 ElementRun run, auto *target) {
        readElements(tensor, run, target);
      };
    };
    auto draw = [&](int64_t index) {
      return [&, key = streamKey(seed, storedNameOf(weight, index))](
                 ElementRun run, float *target) {
        drawElements(parameter.initializer, key, run, target);
      };
    };
    if (!stored)
      loadParameter<float>(place, parameter, arena, draw);
    else if (isFloat(parameter.copies.front().type))
      loadParameter<float>(place, parameter, arena, read);
    else
      loadParameter<int64_t>(place, parameter, arena, read);
  }
  // The heap would keep the room of the largest parameters for the whole run.
  malloc_trim(0);
}

} // namespace kerf::runtime
