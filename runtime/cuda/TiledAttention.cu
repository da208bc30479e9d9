// Attention for any element type, head size and mask. A block owns a tile of
// rows and walks over the other side's tiles, so that it holds one tile of
// scores at a time. Each result has one writer and one order of summation.
//
// NVRTC compiles this when an executable is loaded, with the op's constants
// defined as KERF_* macros. It includes nothing, so a node needs no headers.

namespace {

using Index = long long;

constexpr int kQueries = KERF_QUERIES, kKeys = KERF_KEYS;
constexpr int kKvHeads = KERF_KV_HEADS, kGroup = KERF_GROUP;
constexpr int kHeads = kKvHeads * kGroup;
constexpr int kHeadSize = KERF_HEAD_SIZE, kValueSize = KERF_VALUE_SIZE;
/// From one position to the next, in q, k and v and in their gradients.
constexpr Index kStrides[] = {KERF_Q_STRIDE, KERF_K_STRIDE, KERF_V_STRIDE};
constexpr Index kGradStrides[] = {KERF_DQ_STRIDE, KERF_DK_STRIDE,
                                  KERF_DV_STRIDE};
constexpr float kScale = KERF_SCALE;
constexpr bool kCausal = KERF_CAUSAL;
/// 0 switches each of these off.
constexpr int kWindow = KERF_WINDOW;
constexpr float kSoftcap = KERF_SOFTCAP;
constexpr unsigned kDropThreshold = KERF_DROP_THRESHOLD;
constexpr float kKeptScale = KERF_KEPT_SCALE;
/// The queries are two runs of a sequence: those before kBack, which may be
/// none, and the rest. Each run starts at its position.
constexpr int kBack = KERF_BACK;
constexpr int kFrontPosition = KERF_FRONT_POSITION;
constexpr int kBackPosition = KERF_BACK_POSITION;

/// A block is kSide × kSide threads and holds kTile × kTile scores. Thread
/// (x, y) has rows y, y + kSide, … and columns x, x + kSide, ….
constexpr int kSide = KERF_SIDE, kTile = KERF_TILE, kOwned = kTile / kSide;
constexpr int kThreads = kSide * kSide;
/// A block writes kSlice elements of each head, and blockIdx.y says which, so
/// that the registers it needs do not grow with the head size.
constexpr int kSlice = KERF_SLICE, kOwnedOfSlice = kSlice / kSide;
/// The stretch of a dot product that is in shared memory at once.
constexpr int kDepth = 16;

/// -∞: a hidden key's score, and the log-sum-exp of a query that sees no key.
__device__ float hidden() { return __uint_as_float(0xff800000); }

#if KERF_BF16
using Element = unsigned short;
__device__ float widen(Element x) { return __uint_as_float(unsigned(x) << 16); }
__device__ Element narrow(float x) {
  unsigned bits = __float_as_uint(x);
  return x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
#else
using Element = float;
__device__ float widen(Element x) { return x; }
__device__ Element narrow(float x) { return x; }
#endif

using Scores = float[kOwned][kOwned];
using Sums = float[kOwned][kOwnedOfSlice];

__device__ int ownRow(int i) { return threadIdx.y + i * kSide; }
__device__ int ownColumn(int j) { return threadIdx.x + j * kSide; }
__device__ int flatThread() { return threadIdx.y * kSide + threadIdx.x; }

/// One head of a [batch, Length, heads, Size] tensor, from row `first` on. It
/// reads as zero past its edges.
template <int Length, int Size, Index Stride>
struct Rows {
  static constexpr int kSize = Size;
  Element *tensor;
  Index batch;
  int head, first;

  __device__ bool has(int row, int column) const {
    return first + row < Length && column < Size;
  }
  __device__ Element &at(int row, int column) const {
    Index position = batch * Length + first + row;
    return tensor[position * Stride + head * Size + column];
  }
  __device__ float load(int row, int column) const {
    return has(row, column) ? widen(at(row, column)) : 0.0f;
  }
  __device__ void store(const Sums &sums) const {
    for (int i = 0; i < kOwned; ++i)
      for (int j = 0; j < kOwnedOfSlice; ++j)
        if (int column = blockIdx.y * kSlice + ownColumn(j);
            has(ownRow(i), column))
          at(ownRow(i), column) = narrow(sums[i][j]);
  }
};
using QueryRows = Rows<kQueries, kHeadSize, kStrides[0]>;
using KeyRows = Rows<kKeys, kHeadSize, kStrides[1]>;
using ValueRows = Rows<kKeys, kValueSize, kStrides[2]>;
using OutRows = Rows<kQueries, kValueSize, kHeads * kValueSize>;
using QueryGradRows = Rows<kQueries, kHeadSize, kGradStrides[0]>;
using KeyGradRows = Rows<kKeys, kHeadSize, kGradStrides[1]>;
using ValueGradRows = Rows<kKeys, kValueSize, kGradStrides[2]>;

/// The rows that this block owns; blockIdx.x counts [batch, Heads, tiles].
template <int Length, int Heads>
struct Owner {
  static constexpr int kTiles = (Length + kTile - 1) / kTile;
  Index batch = blockIdx.x / kTiles / Heads;
  int head = blockIdx.x / kTiles % Heads;
  int first = blockIdx.x % kTiles * kTile;
};

/// Where a query's log-sum-exp and delta are.
__device__ Index statisticAt(Index batch, int head, int query) {
  return (batch * kHeads + head) * kQueries + query;
}

__device__ int positionOf(int query) {
  return query < kBack ? kFrontPosition + query
                       : kBackPosition + (query - kBack);
}

__device__ bool sees(const int *keyMask, Index batch, int query, int key) {
  return query < kQueries && key < kKeys &&
         (!kCausal || key <= positionOf(query)) &&
         (kWindow == 0 || positionOf(query) - key < kWindow) &&
         (!keyMask || keyMask[batch * kKeys + key]);
}

/// The first key that the tile of queries from `first` may see.
__device__ int firstKeySeenBy(int first) {
  int key = positionOf(first) - kWindow + 1;
  return kWindow > 0 && key > 0 ? key : 0;
}

/// The end of the keys that it may see.
__device__ int keysSeenBy(int first) {
  int end = first + kTile < kQueries ? first + kTile : kQueries;
  int last = positionOf(end - 1);
  return kCausal && last < kKeys ? last + 1 : kKeys;
}

/// No earlier query sees `key`. The result may lie past the last query.
__device__ int firstQueryToSee(int key) {
  if (!kCausal || key <= kFrontPosition)
    return 0;
  if (key < kFrontPosition + kBack)
    return key - kFrontPosition;
  return key < kBackPosition ? kBack : kBack + (key - kBackPosition);
}

/// No query from here on sees the tile of keys from `first`.
__device__ int queriesThatSee(int first) {
  int last = first + kTile - 1;
  if (kWindow == 0 || positionOf(kQueries - 1) - last < kWindow)
    return kQueries;
  return firstQueryToSee(last + kWindow);
}

__device__ float scoreOf(float dot) {
  if constexpr (kSoftcap > 0)
    return kSoftcap * tanhf(dot * kScale / kSoftcap);
  else
    return dot * kScale;
}

/// The derivative of `scoreOf`, from its result.
__device__ float slopeAt(float score) {
  if constexpr (kSoftcap > 0)
    return kScale * (1 - (score / kSoftcap) * (score / kSoftcap));
  else
    return kScale;
}

__device__ unsigned mix(unsigned x) {
  x = (x ^ x >> 16) * 0x85ebca6b;
  x = (x ^ x >> 13) * 0xc2b2ae35;
  return x ^ x >> 16;
}

/// What dropout multiplies a probability by, as `AttentionDropout` defines it.
__device__ float keptShare(const unsigned *seeds, Index batch, int head,
                           int query, int key) {
  if (kDropThreshold == 0 || query >= kQueries)
    return 1;
  unsigned seed = seeds[(batch * kQueries + query) * kHeads + head];
  return mix(seed + mix(key)) >> 8 < kDropThreshold ? 0.0f : kKeptScale;
}

// The kSide threads that share a row are neighbours in one warp.
__device__ float rowSum(float x) {
  for (int distance = kSide / 2; distance > 0; distance /= 2)
    x += __shfl_xor_sync(~0u, x, distance);
  return x;
}
__device__ float rowMax(float x) {
  for (int distance = kSide / 2; distance > 0; distance /= 2)
    x = fmaxf(x, __shfl_xor_sync(~0u, x, distance));
  return x;
}

// Outside the templates that use them, or each instance would have its own.
// The extra column spreads a tile's rows over the banks.
__shared__ float left[kTile][kDepth + 1], right[kTile][kDepth + 1];
__shared__ float weightTile[kTile][kTile + 1], sliceRows[kDepth][kSlice];

/// scores += a · bᵀ
template <typename A, typename B>
__device__ void addDots(const A &a, const B &b, Scores &scores) {
#pragma unroll 1
  for (int start = 0; start < A::kSize; start += kDepth) {
    __syncthreads();
    for (int e = flatThread(); e < kTile * kDepth; e += kThreads) {
      int row = e / kDepth, d = e % kDepth;
      left[row][d] = a.load(row, start + d);
      right[row][d] = b.load(row, start + d);
    }
    __syncthreads();
#pragma unroll 4
    for (int d = 0; d < kDepth; ++d)
      for (int i = 0; i < kOwned; ++i)
        for (int j = 0; j < kOwned; ++j)
          scores[i][j] += left[ownRow(i)][d] * right[ownColumn(j)][d];
  }
}

/// sums += weights · (this block's slice of b)
template <typename B>
__device__ void addWeighted(const Scores &weights, const B &b, Sums &sums) {
  __syncthreads();
  for (int i = 0; i < kOwned; ++i)
    for (int j = 0; j < kOwned; ++j)
      weightTile[ownRow(i)][ownColumn(j)] = weights[i][j];
#pragma unroll 1
  for (int start = 0; start < kTile; start += kDepth) {
    __syncthreads();
    for (int e = flatThread(); e < kDepth * kSlice; e += kThreads) {
      int row = e / kSlice, column = e % kSlice;
      sliceRows[row][column] =
          b.load(start + row, blockIdx.y * kSlice + column);
    }
    __syncthreads();
#pragma unroll 4
    for (int d = 0; d < kDepth; ++d)
      for (int i = 0; i < kOwned; ++i)
        for (int j = 0; j < kOwnedOfSlice; ++j)
          sums[i][j] +=
              weightTile[ownRow(i)][start + d] * sliceRows[d][ownColumn(j)];
  }
}

} // namespace

#if KERF_FORWARD

extern "C" __global__ void __launch_bounds__(kThreads)
    attention(Element *q, Element *k, Element *v, const int *keyMask,
              const unsigned *seeds, Element *out, float *logSumExp) {
  auto [batch, head, first] = Owner<kQueries, kHeads>();
  // Weights are kept relative to the largest score so far.
  Sums sums = {};
  float largest[kOwned], total[kOwned] = {};
  for (float &x : largest)
    x = hidden();

#pragma unroll 1
  for (int key = firstKeySeenBy(first); key < keysSeenBy(first); key += kTile) {
    Scores scores = {};
    addDots(QueryRows{q, batch, head, first},
            KeyRows{k, batch, head / kGroup, key}, scores);
#pragma unroll
    for (int i = 0; i < kOwned; ++i) {
      float peak = largest[i];
      for (int j = 0; j < kOwned; ++j) {
        bool seen = sees(keyMask, batch, first + ownRow(i), key + ownColumn(j));
        scores[i][j] = seen ? scoreOf(scores[i][j]) : hidden();
        peak = fmaxf(peak, scores[i][j]);
      }
      peak = rowMax(peak);
      float base = peak == hidden() ? 0.0f : peak, added = 0;
      for (int j = 0; j < kOwned; ++j) {
        float weight = expf(scores[i][j] - base);
        added += weight;
        scores[i][j] = weight * keptShare(seeds, batch, head, first + ownRow(i),
                                          key + ownColumn(j));
      }
      float shrink = expf(largest[i] - base);
      for (float &sum : sums[i])
        sum *= shrink;
      total[i] = total[i] * shrink + rowSum(added);
      largest[i] = peak;
    }
    addWeighted(scores, ValueRows{v, batch, head / kGroup, key}, sums);
  }

#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    float inverse = total[i] == 0 ? 0.0f : 1 / total[i];
    for (float &sum : sums[i])
      sum *= inverse;
    int query = first + ownRow(i);
    if (query < kQueries && threadIdx.x == 0 && blockIdx.y == 0)
      logSumExp[statisticAt(batch, head, query)] = largest[i] + logf(total[i]);
  }
  OutRows{out, batch, head, first}.store(sums);
}

