// A file mapped into memory, so that only the bytes in use are ever read.

#ifndef KERF_RUNTIME_FORMAT_MAPPEDFILE_H
#define KERF_RUNTIME_FORMAT_MAPPEDFILE_H

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>

namespace kerf::format {

/// Copies share the mapping.
struct MappedFile {
  std::span<const std::byte> bytes;
  std::shared_ptr<const void> mapping;
};

/// Throws `InputError`, which names the path, unless it is a regular file that
/// can be read.
MappedFile mapFile(const std::filesystem::path &path);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_MAPPEDFILE_H
