#include "runtime/cpu/Mpi.h"

#include "runtime/cpu/FreeMemory.h"
#include "runtime/cpu/Memory.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime::cpu {
namespace {

using format::Collective;
using format::DType;

/// MPI's reductions allocate as much as they are given. Pieces of this size
/// keep that small, and stay in the cache.
constexpr int64_t kReductionBytes = int64_t{1} << 20;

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

/// An all-to-all or, without a `source`, an all-gather in place.
void distribute(const MpiGroup &group, const std::byte *source,
                std::byte *target, int64_t bytes) {
  // One element of this type is a piece, and the next is the next rank's.
  inPieces(bytes, kMessageBytes, [&](int64_t at, int pieceBytes) {
    MPI_Datatype dense, piece;
    checkMpi(MPI_Type_contiguous(pieceBytes, MPI_BYTE, &dense));
    checkMpi(MPI_Type_create_resized(dense, 0, bytes, &piece));
    checkMpi(MPI_Type_commit(&piece));
    checkMpi(source ? MPI_Alltoall(source + at, 1, piece, target + at, 1, piece,
                                   group.handle)
                    : MPI_Allgather(MPI_IN_PLACE, 1, piece, target + at, 1,
                                    piece, group.handle));
    checkMpi(MPI_Type_free(&piece));
    checkMpi(MPI_Type_free(&dense));
  });
}

void permute(const std::vector<int64_t> &targets, const MpiGroup &group,
             const std::byte *source, std::byte *target, int64_t bytes) {
  auto to = static_cast<int>(targets[group.index]);
  auto from = static_cast<int>(std::ranges::find(targets, group.index) -
                               targets.begin());
  if (to == group.index)
    return copyBytes(target, source, bytes);
  inPieces(bytes, kMessageBytes, [&](int64_t at, int count) {
    checkMpi(MPI_Sendrecv(source + at, count, MPI_BYTE, to, 0, target + at,
                          count, MPI_BYTE, from, 0, group.handle,
                          MPI_STATUS_IGNORE));
  });
}

} // namespace

void checkMpi(int status) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Failure("MPI failed: " + std::string(text.data(), length));
}

Mpi::Mpi(const BackendOptions &options)
    : options(options), alone(options.world.size == 1) {
  if (alone)
    return;
  const World &world = options.world;
  Deadline deadline(options, "MPI_Init");
  int provided = 0, size = 0;
  checkMpi(MPI_Initialized(&isGuest));
  checkMpi(isGuest ? MPI_Query_thread(&provided)
                   : MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE,
                                     &provided));
  if (provided < MPI_THREAD_MULTIPLE)
    throw Failure("this MPI cannot be called from several threads; it must "
                  "support MPI_THREAD_MULTIPLE, and be started with that");
  if (!isGuest)
    checkMpi(MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN));
  checkMpi(MPI_Comm_dup(MPI_COMM_WORLD, &handles.emplace_back()));
  checkMpi(MPI_Comm_set_errhandler(everyone(), MPI_ERRORS_RETURN));
  checkMpi(MPI_Comm_size(everyone(), &size));
  if (size != world.size)
    throw InputError("this is one of " + std::to_string(world.size) +
                     " CPU ranks, but MPI sees " + std::to_string(size) +
                     "; start them with `kerf run`, Open MPI's mpirun, or srun "
                     "--mpi=pmix");
  checkMpi(MPI_Op_create(reduceBFloat16<Collective::Reduction::Sum>, 1,
                         &sumBFloat16));
  checkMpi(MPI_Op_create(reduceBFloat16<Collective::Reduction::Max>, 1,
                         &maxBFloat16));
  heartbeat.emplace(options);
}

Mpi::~Mpi() {
  // Finalising waits for the other ranks, which after a failure never come.
  int isOver = 0;
  if (alone || std::uncaught_exceptions() > 0 ||
      MPI_Finalized(&isOver) != MPI_SUCCESS || isOver)
    return;
  heartbeat.reset();
  for (MPI_Comm &handle : handles)
    MPI_Comm_free(&handle);
  MPI_Op_free(&sumBFloat16);
  MPI_Op_free(&maxBFloat16);
  if (isGuest)
    return;
  Deadline deadline(options, "MPI_Finalize");
  MPI_Finalize();
}

