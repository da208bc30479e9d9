// The checksum that a safetensors file has of itself, in its metadata. The
// ranks share the reading, so none reads a whole file.

#ifndef KERF_RUNTIME_FILECHECKSUM_H
#define KERF_RUNTIME_FILECHECKSUM_H

#include "runtime/Backend.h"

#include <filesystem>

namespace kerf::runtime {

inline constexpr const char *kChecksumKey = "checksum";
/// What stands in the checksum's place while that is computed.
inline constexpr std::string_view kBlankChecksum = "0000000000000000";

/// Where a header has its checksum, or `npos`.
size_t findChecksum(std::string_view header);

/// All ranks call it together, on a file that is complete.
std::string computeChecksum(Backend &backend, const format::Place &place,
                            const std::filesystem::path &path);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_FILECHECKSUM_H
