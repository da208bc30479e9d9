#include "runtime/RowExchange.h"

#include <algorithm>

namespace kerf::runtime {

using namespace format;

RowExchange::RowExchange(Backend &backend, const Place &place,
                         const Collective &collective, int64_t rows)
    : backend(backend), token(collective.token), rows(rows),
      rowBytes(collective.count / rows * elementBytes(collective.type)) {
  const Group &group = place.manifest.groups[collective.group];
  Membership own = membership(place, group);
  self = own.key;
  peers.resize(groupSize(group));
  for (int64_t rank = 0, all = rankCount(place.manifest); rank < all; ++rank)
    if (auto [color, key] = membership({place.manifest, rank}, group);
        color == own.color)
      peers[key] = rank;
  sent.resize(peers.size());
  received.resize(peers.size());
  transfers.reserve(2 * peers.size());
}

int64_t RowExchange::start(std::byte *source, std::byte *target,
                           const void *sentRows, const void *receivedRows) {
  int64_t countBytes = std::ssize(peers) * int64_t{sizeof(int32_t)};
  backend.download(sent.data(), sentRows, countBytes);
  backend.download(received.data(), receivedRows, countBytes);
  // Both ends cut an overflow short alike, and the GEMM then reports it.
  auto bytesOf = [&](int64_t count) {
    return std::clamp<int64_t>(count, 0, rows) * rowBytes;
  };

  transfers.clear();
  int64_t sentBytes = 0;
  for (int64_t index = 0; index < std::ssize(peers); ++index) {
    int64_t offset = index * rows * rowBytes, out = bytesOf(sent[index]),
            in = bytesOf(received[index]);
    if (index == self) {
      backend.copy(target + offset, source + offset, out);
      continue;
    }
    if (in > 0)
      transfers.push_back({false, peers[index], target + offset, in});
    if (out > 0)
      transfers.push_back({true, peers[index], source + offset, out});
    sentBytes += out;
  }
  backend.startExchange(transfers, token);
  return sentBytes;
}

} // namespace kerf::runtime
