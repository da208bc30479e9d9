#include "runtime/cpu/Communicator.h"

#include "runtime/cpu/Memory.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime::cpu {
namespace {

using format::Collective;
using format::DType;

/// MPI's counts are `int`s, and its reductions allocate as much as they are
/// given. Pieces of this size keep both small, and stay in the cache.
constexpr int64_t kCollectiveBytes = int64_t{1} << 20;
constexpr int64_t kMessageBytes = int64_t{1} << 30;

void inPieces(int64_t bytes, int64_t pieceBytes, auto &&visit) {
  for (int64_t at = 0; at < bytes; at += pieceBytes)
    visit(at, static_cast<int>(std::min(pieceBytes, bytes - at)));
}

void check(int status) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Failure("MPI failed: " + std::string(text.data(), length));
}

template <Collective::Reduction Kind>
void reduceBFloat16(void *in, void *inOut, int *count, MPI_Datatype *) {
  const auto *source = static_cast<const uint16_t *>(in);
  auto *target = static_cast<uint16_t *>(inOut);
  for (int i = 0, end = *count; i < end; ++i) {
    float a = format::fromBFloat16(source[i]);
    float b = format::fromBFloat16(target[i]);
    target[i] = format::toBFloat16(
        Kind == Collective::Reduction::Sum ? a + b : std::max(a, b));
  }
}

MPI_Datatype mpiType(DType type) {
  if (type == DType::F32)
    return MPI_FLOAT;
  if (type == DType::I32)
    return MPI_INT32_T;
  return type == DType::BF16 ? MPI_UINT16_T : MPI_UINT8_T;
}

} // namespace

Communicator::Communicator(const World &world) : alone(world.size == 1) {
  if (alone)
    return;
  int provided = 0, size = 0;
  check(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided));
  check(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  check(MPI_Comm_size(MPI_COMM_WORLD, &size));
  if (size != world.size)
    throw InputError("this is one of " + std::to_string(world.size) +
                     " CPU ranks, but MPI sees " + std::to_string(size) +
                     "; start them with `kerf run`, or with Open MPI's mpirun");
  check(MPI_Op_create(reduceBFloat16<Collective::Reduction::Sum>, 1,
                      &sumBFloat16));
  check(MPI_Op_create(reduceBFloat16<Collective::Reduction::Max>, 1,
                      &maxBFloat16));
}

Communicator::~Communicator() {
  // Finalising waits for the other ranks, which after a failure never come.
  if (!alone && std::uncaught_exceptions() == 0)
    MPI_Finalize();
}

void Communicator::addGroup(int64_t color, int64_t key) {
  Group &group = groups.emplace_back();
  if (alone)
    return;
  check(MPI_Comm_split(MPI_COMM_WORLD,
                       color < 0 ? MPI_UNDEFINED : static_cast<int>(color),
                       static_cast<int>(key), &group.handle));
  if (color >= 0)
    check(MPI_Comm_size(group.handle, &group.size));
}

void Communicator::collective(const Collective &op, const void *source,
                              void *target) {
  using enum Collective::Kind;
  int64_t one = op.count * format::elementBytes(op.type);
  int64_t all = one * groups[op.group].size;
  finishBeforeUse(source,
                  op.kind == ReduceScatter || op.kind == AllToAll ? all : one,
                  true);
  finishBeforeUse(
      target, op.kind == AllGather || op.kind == AllToAll ? all : one, false);
  tokens[op.token] = exchanges;

  const auto *from = static_cast<const std::byte *>(source);
  auto *to = static_cast<std::byte *>(target);
  if (groups[op.group].size == 1)
    copyBytes(to, from, one);
  else if (op.kind == AllReduce || op.kind == ReduceScatter)
    reduce(op, from, to);
  else
    distribute(op, from, to);
}

