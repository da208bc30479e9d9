#include "runtime/cuda/Collectives.h"

#include "runtime/format/Error.h"

#include <algorithm>

namespace kerf::runtime::cuda {
namespace {

constexpr size_t kStagingBytes = 1 << 20;

struct Element {
  ncclDataType_t type;
  int64_t bytes;
};

Element elementOf(format::DType type) {
  switch (type) {
  case format::DType::F32:
    return {ncclFloat32, 4};
  case format::DType::BF16:
    return {ncclBfloat16, 2};
  case format::DType::I32:
    return {ncclInt32, 4};
  case format::DType::Bool:
    return {ncclUint8, 1};
  }
  __builtin_unreachable();
}

ncclResult_t post(const Transfer &transfer, ncclComm_t communicator,
                  cudaStream_t stream) {
  int peer = static_cast<int>(transfer.peer);
  return transfer.send ? ncclSend(transfer.buffer, transfer.bytes, ncclUint8,
                                  peer, communicator, stream)
                       : ncclRecv(transfer.buffer, transfer.bytes, ncclUint8,
                                  peer, communicator, stream);
}

/// As sends and receives, because `ncclAlltoAll` came only with NCCL 2.28.
ncclResult_t allToAll(const void *source, void *target, int64_t pieceBytes,
                      int ranks, ncclComm_t communicator, cudaStream_t stream) {
  ncclResult_t status = ncclSuccess;
  for (int peer = 0; peer < ranks && status == ncclSuccess; ++peer)
    for (bool send : {true, false}) {
      auto *pieces =
          static_cast<std::byte *>(send ? const_cast<void *>(source) : target);
      if (status == ncclSuccess)
        status = post({send, peer, pieces + peer * pieceBytes, pieceBytes},
                      communicator, stream);
    }
  return status;
}

ncclResult_t permute(const void *source, void *target, int64_t bytes,
                     const std::vector<int64_t> &targets, int index,
                     ncclComm_t communicator, cudaStream_t stream) {
  int64_t from = std::ranges::find(targets, index) - targets.begin();
  ncclResult_t status =
      post({true, targets[index], const_cast<void *>(source), bytes},
           communicator, stream);
  return status == ncclSuccess
             ? post({false, from, target, bytes}, communicator, stream)
             : status;
}

void copy(void *target, const void *source, int64_t bytes,
          cudaStream_t stream) {
  if (target != source)
    check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDefault, stream),
          "copy memory");
}

} // namespace

Collectives::Collectives(const BackendOptions &options, const Device &device)
    : device(device), messages(device.communication(Lane::Messages)) {
  if (options.world.size == 1)
    return;
  staging = device.allocate(kStagingBytes);
  communicators.emplace(options, progress.emplace(device));
}

void Collectives::addGroup(int64_t color, int64_t key, Lane lane) {
  Group &group = groups.emplace_back();
  group.lane = lane;
  if (communicators)
    group.communicator =
        communicators->split(static_cast<int>(color), static_cast<int>(key));
  if (group.communicator &&
      (ncclCommCount(group.communicator, &group.size) != ncclSuccess ||
       ncclCommUserRank(group.communicator, &group.index) != ncclSuccess))
    throw Failure("NCCL cannot count the ranks of a group");
}