#endif // KERF_FORWARD
#if KERF_BACKWARD

/// Also leaves each query's out · dOut in `deltas`, for `attentionKeyGrad`.
extern "C" __global__ void __launch_bounds__(kThreads)
    attentionQueryGrad(Element *q, Element *k, Element *v, const int *keyMask,
                       const unsigned *seeds, Element *out,
                       const float *logSumExp, Element *dOut, float *deltas,
                       Element *dq) {
  auto [batch, head, first] = Owner<kQueries, kHeads>();
  OutRows outRows{out, batch, head, first};
  OutRows dOutRows{dOut, batch, head, first};
  float delta[kOwned] = {}, base[kOwned] = {};
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    for (int d = threadIdx.x; d < kValueSize; d += kSide)
      delta[i] += outRows.load(ownRow(i), d) * dOutRows.load(ownRow(i), d);
    delta[i] = rowSum(delta[i]);
    if (int query = first + ownRow(i); query < kQueries) {
      base[i] = logSumExp[statisticAt(batch, head, query)];
      if (threadIdx.x == 0 && blockIdx.y == 0)
        deltas[statisticAt(batch, head, query)] = delta[i];
    }
  }

  Sums sums = {};
#pragma unroll 1
  for (int key = firstKeySeenBy(first); key < keysSeenBy(first); key += kTile) {
    KeyRows keyRows{k, batch, head / kGroup, key};
    Scores scores = {}, grads = {};
    addDots(QueryRows{q, batch, head, first}, keyRows, scores);
    addDots(dOutRows, ValueRows{v, batch, head / kGroup, key}, grads);
#pragma unroll
    for (int i = 0; i < kOwned; ++i)
      for (int j = 0; j < kOwned; ++j) {
        int query = first + ownRow(i), column = key + ownColumn(j);
        float score = scoreOf(scores[i][j]);
        float weight =
            sees(keyMask, batch, query, column) ? expf(score - base[i]) : 0.0f;
        float kept = keptShare(seeds, batch, head, query, column);
        grads[i][j] = weight * (grads[i][j] * kept - delta[i]) * slopeAt(score);
      }
    addWeighted(grads, keyRows, sums);
  }
  QueryGradRows{dq, batch, head, first}.store(sums);
}

