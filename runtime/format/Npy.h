// Reads NumPy's `.npy` files of integers.

#ifndef KERF_RUNTIME_FORMAT_NPY_H
#define KERF_RUNTIME_FORMAT_NPY_H

#include "runtime/format/Safetensors.h"

#include <string_view>

namespace kerf::format {

struct IntegerType {
  /// As NumPy names it, as a `.npy` header spells it, and as safetensors does.
  std::string_view name, code, dtype;
  int64_t bytes;
};

inline constexpr std::array<IntegerType, 8> kIntegerTypes = {{
    {"uint8", "|u1", "U8", 1},
    {"uint16", "<u2", "U16", 2},
    {"uint32", "<u4", "U32", 4},
    {"uint64", "<u8", "U64", 8},
    {"int8", "|i1", "I8", 1},
    {"int16", "<i2", "I16", 2},
    {"int32", "<i4", "I32", 4},
    {"int64", "<i8", "I64", 8},
}};

bool startsLikeNpy(std::span<const std::byte> bytes);

/// A view of `bytes`. Throws `InputError`, which names `path`, unless they are
/// a whole file of integers in row-major order. If they are big-endian, the
/// type starts with `>`, which `readElements` knows.
TensorView parseNpy(std::span<const std::byte> bytes,
                    const std::filesystem::path &path = {});

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_NPY_H
