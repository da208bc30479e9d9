// The steps that take a tensor from one sharding to another. The planner prices
// this sequence and the partitioner emits it, so the two cannot disagree.

#ifndef KERF_DIALECTS_LAYOUT_RESHARD_H
#define KERF_DIALECTS_LAYOUT_RESHARD_H

#include "dialects/layout/Sharding.h"

namespace kerf {

struct ReshardStep {
  enum class Kind : uint8_t {
    /// Each device keeps its own chunk of `toDim`.
    Slice,
    /// One device of each group keeps its copy and the others take zeros.
    MakePartial,
    /// `fromDim` is no longer split over `axes`.
    AllGather,
    /// A partial value is combined and split along `toDim`.
    ReduceScatter,
    AllReduce,
    /// `axes` move from `fromDim` to `toDim`.
    AllToAll,
  };

  Kind kind;
  Axes axes;
  int fromDim = -1, toDim = -1;
  Sharding result;

  bool communicates() const {
    return kind != Kind::Slice && kind != Kind::MakePartial;
  }
};

/// Steps that shrink the tensor come first and gathers last, so that each
/// collective moves as little as it can. `to` may be a partial sum, but no
/// partial maximum other than `from`'s.
std::vector<ReshardStep> reshard(const Shape &shape, const Sharding &from,
                                 const Sharding &to);

/// The elements of a collective's largest buffer: what is gathered, or what is
/// about to be scattered, with its padding.
int64_t bufferElements(const ReshardStep &step, const Shape &shape,
                       const Sharding &before);

/// The share of that buffer which each of `ranks` devices sends in a ring.
double sentFraction(ReshardStep::Kind kind, int64_t ranks);

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_RESHARD_H
