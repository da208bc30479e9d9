#include "runtime/format/Safetensors.h"

#include "runtime/format/Error.h"
#include "runtime/format/MappedFile.h"
#include "runtime/format/Nesting.h"
#include "runtime/format/PendingFile.h"
#include "runtime/format/Placement.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

using nlohmann::json;
using std::to_string;

namespace kerf::format {
namespace {

constexpr uint64_t kLengthBytes = sizeof(uint64_t);
/// The limit of the format's reference implementation.
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
/// The header, a tensor and its shape are three.
constexpr int kMaxHeaderDepth = 16;
constexpr const char *kMetadataKey = "__metadata__";

/// Of an element, or 0 for a type that Kerf does not convert.
int64_t storedBytes(const std::string &dtype) {
  if (classify(dtype) == ElementClass::Other)
    return 0;
  if (dtype.ends_with("64"))
    return 8;
  if (dtype.ends_with("32"))
    return 4;
  return dtype.ends_with("16") ? 2 : 1;
}

[[noreturn]] void refuse(const SafetensorsFile &file, const std::string &why) {
  throw InputError(file.path.string() + ": " + why);
}

/// The sizes under `key`, if it holds a list of them.
std::optional<Shape> readSizes(const json &entry, const char *key) {
  auto list = entry.find(key);
  if (list == entry.end() || !list->is_array())
    return std::nullopt;
  Shape sizes;
  for (const json &size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX)
      return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

TensorView readEntry(const SafetensorsFile &file, const std::string &name,
                     const json &entry, std::span<const std::byte> data) {
  std::string subject = "tensor '" + name + "' ";
  auto dtype = entry.find("dtype");
  if (dtype == entry.end() || !dtype->is_string())
    refuse(file, subject + "has no dtype");
  std::optional<Shape> shape = readSizes(entry, "shape");
  if (!shape)
    refuse(file, subject + "needs a shape that is a list of sizes");
  std::optional<Shape> offsets = readSizes(entry, "data_offsets");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back())
    refuse(file, subject + "needs data_offsets of the form [begin, end]");

  int64_t begin = offsets->front(), end = offsets->back();
  if (end > std::ssize(data))
    refuse(file, "is cut short: " + subject + "ends at byte " + to_string(end) +
                     " of the data, which has " + to_string(data.size()));
  TensorView tensor{dtype->get<std::string>(), *shape,
                    data.subspan(begin, end - begin)};

  // Even an empty tensor's strides must not overflow.
  int64_t reach = sizeof(double);
  for (int64_t size : tensor.shape)
    if (__builtin_mul_overflow(reach, std::max<int64_t>(size, 1), &reach))
      refuse(file, subject + "has the impossible shape " + toString(*shape));
  // A type that Kerf cannot convert is an error only if the tensor is used.
  int64_t width = storedBytes(tensor.dtype);
  if (int64_t bytes = width * elementCount(*shape);
      width && bytes != end - begin)
    refuse(file, subject + "has " + to_string(end - begin) + " bytes, but " +
                     tensor.dtype + " " + toString(*shape) + " takes " +
                     to_string(bytes));
  return tensor;
}

void checkDisjoint(const SafetensorsFile &file) {
  std::multimap<const std::byte *, const TensorViews::value_type *> byStart;
  for (const auto &entry : file.tensors)
    if (!entry.second.bytes.empty())
      byStart.emplace(entry.second.bytes.data(), &entry);
  const TensorViews::value_type *previous = nullptr;
  for (auto [start, entry] : byStart) {
    if (previous && start < std::to_address(previous->second.bytes.end()))
      refuse(file, "tensors '" + previous->first + "' and '" + entry->first +
                       "' overlap");
    previous = entry;
  }
}

} // namespace

const TensorView *SafetensorsFile::find(const std::string &name) const {
  auto found = tensors.find(name);
  return found == tensors.end() ? nullptr : &found->second;
}

SafetensorsFile readSafetensors(const std::filesystem::path &path) {
  MappedFile mapped = mapFile(path);
  SafetensorsFile file = parseSafetensors(mapped.bytes, path);
  file.mapping = mapped.mapping;
  return file;
}

SafetensorsFile parseSafetensors(std::span<const std::byte> bytes,
                                 const std::filesystem::path &path) {
  SafetensorsFile file;
  file.path = path;
  if (bytes.size() < kLengthBytes)
    refuse(file, "has only " + to_string(bytes.size()) +
                     " bytes, too few for a safetensors header");
  std::string_view text(reinterpret_cast<const char *>(bytes.data()),
                        bytes.size());
  if (text.starts_with("version https://git-lfs"))
    refuse(file, "is a Git LFS pointer; fetch the file with `git lfs pull`");

  uint64_t headerBytes;
  std::memcpy(&headerBytes, bytes.data(), kLengthBytes);
  text.remove_prefix(kLengthBytes);
  if (!text.starts_with('{'))
    refuse(file, "does not start with a safetensors header");
  if (headerBytes > kMaxHeaderBytes)
    refuse(file, "its safetensors header claims " + to_string(headerBytes) +
                     " bytes, past the limit of " + to_string(kMaxHeaderBytes));
  if (headerBytes > text.size())
    refuse(file, "is cut short: its header takes " + to_string(headerBytes) +
                     " bytes, and only " + to_string(text.size()) +
                     " are there");
  text = text.substr(0, headerBytes);
  if (nestsDeeperThan(text, kMaxHeaderDepth))
    refuse(file, "its safetensors header is nested more than " +
                     to_string(kMaxHeaderDepth) + " levels deep");
  json header = json::parse(text, nullptr, false);
  // The parser takes a zero byte for the end.
  if (!header.is_object() || text.find('\0') != std::string_view::npos)
    refuse(file, "its safetensors header is not valid JSON");

  std::span data = bytes.subspan(kLengthBytes + headerBytes);
  for (const auto &[name, entry] : header.items()) {
    if (name != kMetadataKey) {
      file.tensors[name] = readEntry(file, name, entry, data);
      continue;
    }
    for (const auto &[key, value] : entry.items()) {
      if (!entry.is_object() || !value.is_string())
        refuse(file, "its metadata must map names to strings");
      file.metadata[key] = value.get<std::string>();
    }
  }
  checkDisjoint(file);
  file.unusedBytes = std::ssize(data);
  for (const auto &[name, tensor] : file.tensors)
    file.unusedBytes -= std::ssize(tensor.bytes);
  return file;
}

SafetensorsLayout layOutSafetensors(const TensorViews &tensors,
                                    const Metadata &metadata) {
  json header = json::object();
  if (!metadata.empty())
    header[kMetadataKey] = metadata;

  // The format allows no gaps, so only putting the widest types first aligns
  // every tensor.
  SafetensorsLayout layout;
  int64_t end = 0;
  for (int64_t width : {8, 4, 2, 1})
    for (const auto &[name, tensor] : tensors) {
      if (storedBytes(tensor.dtype) != width)
        continue;
      int64_t begin = layout.offsets[name] = end;
      end += elementCount(tensor.shape) * width;
      header[name] = {{"dtype", tensor.dtype},
                      {"shape", tensor.shape},
                      {"data_offsets", {begin, end}}};
    }
  if (layout.offsets.size() != tensors.size())
    throw Failure("cannot write a tensor of an unknown type");

  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');
  uint64_t length = text.size();
  layout.header.assign(reinterpret_cast<const char *>(&length), kLengthBytes);
  layout.header += text;
  for (auto &[name, offset] : layout.offsets)
    offset += std::ssize(layout.header);
  layout.fileBytes = std::ssize(layout.header) + end;
  return layout;
}

void writeSafetensors(const std::filesystem::path &path,
                      const TensorViews &tensors, const Metadata &metadata) {
  SafetensorsLayout layout = layOutSafetensors(tensors, metadata);
  PendingFile file(path);
  file.write(0, std::as_bytes(std::span(layout.header)));
  for (const auto &[name, tensor] : tensors) {
    if (std::ssize(tensor.bytes) !=
        elementCount(tensor.shape) * storedBytes(tensor.dtype))
      throw Failure("the bytes of tensor '" + name + "' do not fill its shape");
    file.write(layout.offsets.at(name), tensor.bytes);
  }
  file.commit();
}

} // namespace kerf::format
