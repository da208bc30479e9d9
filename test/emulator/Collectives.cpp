// NCCL's operations, at the worst that NCCL allows. None ends before every rank
// in it has begun it, not even a send. The host waits for the other ranks the
// first time that it uses a connection. An operation whose peer is lost holds
// its stream until the communicator is aborted.

#include "test/emulator/Capture.h"
#include "test/emulator/Communicator.h"
#include "test/emulator/Fault.h"
#include "test/emulator/Memory.h"
#include "test/emulator/Streams.h"

#include <algorithm>
#include <cstring>
#include <utility>

using namespace kerf::emulator;

namespace {

/// From each rank that an operation hears from, in order.
using Sources = std::vector<Bytes>;

struct Operation {
  /// What all its ranks must agree on, as text without a newline.
  std::string signature;
  Bytes source, target;
  /// It tells each of `peers` its signature and source, and hears theirs.
  std::vector<int> peers;
  std::string tells, hears;
  std::function<void(const Sources &)> finish;
  /// The source when the operation began.
  std::string original;
};

/// The calls between `ncclGroupStart` and `ncclGroupEnd`, which run together.
struct Group {
  std::shared_ptr<Communicator> communicator;
  std::vector<Operation> operations;
  std::vector<Letter> letters;

  void connect();
  void begin();
  void end();
  bool advance();
};

int depth = 0;
Group openGroup;

std::string_view asText(Bytes bytes) {
  return {reinterpret_cast<const char *>(bytes.data()), bytes.size()};
}

void Group::connect() {
  std::vector<Letter> answers;
  for (const Operation &op : operations)
    for (int peer : op.peers)
      if (communicator->connections.emplace(peer, op.tells).second) {
        communicator->send(peer, "connect " + op.tells, "");
        answers.push_back({peer, "connect " + op.hears, {}});
      }
  communicator->await(answers, "a connection for " + operations[0].signature);
}

void Group::begin() {
  for (Operation &op : operations) {
    for (const Operation &other : operations)
      require(&op == &other || !(overlap(op.target, other.source) ||
                                 overlap(op.target, other.target)),
              op.signature + " overlaps another operation of its group");
    op.original = asText(op.source);
    for (int peer : op.peers) {
      communicator->send(peer, op.tells, op.signature + "\n" + op.original);
      letters.push_back({peer, op.hears, {}});
    }
    if (!overlap(op.source, op.target))
      poison(op.target);
  }
}

void Group::end() {
  auto letter = letters.begin();
  for (const Operation &op : operations) {
    require(op.original == asText(op.source),
            "the source of " + op.signature + " changed while it ran");
    Sources sources;
    for (size_t i = 0; i < op.peers.size(); ++i) {
      std::string &message = *letter++->message;
      std::string signature = message.substr(0, message.find('\n'));
      require(signature == op.signature, op.signature + " meets " + signature);
      message.erase(0, signature.size() + 1);
      sources.push_back(std::as_writable_bytes(std::span(message)));
    }
    op.finish(sources);
  }
}

bool Group::advance() {
  if (communicator->isAborted)
    return true;
  if (letters.empty())
    begin();
  if (!communicator->collect(letters))
    return false;
  end();
  // A graph runs it again.
  letters.clear();
  return true;
}

ncclResult_t add(ncclComm_t handle, cudaStream_t stream, Operation op) {
  ncclGroupStart();
  auto communicator = lookUpReady(handle);
  require(!openGroup.communicator || openGroup.communicator == communicator,
          "groups of several communicators are not emulated");
  require(!communicator->stream || communicator->stream == stream,
          "a communicator on several streams is not emulated");
  communicator->stream = stream;
  if (isCaptured(stream)) {
    op.signature += ", captured";
    retain(communicator->graphs);
  }
  openGroup.communicator = communicator;
  openGroup.operations.push_back(std::move(op));
  return ncclGroupEnd();
}

size_t elementBytes(ncclDataType_t type) {
  switch (type) {
  case ncclUint8:
    return 1;
  case ncclBfloat16:
    return 2;
  case ncclInt32:
  case ncclFloat32:
    return 4;
  case ncclInt64:
  case ncclFloat64:
    return 8;
  default:
    fault("this NCCL type is not emulated");
  }
}

template <typename T>
T combine(ncclRedOp_t reduction, T a, T b) {
  if (reduction == ncclSum)
    return a + b;
  require(reduction == ncclMax || reduction == ncclMin,
          "this NCCL reduction is not emulated");
  return reduction == ncclMax ? std::max(a, b) : std::min(a, b);
}

template <typename T>
void combineAll(ncclRedOp_t reduction, Bytes target, Bytes source) {
  auto *results = reinterpret_cast<T *>(target.data());
  for (size_t i = 0; i < target.size() / sizeof(T); ++i)
    results[i] =
        combine(reduction, results[i], reinterpret_cast<T *>(source.data())[i]);
}

/// Of the sources from `offset` on. Like a ring, it rounds after each rank.
void reduce(Bytes target, const Sources &sources, size_t offset,
            ncclDataType_t type, ncclRedOp_t reduction) {
  std::ranges::copy(sources[0].subspan(offset, target.size()), target.begin());
  for (Bytes source : std::span(sources).subspan(1)) {
    source = source.subspan(offset);
    if (type == ncclUint8)
      combineAll<uint8_t>(reduction, target, source);
    else if (type == ncclInt32)
      combineAll<int32_t>(reduction, target, source);
    else if (type == ncclInt64)
      combineAll<int64_t>(reduction, target, source);
    else if (type == ncclFloat64)
      combineAll<double>(reduction, target, source);
    else if (type == ncclFloat32)
      combineAll<float>(reduction, target, source);
    else
      for (size_t i = 0; i < target.size() / 2; ++i)
        storeFloat(target, i, true,
                   combine(reduction, loadFloat(target, i, true),
                           loadFloat(source, i, true)));
  }
}

/// The arguments that all operations have.
struct Call {
  const char *name;
  size_t count;
  ncclDataType_t type;
  ncclComm_t handle;
  int rank = lookUpReady(handle)->rank, ranks = lookUpReady(handle)->size();
  size_t bytes = count * elementBytes(type);

