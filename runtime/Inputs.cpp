#include "runtime/Inputs.h"

#include "runtime/Gather.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <sstream>

using std::to_string;

namespace kerf::runtime {
namespace {

using namespace format;

/// A tensor of the file that stands for an input.
struct Source {
  const Input &input;
  const std::string &name;
  const TensorView &tensor;
  const SafetensorsFile &file;

  [[noreturn]] void refuse(const std::string &why) const {
    throw InputError(file.path.string() + ": '" + name + "' " + why);
  }

  [[noreturn]] void refuseElement(int64_t position, auto value,
                                  const std::string &why) const {
    Shape index = rowMajorStrides(tensor.shape);
    for (size_t d = 0; d < index.size(); ++d)
      index[d] = position / index[d] % tensor.shape[d];
    std::ostringstream text;
    text << "has " << value << " at " << toString(index) << why;
    refuse(text.str());
  }
};

std::string listNames(const Manifest &manifest) {
  std::string names;
  for (const Input &input : manifest.inputs)
    names += (names.empty() ? "" : ", ") + input.name +
             (input.defaultInput || input.defaultValue ? " (optional)" : "");
  return names.empty() ? "no inputs" : names;
}

void checkShape(const Source &source) {
  const Input &input = source.input;
  const Shape &found = source.tensor.shape;
  Shape wanted = input.shape;
  std::string text;
  for (int64_t d = 0; d < std::ssize(wanted); ++d) {
    bool isBatch = d == input.batchDimension;
    text += (d > 0 ? ", " : "") + (isBatch ? "rows" : to_string(wanted[d]));
    if (isBatch && d < std::ssize(found))
      wanted[d] = std::max<int64_t>(found[d], 1);
  }
  if (found != wanted)
    source.refuse("has shape " + toString(found) +
                  ", but the executable was compiled for [" + text + "]" +
                  (elementCount(found) == 0 ? " with at least one row" : ""));
}

template <typename Value>
void checkElements(const Source &source) {
  const Input &input = source.input;
  std::array<Value, 4096> values;
  int64_t total = elementCount(source.tensor.shape);
  for (int64_t first = 0; first < total; first += std::ssize(values)) {
    int64_t count = std::min<int64_t>(values.size(), total - first);
    readElements(source.tensor, {first, 1, count}, values.data());
    for (int64_t i = 0; i < count; ++i) {
      Value value = values[i];
      if (!input.unlessDefault.empty() &&
          static_cast<double>(value) != input.defaultValue)
        source.refuseElement(first + i, value, "; " + input.unlessDefault);
      if constexpr (std::is_integral_v<Value>) {
        if (input.limit && (value < 0 || value >= *input.limit) &&
            value != input.ignored)
          source.refuseElement(
              first + i, value,
              ", but the model takes indices from 0 to " +
                  to_string(*input.limit - 1) +
                  (input.ignored ? ", or " + to_string(*input.ignored) : ""));
        if (value != static_cast<int32_t>(value))
          source.refuseElement(first + i, value,
                               ", which does not fit in 32 bits");
      }
    }
  }
}

void check(const Source &source) {
  bool floats = isFloat(source.input.type);
  if (classify(source.tensor.dtype) !=
      (floats ? ElementClass::Float : ElementClass::Integer))
    source.refuse(
        "has type " + source.tensor.dtype + ", but the model needs " +
        (floats ? "F32, BF16, F16 or F64" : "I8 to I64, U8 to U64, or BOOL"));
  checkShape(source);
  if (!floats)
    checkElements<int64_t>(source);
  else if (!source.input.unlessDefault.empty())
    checkElements<float>(source);
}

template <typename Value>
void fill(const Box &box, std::vector<Value> &local, double value) {
  gather(box, local, [&](ElementRun run, Value *target) {
    std::fill_n(target, run.count, static_cast<Value>(value));
  });
}

/// Reads a box of a step's batch from the file, which has any number of rows.
template <typename Value>
void gatherRows(Box box, std::vector<Value> &local, const Input &input,
                const TensorView &tensor, const Batch &batch) {
  if (!input.batchDimension)
    return gatherFromFile(box, local, tensor);
  // The box breaks wherever its rows do not follow each other in the file.
  Box::Dimension &rows = box.dimensions[*input.batchDimension];
  int64_t row = rows.start, end = row + rows.count;
  int64_t counted = input.ignored ? std::min(end, batch.countedRows) : end;
  for (; row < counted; row += rows.count) {
    rows.start = batch.rowOf(row);
    rows.count = 1;
    while (row + rows.count < counted &&
           batch.rowOf(row + rows.count) == rows.start + rows.count)
      ++rows.count;
    gatherFromFile(box, local, tensor);
    box.localOffset += rows.count * rows.localStride;
  }
  rows.count = end - row;
  if (input.ignored && rows.count > 0)
    fill(box, local, static_cast<double>(*input.ignored));
}

template <typename Value>
void loadPort(const Place &place, const Arena &arena, const Port &port,
              const Batch &batch) {
  const std::optional<TensorView> &tensor = batch.inputs.tensors[port.tensor];
  const Input &input = place.manifest.inputs[port.tensor];
  Holding holding = holdingAt(place, port.shard, port.buffer);
  std::vector<Value> local(holding.count);
  Shape strides = rowMajorStrides(tensor ? tensor->shape : input.shape);
  for (const Box &box : boxesAt(place, port.shard, holding, strides)) {
    if (tensor)
      gatherRows(box, local, input, *tensor, batch);
    else
      fill(box, local, input.defaultValue.value_or(0));
  }
  arena.store(port.buffer, place.micro, local);
}

} // namespace

Inputs openInputs(const std::filesystem::path &path, const Manifest &manifest) {
  return checkInputs(path.empty() ? SafetensorsFile() : readSafetensors(path),
                     manifest);
}

Inputs checkInputs(SafetensorsFile tensors, const Manifest &manifest) {
  Inputs inputs{.file = std::move(tensors)};
  const SafetensorsFile &file = inputs.file;
  const std::filesystem::path &path = file.path;
  // A misspelt optional input must not pass for an absent one.
  for (const auto &[name, tensor] : file.tensors)
    if (std::ranges::count(manifest.inputs, name, &Input::name) == 0)
      throw InputError(path.string() + ": '" + name +
                       "' is not an input; the model takes " +
                       listNames(manifest));

  std::optional<std::pair<std::string, int64_t>> firstRows;
  for (const Input &input : manifest.inputs) {
    const std::string &name = input.defaultInput && !file.find(input.name)
                                  ? *input.defaultInput
                                  : input.name;
    const TensorView *tensor = file.find(name);
    if (!tensor && !input.defaultValue)
      throw InputError((path.empty()
                            ? "--inputs must name a safetensors file"
                            : path.string() + ": lacks '" + name + "'") +
                       "; the model takes " + listNames(manifest));
    inputs.tensors.emplace_back();
    if (!tensor)
      continue;

    Source source{input, name, *tensor, file};
    check(source);
    inputs.tensors.back() = *tensor;
    if (!input.batchDimension)
      continue;
    int64_t rows = inputs.rows = tensor->shape[*input.batchDimension];
    if (!firstRows)
      firstRows = {name, rows};
    if (rows != firstRows->second)
      source.refuse("has " + to_string(rows) + " rows, but '" +
                    firstRows->first + "' has " + to_string(firstRows->second));
  }
  return inputs;
}

Batch rowsInOrder(const Inputs &inputs, int64_t first) {
  return {inputs, [first, rows = inputs.rows](int64_t row) {
            return (first % rows + row) % rows;
          }};
}

int64_t batchRows(const Manifest &manifest) {
  for (const Input &input : manifest.inputs)
    if (input.batchDimension)
      return input.shape[*input.batchDimension];
  return 1;
}

bool canLeaveRowsOut(const Manifest &manifest) {
  return std::ranges::any_of(manifest.inputs, [](const Input &input) {
    return input.ignored && input.batchDimension;
  });
}

void loadBatch(const Place &place, const Arena &arena, const Batch &batch) {
  for (const Port &port : place.manifest.stages[place.stage()].inputs) {
    auto *load =
        isFloat(port.buffer.type) ? loadPort<float> : loadPort<int64_t>;
    for (int64_t slot = 0; slot < port.buffer.slots; ++slot)
      load({place.manifest, place.rank, slot}, arena, port, batch);
  }
}

} // namespace kerf::runtime