void Communicator::reduce(const Collective &op, const std::byte *source,
                          std::byte *target) const {
  const Group &group = groups[op.group];
  MPI_Datatype type = mpiType(op.type);
  bool sums = op.reduction == Collective::Reduction::Sum;
  MPI_Op combine = sums && op.type != DType::Bool ? MPI_SUM : MPI_MAX;
  if (op.type == DType::BF16)
    combine = sums ? sumBFloat16 : maxBFloat16;

  int64_t width = format::elementBytes(op.type), bytes = op.count * width;
  inPieces(bytes, kCollectiveBytes, [&](int64_t at, int pieceBytes) {
    auto count = static_cast<int>(pieceBytes / width);
    if (op.kind == Collective::Kind::AllReduce)
      return check(MPI_Allreduce(source == target ? MPI_IN_PLACE : source + at,
                                 target + at, count, type, combine,
                                 group.handle));
    // The ranks' pieces are not adjacent, as MPI's own reduce-scatter needs.
    for (int root = 0; root < group.size; ++root)
      check(MPI_Reduce(source + root * bytes + at, target + at, count, type,
                       combine, root, group.handle));
  });
}

void Communicator::distribute(const Collective &op, const std::byte *source,
                              std::byte *target) const {
  MPI_Comm group = groups[op.group].handle;
  int64_t bytes = op.count * format::elementBytes(op.type);
  // One element of this type is a piece, and the next is the next rank's.
  inPieces(bytes, kMessageBytes, [&](int64_t at, int pieceBytes) {
    MPI_Datatype dense, piece;
    check(MPI_Type_contiguous(pieceBytes, MPI_BYTE, &dense));
    check(MPI_Type_create_resized(dense, 0, bytes, &piece));
    check(MPI_Type_commit(&piece));
    auto *move =
        op.kind == Collective::Kind::AllGather ? MPI_Allgather : MPI_Alltoall;
    check(move(source + at, 1, piece, target + at, 1, piece, group));
    check(MPI_Type_free(&piece));
    check(MPI_Type_free(&dense));
  });
}

void Communicator::startExchange(std::span<const Transfer> transfers,
                                 int64_t token) {
  if (alone && !transfers.empty())
    throw Failure("a rank that is alone has nobody to exchange messages with");
  for (const Transfer &transfer : transfers)
    finishBeforeUse(transfer.buffer, transfer.bytes, transfer.send);
  tokens[token] = ++exchanges;

  for (const Transfer &transfer : transfers)
    inPieces(transfer.bytes, kMessageBytes, [&](int64_t at, int bytes) {
      inFlight.push_back({transfer, MPI_REQUEST_NULL, exchanges});
      MPI_Request *request = &inFlight.back().request;
      std::byte *buffer = static_cast<std::byte *>(transfer.buffer) + at;
      auto peer = static_cast<int>(transfer.peer);
      check(transfer.send ? MPI_Isend(buffer, bytes, MPI_BYTE, peer, 0,
                                      MPI_COMM_WORLD, request)
                          : MPI_Irecv(buffer, bytes, MPI_BYTE, peer, 0,
                                      MPI_COMM_WORLD, request));
    });
}

void Communicator::progress() {
  while (!inFlight.empty()) {
    int finished = 0;
    check(MPI_Test(&inFlight.front().request, &finished, MPI_STATUS_IGNORE));
    if (!finished)
      return;
    inFlight.pop_front();
  }
}

void Communicator::finishThrough(int64_t exchange) {
  for (; !inFlight.empty() && inFlight.front().exchange <= exchange;
       inFlight.pop_front())
    check(MPI_Wait(&inFlight.front().request, MPI_STATUS_IGNORE));
}

void Communicator::finishBeforeUse(const void *buffer, int64_t bytes,
                                   bool onlyReads) {
  const auto *begin = static_cast<const std::byte *>(buffer);
  int64_t last = 0;
  for (const InFlight &message : inFlight) {
    const auto *other = static_cast<const std::byte *>(message.transfer.buffer);
    if (begin < other + message.transfer.bytes && other < begin + bytes &&
        !(onlyReads && message.transfer.send))
      last = message.exchange;
  }
  finishThrough(last);
}

int64_t Communicator::minimum(int64_t value) const {
  if (!alone)
    check(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT64_T, MPI_MIN,
                        MPI_COMM_WORLD));
  return value;
}

void Communicator::broadcast(std::span<std::byte> bytes, int64_t root) const {
  if (alone)
    return;
  inPieces(std::ssize(bytes), kMessageBytes, [&](int64_t at, int count) {
    check(MPI_Bcast(&bytes[at], count, MPI_BYTE, static_cast<int>(root),
                    MPI_COMM_WORLD));
  });
}

} // namespace kerf::runtime::cpu
