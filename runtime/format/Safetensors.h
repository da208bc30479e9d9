// Reads and writes safetensors files: a length, a JSON header, then the
// tensors' bytes, row-major and little-endian.

#ifndef KERF_RUNTIME_FORMAT_SAFETENSORS_H
#define KERF_RUNTIME_FORMAT_SAFETENSORS_H

#include "runtime/format/Manifest.h"

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

namespace kerf::format {

/// A tensor whose bytes belong to someone else. They need not be aligned.
struct TensorView {
  /// As the header spells it: `F32`, `BF16`, `I64`, `BOOL`.
  std::string dtype;
  Shape shape;
  std::span<const std::byte> bytes;
};

using TensorViews = std::map<std::string, TensorView>;
using Metadata = std::map<std::string, std::string>;

/// A file mapped into memory, so that only the bytes in use are ever read.
/// Copies share the mapping.
struct SafetensorsFile {
  std::filesystem::path path;
  TensorViews tensors;
  Metadata metadata;
  std::shared_ptr<const void> mapping;
  /// Those after the header that belong to no tensor.
  int64_t unusedBytes = 0;

  /// Null if there is no such tensor.
  const TensorView *find(const std::string &name) const;
};

/// Throws `InputError` if the file is missing, malformed or cut short.
SafetensorsFile readSafetensors(const std::filesystem::path &path);
/// The same for bytes that outlive the result. `path` is for messages.
SafetensorsFile parseSafetensors(std::span<const std::byte> bytes,
                                 const std::filesystem::path &path);

/// The file appears whole or not at all. Throws `InputError` if it cannot be
/// created, and `Failure` if it cannot be filled.
void writeSafetensors(const std::filesystem::path &path,
                      const TensorViews &tensors,
                      const Metadata &metadata = {});

/// Where everything goes in a file, for writers that fill one piece by piece.
struct SafetensorsLayout {
  /// All that precedes the first tensor.
  std::string header;
  /// From the start of the file.
  std::map<std::string, int64_t> offsets;
  int64_t fileBytes = 0;
};

/// Looks only at the tensors' types and shapes.
SafetensorsLayout layOutSafetensors(const TensorViews &tensors,
                                    const Metadata &metadata);

//===----------------------------------------------------------------------===//
// Elements
//===----------------------------------------------------------------------===//

/// The types that Kerf converts from. Quantised and complex types are `Other`.
enum class ElementClass : uint8_t { Float, Integer, Other };
ElementClass classify(const std::string &dtype);

/// The header's name for `type`.
std::string dtypeName(DType type);

/// `count` elements of a flattened tensor, `stride` apart.
struct ElementRun {
  int64_t first = 0, stride = 1, count = 0;
};

// These convert as a C++ cast does; the caller has checked the class.
void readElements(const TensorView &tensor, ElementRun run, float *target);
void readElements(const TensorView &tensor, ElementRun run, int64_t *target);

/// Every element. Throws `InputError` if the type's class is `Other`.
std::vector<float> toFloats(const TensorView &tensor);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_SAFETENSORS_H