/// Here a tile's rows are keys and its columns are queries.
extern "C" __global__ void __launch_bounds__(kThreads)
    attentionKeyGrad(Element *q, Element *k, Element *v, const int *keyMask,
                     const unsigned *seeds, const float *logSumExp,
                     Element *dOut, const float *deltas, Element *dk,
                     Element *dv) {
  auto [batch, kvHead, first] = Owner<kKeys, kKvHeads>();
  Sums keySums = {}, valueSums = {};
#pragma unroll 1
  for (int head = kvHead * kGroup; head < (kvHead + 1) * kGroup; ++head) {
#pragma unroll 1
    for (int start = firstQueryToSee(first); start < queriesThatSee(first);
         start += kTile) {
      QueryRows queryRows{q, batch, head, start};
      OutRows dOutRows{dOut, batch, head, start};
      Scores weights = {}, grads = {};
      addDots(KeyRows{k, batch, kvHead, first}, queryRows, weights);
      addDots(ValueRows{v, batch, kvHead, first}, dOutRows, grads);
#pragma unroll
      for (int j = 0; j < kOwned; ++j) {
        int query = start + ownColumn(j);
        Index at = statisticAt(batch, head, query < kQueries ? query : 0);
        float base = logSumExp[at], delta = deltas[at];
        for (int i = 0; i < kOwned; ++i) {
          int key = first + ownRow(i);
          float score = scoreOf(weights[i][j]);
          float weight =
              sees(keyMask, batch, query, key) ? expf(score - base) : 0.0f;
          float kept = keptShare(seeds, batch, head, query, key);
          weights[i][j] = weight * kept;
          grads[i][j] = weight * (grads[i][j] * kept - delta) * slopeAt(score);
        }
      }
      addWeighted(weights, dOutRows, valueSums);
      addWeighted(grads, queryRows, keySums);
    }
  }
  KeyGradRows{dk, batch, kvHead, first}.store(keySums);
  ValueGradRows{dv, batch, kvHead, first}.store(valueSums);
}

#endif // KERF_BACKWARD