  /// Of so many times `count` elements.
  Bytes buffer(const void *address, int pieces = 1) const {
    if (pieces * bytes == 0)
      return {};
    return resolve(address, pieces * bytes, elementBytes(type),
                   std::string("a buffer of ") + name);
  }

  std::string spell() const {
    return name + (" of " + std::to_string(count)) + " of type " +
           std::to_string(type);
  }

  Operation collective(Bytes source, Bytes target, ncclRedOp_t reduction,
                       int root) const {
    require(root >= 0 && root < ranks, "a root is outside its communicator");
    auto [part, whole] = std::minmax(
        source, target, [](Bytes a, Bytes b) { return a.size() < b.size(); });
    size_t inPlace = part.size() == whole.size() ? 0 : rank * bytes;
    require(!overlap(part, whole) || part.data() == whole.data() + inPlace,
            spell() + " has buffers that overlap, but not as in place");
    Operation op{spell() + ", reduction " + std::to_string(reduction) +
                     ", root " + std::to_string(root),
                 source, target};
    op.tells = op.hears = "collective";
    for (int peer = 0; peer < ranks; ++peer)
      op.peers.push_back(peer);
    return op;
  }

  Operation message(int peer, Bytes source, Bytes target, bool sends) const {
    require(peer >= 0 && peer < ranks, "a peer is outside its communicator");
    return {
        spell(),
        source,
        target,
        {peer},
        sends ? "send" : "receive",
        sends ? "receive" : "send",
        [=](const Sources &all) { std::ranges::copy(all[0], target.begin()); }};
  }
};

} // namespace

ncclResult_t ncclGroupStart() {
  ++depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  require(depth > 0, "an NCCL group ends that has not started");
  if (--depth > 0 || openGroup.operations.empty())
    return ncclSuccess;
  auto group = std::make_shared<Group>(std::exchange(openGroup, {}));
  group->communicator->pending = [group] {
    group->connect();
    enqueueWait(group->communicator->stream, group->operations[0].signature,
                [group] { return group->advance(); });
  };
  return ncclInProgress;
}

ncclResult_t ncclSend(const void *source, size_t count, ncclDataType_t type,
                      int peer, ncclComm_t handle, cudaStream_t stream) {
  Call call{"a message", count, type, handle};
  return add(handle, stream, call.message(peer, call.buffer(source), {}, true));
}

ncclResult_t ncclRecv(void *target, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t handle, cudaStream_t stream) {
  Call call{"a message", count, type, handle};
  return add(handle, stream,
             call.message(peer, {}, call.buffer(target), false));
}

ncclResult_t ncclAllReduce(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclRedOp_t reduction,
                           ncclComm_t handle, cudaStream_t stream) {
  Call call{"an all-reduce", count, type, handle};
  Operation op =
      call.collective(call.buffer(source), call.buffer(target), reduction, 0);
  op.finish = [=, result = op.target](const Sources &all) {
    reduce(result, all, 0, type, reduction);
  };
  return add(handle, stream, op);
}

ncclResult_t ncclReduce(const void *source, void *target, size_t count,
                        ncclDataType_t type, ncclRedOp_t reduction, int root,
                        ncclComm_t handle, cudaStream_t stream) {
  Call call{"a reduce", count, type, handle};
  Operation op =
      call.collective(call.buffer(source),
                      call.buffer(target, call.rank == root), reduction, root);
  op.finish = [=, result = op.target](const Sources &all) {
    reduce(result, all, 0, type, reduction);
  };
  return add(handle, stream, op);
}

ncclResult_t ncclReduceScatter(const void *source, void *target, size_t count,
                               ncclDataType_t type, ncclRedOp_t reduction,
                               ncclComm_t handle, cudaStream_t stream) {
  Call call{"a reduce-scatter", count, type, handle};
  Operation op = call.collective(call.buffer(source, call.ranks),
                                 call.buffer(target), reduction, 0);
  op.finish = [=, result = op.target](const Sources &all) {
    reduce(result, all, call.rank * call.bytes, type, reduction);
  };
  return add(handle, stream, op);
}

ncclResult_t ncclAllGather(const void *source, void *target, size_t count,
                           ncclDataType_t type, ncclComm_t handle,
                           cudaStream_t stream) {
  Call call{"an all-gather", count, type, handle};
  Operation op = call.collective(call.buffer(source),
                                 call.buffer(target, call.ranks), ncclSum, 0);
  op.finish = [result = op.target](const Sources &all) {
    auto next = result.begin();
    for (Bytes piece : all)
      next = std::ranges::copy(piece, next).out;
  };
  return add(handle, stream, op);
}

ncclResult_t ncclBroadcast(const void *source, void *target, size_t count,
                           ncclDataType_t type, int root, ncclComm_t handle,
                           cudaStream_t stream) {
  Call call{"a broadcast", count, type, handle};
  Operation op = call.collective(call.buffer(source, call.rank == root),
                                 call.buffer(target), ncclSum, root);
  op.finish = [=, result = op.target](const Sources &all) {
    std::ranges::copy(all[root], result.begin());
  };
  return add(handle, stream, op);
}