void Mpi::requireMemory(int64_t bytes) const {
  // Every rank of the host looks before any starts to fill its arena.
  FreeMemory free = freeMemory();
  int64_t needMib = divideUp(bytes, int64_t{1} << 20),
          freeMib = free.bytes >> 20;
  int ranks = 1;
  if (!alone) {
    MPI_Comm host = MPI_COMM_NULL;
    checkMpi(MPI_Comm_split_type(everyone(), MPI_COMM_TYPE_SHARED, 0,
                                 MPI_INFO_NULL, &host));
    checkMpi(MPI_Comm_size(host, &ranks));
    checkMpi(
        MPI_Allreduce(MPI_IN_PLACE, &needMib, 1, MPI_INT64_T, MPI_SUM, host));
    checkMpi(MPI_Comm_free(&host));
  }
  if (needMib <= freeMib)
    return;
  throw Failure(
      (ranks == 1 ? "the arena takes "
                  : "the arenas of this host's " + std::to_string(ranks) +
                        " ranks take ") +
      std::to_string(needMib) + " MiB, but " +
      (free.isControlGroup ? "the limit of its control group leaves "
                           : "the host has available ") +
      std::to_string(freeMib) +
      " MiB; plan the model with a lower --memory, or use more hosts");
}

MpiGroup Mpi::split(int64_t color, int64_t key) {
  MpiGroup group;
  if (alone)
    return group;
  checkMpi(MPI_Comm_split(everyone(),
                          color < 0 ? MPI_UNDEFINED : static_cast<int>(color),
                          static_cast<int>(key), &group.handle));
  if (color >= 0) {
    handles.push_back(group.handle);
    checkMpi(MPI_Comm_size(group.handle, &group.size));
    checkMpi(MPI_Comm_rank(group.handle, &group.index));
  }
  return group;
}

void Mpi::run(const Collective &op, const MpiGroup &group,
              const std::byte *source, std::byte *target) const {
  using enum Collective::Kind;
  int64_t bytes = op.count * format::elementBytes(op.type);
  if (group.size == 1)
    return copyBytes(target, source, bytes);
  switch (op.kind) {
  case AllReduce:
  case ReduceScatter:
  case Reduce:
    return reduce(op, group, source, target);
  case AllGather:
    copyBytes(target + group.index * bytes, source, bytes);
    return distribute(group, nullptr, target, bytes);
  case AllToAll:
    return distribute(group, source, target, bytes);
  case Broadcast:
    if (group.index == op.root)
      copyBytes(target, source, bytes);
    return inPieces(bytes, kMessageBytes, [&](int64_t at, int count) {
      checkMpi(MPI_Bcast(target + at, count, MPI_BYTE,
                         static_cast<int>(op.root), group.handle));
    });
  case Permute:
    return permute(op.targets, group, source, target, bytes);
  }
}

void Mpi::reduce(const Collective &op, const MpiGroup &group,
                 const std::byte *source, std::byte *target) const {
  MPI_Datatype type = mpiType(op.type);
  bool sums = op.reduction == Collective::Reduction::Sum;
  MPI_Op combine = sums && op.type != DType::Bool ? MPI_SUM : MPI_MAX;
  if (op.type == DType::BF16)
    combine = sums ? sumBFloat16 : maxBFloat16;

  int64_t width = format::elementBytes(op.type), bytes = op.count * width;
  inPieces(bytes, kReductionBytes, [&](int64_t at, int pieceBytes) {
    auto count = static_cast<int>(pieceBytes / width);
    auto reduceTo = [&](int root, const std::byte *from) {
      bool isRoot = root == group.index;
      checkMpi(MPI_Reduce(isRoot && from == target ? MPI_IN_PLACE : from + at,
                          isRoot ? target + at : nullptr, count, type, combine,
                          root, group.handle));
    };
    if (op.kind == Collective::Kind::AllReduce)
      return checkMpi(
          MPI_Allreduce(source == target ? MPI_IN_PLACE : source + at,
                        target + at, count, type, combine, group.handle));
    if (op.kind == Collective::Kind::Reduce)
      return reduceTo(static_cast<int>(op.root), source);
    // The ranks' pieces are not adjacent, as MPI's own reduce-scatter needs.
    for (int root = 0; root < group.size; ++root)
      reduceTo(root, source + root * bytes);
  });
}

} // namespace kerf::runtime::cpu
