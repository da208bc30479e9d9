// The arithmetic of attention on one tile, for this processor's widest vectors.
//
// A tile has `kLanes` columns, one for each of a block of queries. With queries
// along the lanes, a softmax over keys needs no reduction across a vector, and
// the head size may be anything.

#ifndef KERF_RUNTIME_CPU_TILES_H
#define KERF_RUNTIME_CPU_TILES_H

#include "runtime/AttentionDropout.h"
#include "runtime/cpu/Matrix.h"

namespace kerf::runtime::cpu {

inline constexpr int64_t kLanes = 64;
/// Lanes that see none of a tile's keys are skipped, so many at a time.
inline constexpr int64_t kLaneGroup = 32;

/// `c[rows, columns] (+)= a[rows, depth] · b[depth, columns]`, all in f32. The
/// columns are a multiple of `kColumnMultiple`.
struct TileProduct {
  Matrix a;
  bool transposeA;
  Matrix b, c;
  int64_t rows, columns, depth;
  bool accumulate;
};

/// `[keys, kLanes]`. Row r is seen by `window` lanes from `diagonal + r` on.
struct ScoreTile {
  float *values;
  int64_t keys;
  /// The groups of lanes that are computed. The others are left alone.
  int64_t firstLane, endLane;
  int64_t diagonal, window;
  /// Unless 0, a score x counts as softcap·tanh(x / softcap).
  float softcap;
};

struct TileKernels {
  void (*multiply)(const TileProduct &product);

  /// One step of the online softmax. Raises each lane's `maximum`, replaces
  /// scores with exp(score - maximum), adds those to `sum`, and rescales `sum`
  /// and the `[headSize, kLanes]` result so far to the new maximum.
  void (*softmax)(ScoreTile scores, float *maximum, float *sum, float *result,
                  int64_t headSize);

  /// Replaces scores with probabilities p, and their gradient g in `gradient`
  /// with the scores', p·(g - delta).
  void (*softmaxGradient)(ScoreTile scores, float *gradient,
                          const float *logSumExp, const float *delta);

  /// Applies dropout to a tile, with a seed for each lane.
  void (*drop)(ScoreTile tile, int64_t firstKey, const uint32_t *seeds,
               AttentionDropout dropout);

  /// Multiplies each lane of `[rows, kLanes]` values by its factor.
  void (*scale)(float *values, int64_t rows, const float *factors);
};

const TileKernels &tileKernels();

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_TILES_H
