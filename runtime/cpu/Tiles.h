// The arithmetic of attention on one tile, for this processor's widest vectors.
//
// A tile has `kLanes` columns, one for each of a block of queries. With queries
// along the lanes, a softmax over keys needs no reduction across a vector, and
// the head size may be anything.

#ifndef KERF_RUNTIME_CPU_TILES_H
#define KERF_RUNTIME_CPU_TILES_H

#include "runtime/AttentionDropout.h"

namespace kerf::runtime::cpu {

inline constexpr int64_t kLanes = 64;
/// A product's number of columns is a multiple of this.
inline constexpr int64_t kColumnMultiple = 16;

/// `c[rows, columns] (+)= a[rows, depth] · b[depth, columns]`, where `b` and
/// `c` are dense and `a` has any strides.
struct TileProduct {
  const float *a;
  int64_t aRowStride, aDepthStride;
  const float *b;
  float *c;
  int64_t rows, columns, depth;
  bool accumulate;
};

/// `[keys, kLanes]`. Row r is seen by `window` lanes from `diagonal + r` on.
struct ScoreTile {
  float *values;
  int64_t keys;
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

  /// Applies dropout to `[keys, kLanes]` values, with a seed for each lane.
  void (*drop)(float *values, int64_t firstKey, int64_t keys,
               const uint32_t *seeds, AttentionDropout dropout);
};

/// `KERF_MAX_VECTOR_BITS` (128 or 256) narrows the choice, so that one machine
/// can test what others will run.
const TileKernels &tileKernels();

/// `target[columns, rows] = source[rows, columns]ᵀ`. Both are dense, and their
/// sizes are multiples of 4.
void transpose(float *target, const float *source, int64_t rows,
               int64_t columns);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_TILES_H
