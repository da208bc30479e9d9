#include "runtime/Tokens.h"

#include "runtime/format/Error.h"
#include "runtime/format/MappedFile.h"
#include "runtime/format/Npy.h"

#include <algorithm>
#include <bit>

using std::to_string;

namespace kerf::runtime {
namespace {

using namespace format;

constexpr const char *kIds = "input_ids", *kLabels = "labels";
/// Enough to find a wrong tokenizer or type before a run starts. A file may be
/// too large to read, so later ids are checked when their turn comes.
constexpr int64_t kCheckedAtStart = int64_t{1} << 22;
constexpr int64_t kNoFault = INT64_MAX;

/// SplitMix64.
uint64_t mix(uint64_t x) {
  x += 0x9e3779b97f4a7c15;
  x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
  x = (x ^ x >> 27) * 0x94d049bb133111eb;
  return x ^ x >> 31;
}

int64_t idAt(const TensorView &ids, int64_t position) {
  int64_t id = 0;
  readElements(ids, {position, 1, 1}, &id);
  return id;
}

int64_t limitOf(const Manifest &manifest) {
  int64_t limit = INT32_MAX;
  for (const Input &input : manifest.inputs)
    if (input.name == kIds || input.name == kLabels)
      limit = std::min(limit, input.limit.value_or(limit));
  return limit;
}

/// The position of the first id in a range of rows that is out of range.
int64_t findFault(const TensorView &ids, int64_t firstRow, int64_t rows,
                  int64_t limit) {
  std::vector<int64_t> values(ids.shape[1]);
  for (int64_t row = firstRow; row < firstRow + rows; ++row) {
    int64_t first = row * ids.shape[1];
    readElements(ids, {first, 1, ids.shape[1]}, values.data());
    auto fault = std::ranges::find_if(
        values, [&](int64_t id) { return id < 0 || id >= limit; });
    if (fault != values.end())
      return first + (fault - values.begin());
  }
  return kNoFault;
}

void refuseFault(const SafetensorsFile &file, int64_t position, int64_t limit) {
  if (position != kNoFault)
    throw InputError(file.path.string() + ": has the id " +
                     to_string(idAt(file.tensors.at(kIds), position)) +
                     " at position " + to_string(position) +
                     ", but the model takes ids from 0 to " +
                     to_string(limit - 1));
}

TensorView readIds(std::span<const std::byte> bytes,
                   const std::filesystem::path &path,
                   const std::string &rawType) {
  if (startsLikeNpy(bytes) || path.extension() == ".npy")
    return parseNpy(bytes, path);
  if (path.extension() == ".npz" || path.extension() == ".pt")
    throw InputError(path.string() + ": is an archive, which cannot be mapped; "
                                     "write the ids with numpy.save");
  const auto *type =
      std::ranges::find(kIntegerTypes, rawType, &IntegerType::name);
  if (type == kIntegerTypes.end())
    throw InputError(path.string() + ": is not a .npy file; for plain "
                                     "integers, add --data-type uint16, "
                                     "uint32 or the like");
  if (std::ssize(bytes) % type->bytes != 0)
    throw InputError(path.string() + ": has " + to_string(bytes.size()) +
                     " bytes, which is no whole number of " + rawType);
  return {std::string(type->dtype), {std::ssize(bytes) / type->bytes}, bytes};
}

std::string fingerprintOf(const TensorView &ids) {
  constexpr int64_t kSamples = 64;
  int64_t count = elementCount(ids.shape);
  uint64_t hash = 0;
  for (int64_t i = 0; i < kSamples; ++i)
    hash = mix(hash + idAt(ids, (count - 1) * i / (kSamples - 1)));
  return toString(ids.shape) + " " + to_string(hash);
}

} // namespace

const Input *findTokenInput(const Manifest &manifest) {
  auto ids = std::ranges::find(manifest.inputs, kIds, &Input::name);
  bool isRows = ids != manifest.inputs.end() && ids->type == DType::I32 &&
                ids->shape.size() == 2 && ids->batchDimension == 0 &&
                elementCount(ids->shape) > 0;
  return isRows ? &*ids : nullptr;
}

Tokens openTokens(const std::string &flag, const std::filesystem::path &path,
                  const std::string &rawType, const Manifest &manifest) {
  const Input *rows = findTokenInput(manifest);
  if (!rows)
    throw InputError(flag + " is for a model whose input_ids are rows of "
                            "tokens; give this one --inputs");
  MappedFile mapped = mapFile(path);
  TensorView ids = readIds(mapped.bytes, path, rawType);
  int64_t count = elementCount(ids.shape), length = rows->shape[1];
  if (count < length)
    throw InputError(path.string() + ": has " + to_string(count) +
                     " tokens, but a row takes " + to_string(length));
  ids.shape = {count / length, length};

  Tokens tokens{{.rows = ids.shape[0]}, fingerprintOf(ids)};
  SafetensorsFile &file = tokens.inputs.file = {
      .path = path, .tensors = {{kIds, ids}}, .mapping = mapped.mapping};
  for (const Input &input : manifest.inputs) {
    bool takesIds = (input.name == kIds || input.name == kLabels) &&
                    input.shape == rows->shape && input.type == rows->type &&
                    input.batchDimension == 0;
    if (!takesIds && !input.defaultValue)
      throw InputError(flag + " has only tokens, but the model also needs '" +
                       input.name + "'; give it --inputs");
    tokens.inputs.tensors.push_back(takesIds ? std::optional(ids)
                                             : std::nullopt);
  }
  int64_t limit = limitOf(manifest);
  refuseFault(file,
              findFault(ids, 0,
                        std::min(ids.shape[0], kCheckedAtStart / length + 1),
                        limit),
              limit);
  return tokens;
}

int64_t shuffledRow(int64_t position, int64_t rows, uint64_t seed) {
  // A Feistel network permutes the numbers of twice `half` bits. Following it
  // until it comes back among the rows permutes those.
  constexpr uint64_t kRounds = 8;
  auto count = static_cast<uint64_t>(rows);
  auto half = static_cast<unsigned>(std::bit_width(count) + 1) / 2;
  uint64_t mask = (uint64_t{1} << half) - 1;
  uint64_t key = mix(mix(seed) + position / rows), row = position % rows;
  do {
    uint64_t left = row >> half, right = row & mask;
    for (uint64_t round = 0; round < kRounds; ++round) {
      left ^= mix(mix(key + round) + right) & mask;
      std::swap(left, right);
    }
    row = left << half | right;
  } while (row >= count);
  return static_cast<int64_t>(row);
}

void checkIds(Backend &backend, const Place &place, const Batch &batch) {
  const SafetensorsFile &file = batch.inputs.file;
  const TensorView &ids = file.tensors.at(kIds);
  if (elementCount(ids.shape) <= kCheckedAtStart)
    return;
  int64_t limit = limitOf(place.manifest), fault = kNoFault;
  for (int64_t row = place.rank; row < batchRows(place.manifest);
       row += rankCount(place.manifest))
    fault = std::min(fault, findFault(ids, batch.rowOf(row), 1, limit));
  refuseFault(file, backend.minimum(fault), limit);
}

} // namespace kerf::runtime
