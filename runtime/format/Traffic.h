// How much a collective holds and moves. The runtime counts by these formulas,
// and the planner predicts by them.

#ifndef KERF_RUNTIME_FORMAT_TRAFFIC_H
#define KERF_RUNTIME_FORMAT_TRAFFIC_H

#include "runtime/format/Placement.h"

namespace kerf::format {

inline int64_t sourceBytes(const Collective &op, int64_t ranks) {
  using enum Collective::Kind;
  return op.count * elementBytes(op.type) *
         (op.kind == ReduceScatter || op.kind == AllToAll ? ranks : 1);
}

inline int64_t targetBytes(const Collective &op, int64_t ranks) {
  using enum Collective::Kind;
  return op.count * elementBytes(op.type) *
         (op.kind == AllGather || op.kind == AllToAll ? ranks : 1);
}

/// What the rank with `index` in a ring of `ranks` sends, where the larger
/// buffer has `bytes`. A library may choose an algorithm other than the ring.
inline int64_t sentBytes(Collective::Kind kind, int64_t bytes, int64_t ranks,
                         int64_t index, int64_t root) {
  using enum Collective::Kind;
  switch (kind) {
  case AllReduce:
    return 2 * (ranks - 1) * bytes / ranks;
  case AllGather:
  case ReduceScatter:
  case AllToAll:
    return (ranks - 1) * bytes / ranks;
  case Broadcast:
    return (index + 1) % ranks == root ? 0 : bytes;
  case Reduce:
    return index == root ? 0 : bytes;
  case Permute:
    return ranks == 1 ? 0 : bytes;
  }
  __builtin_unreachable();
}

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_TRAFFIC_H
