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
    /// The piece of the device whose index on `axes` is i goes to the device
    /// whose index on `permuted` is i.
    Permute,
  };

  Kind kind;
  Axes axes;
  int fromDim = -1, toDim = -1;
  Sharding result;
  Axes permuted;

  bool communicates() const {
    return kind != Kind::Slice && kind != Kind::MakePartial;
  }
};

/// The sequence, over the digits that the two shardings mention, in which a
/// device sends the least. Ties go to fewer steps, and then to smaller
/// intermediates. What both shardings begin a dimension with stays put, as does
/// a sum over `dp`, `micro` or `cp` in both, and a collective crosses `micro`
/// only if it must. While more than five digits have yet to move, steps are
/// taken greedily.
///
/// `to` may be a partial sum, but no partial maximum other than `from`'s.
std::vector<ReshardStep> reshard(const Shape &shape, const Sharding &from,
                                 const Sharding &to);

/// The elements of a collective's largest buffer: what is gathered, or what is
/// about to be scattered, with its padding.
int64_t bufferElements(const ReshardStep &step, const Shape &shape,
                       const Sharding &before);

/// The temporary buffers that a step needs beside its operand and its result.
/// Each costs one pass of a kernel, which pads, trims or folds a dimension, or
/// brings its chunks into the order of ranks or back.
std::vector<int64_t> scratchElements(const ReshardStep &step,
                                     const Shape &shape,
                                     const Sharding &before);

/// What each of `ranks` devices sends in a ring, when a collective's largest
/// buffer has `bufferBytes`.
int64_t sentBytes(ReshardStep::Kind kind, int64_t ranks, int64_t bufferBytes);

} // namespace kerf

#endif // KERF_DIALECTS_LAYOUT_RESHARD_H