void Collectives::run(const format::Collective &collective, const void *source,
                      void *target, std::string_view name) {
  using Kind = format::Collective::Kind;
  const Group &group = groups[collective.group];
  Element element = elementOf(collective.type);
  int64_t count = collective.count;
  cudaStream_t stream = device.communication(group.lane);
  if (group.size == 1)
    return copy(target, source, count * element.bytes, stream);

  ncclComm_t communicator = group.communicator;
  auto root = static_cast<int>(collective.root);
  ncclRedOp_t reduction =
      collective.reduction == format::Collective::Reduction::Sum ? ncclSum
                                                                 : ncclMax;
  communicators->issue(communicator, name, [&] {
    switch (collective.kind) {
    case Kind::AllReduce:
      return ncclAllReduce(source, target, count, element.type, reduction,
                           communicator, stream);
    case Kind::AllGather:
      return ncclAllGather(source, target, count, element.type, communicator,
                           stream);
    case Kind::ReduceScatter:
      return ncclReduceScatter(source, target, count, element.type, reduction,
                               communicator, stream);
    case Kind::AllToAll:
      return allToAll(source, target, count * element.bytes, group.size,
                      communicator, stream);
    case Kind::Broadcast:
      return ncclBroadcast(source, target, count, element.type, root,
                           communicator, stream);
    case Kind::Reduce:
      return ncclReduce(source, target, count, element.type, reduction, root,
                        communicator, stream);
    case Kind::Permute:
      return permute(source, target, count * element.bytes, collective.targets,
                     group.index, communicator, stream);
    }
    __builtin_unreachable();
  });
}

void Collectives::exchange(std::span<const Transfer> transfers,
                           std::string_view name) {
  if (communicators) {
    ncclComm_t everyone = communicators->world();
    return communicators->issue(everyone, name, [&] {
      for (const Transfer &transfer : transfers)
        if (ncclResult_t status = post(transfer, everyone, messages))
          return status;
      return ncclSuccess;
    });
  }
  // Alone, a rank's sends match its own receives in order.
  auto receive = transfers.begin();
  for (const Transfer &send : transfers) {
    if (!send.send)
      continue;
    receive = std::find_if(receive, transfers.end(),
                           [](const Transfer &each) { return !each.send; });
    if (receive == transfers.end() || receive->bytes != send.bytes)
      throw Failure("a rank sends to itself without a receive to match");
    copy(receive++->buffer, send.buffer, send.bytes, messages);
  }
}

void Collectives::track(Lane lane, std::string_view name) {
  if (progress)
    progress->track(lane, name);
}

void Collectives::divert(Progress::Operations *list) {
  if (progress)
    progress->divert(list);
}

void Collectives::expect(const Progress::Operations &operations) {
  throwIfFailed();
  if (progress)
    progress->expect(operations);
}

template <typename Calls>
void Collectives::throughStaging(std::span<std::byte> bytes,
                                 std::string_view name, Calls calls) {
  auto size = static_cast<int64_t>(bytes.size());
  copy(staging, bytes.data(), size, messages);
  communicators->issue(communicators->world(), name, calls);
  track(Lane::Messages, name);
  copy(bytes.data(), staging, size, messages);
  cudaError_t status = cudaStreamSynchronize(messages);
  throwIfFailed();
  check(status, "finish " + std::string(name));
}

int64_t Collectives::minimum(int64_t value) {
  if (communicators)
    throughStaging(std::as_writable_bytes(std::span(&value, 1)),
                   "a barrier of all ranks", [&] {
                     return ncclAllReduce(staging, staging, 1, ncclInt64,
                                          ncclMin, communicators->world(),
                                          messages);
                   });
  return value;
}

void Collectives::sum(std::span<double> values) {
  if (communicators)
    throughStaging(std::as_writable_bytes(values), "a sum over all ranks", [&] {
      return ncclAllReduce(staging, staging, values.size(), ncclFloat64,
                           ncclSum, communicators->world(), messages);
    });
}

void Collectives::broadcast(std::span<std::byte> bytes, int64_t root) {
  while (communicators && !bytes.empty()) {
    std::span piece = bytes.first(std::min(bytes.size(), kStagingBytes));
    throughStaging(piece, "a broadcast to all ranks", [&] {
      return ncclBroadcast(staging, staging, piece.size(), ncclUint8,
                           static_cast<int>(root), communicators->world(),
                           messages);
    });
    bytes = bytes.subspan(piece.size());
  }
}

void Collectives::throwIfFailed() {
  if (communicators)
    communicators->throwIfFailed();
}

} // namespace kerf::runtime::cuda
