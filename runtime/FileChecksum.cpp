#include "runtime/FileChecksum.h"

#include "runtime/format/Error.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <cinttypes>
#include <fstream>

namespace kerf::runtime {

static constexpr int64_t kBlockBytes = int64_t{1} << 22;

size_t findChecksum(std::string_view header) {
  std::string key = std::string("\"") + kChecksumKey + "\":\"";
  size_t at = header.find(key);
  return at == std::string::npos ? at : at + key.size();
}

static uint64_t sumOverRanks(Backend &backend, uint64_t term) {
  // Sums of halves are exact in a double.
  std::array halves = {static_cast<double>(term >> 32),
                       static_cast<double>(term & UINT32_MAX)};
  backend.sum(halves);
  return (static_cast<uint64_t>(halves[0]) << 32) +
         static_cast<uint64_t>(halves[1]);
}

std::string computeChecksum(Backend &backend, const format::Place &place,
                            const std::filesystem::path &path) {
  // A mapping would count towards the rank's resident memory.
  std::ifstream file(path, std::ios::binary | std::ios::ate);
  int64_t bytes = file.tellg();
  auto read = [&](int64_t offset, int64_t count) {
    std::string text(std::max<int64_t>(count, 0), '\0');
    if (!file.seekg(offset).read(text.data(), std::ssize(text)))
      throw Failure("cannot read " + path.string());
    return text;
  };
  auto hash = [](const std::string &text, int64_t seed) {
    return XXH64(text.data(), text.size(), seed);
  };

  int64_t headerBytes = 0;
  read(0, sizeof headerBytes)
      .copy(reinterpret_cast<char *>(&headerBytes), sizeof headerBytes);
  int64_t start = std::clamp<int64_t>(headerBytes, 0, bytes - 8) + 8;
  uint64_t sum = 0;
  if (place.rank == 0) {
    std::string header = read(0, start);
    if (size_t at = findChecksum(header); at != std::string::npos)
      header.replace(at, kBlankChecksum.size(), kBlankChecksum);
    sum = hash(header, 0);
  }
  int64_t blocks = (bytes - start + kBlockBytes - 1) / kBlockBytes,
          ranks = rankCount(place.manifest);
  for (int64_t block = blocks * place.rank / ranks;
       block < blocks * (place.rank + 1) / ranks; ++block) {
    int64_t offset = start + block * kBlockBytes;
    sum += hash(read(offset, std::min(kBlockBytes, bytes - offset)), block + 1);
  }

  std::array<char, kBlankChecksum.size() + 1> digits = {};
  std::snprintf(digits.data(), digits.size(), "%016" PRIx64,
                sumOverRanks(backend, sum));
  return digits.data();
}

} // namespace kerf::runtime
