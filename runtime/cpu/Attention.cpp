#include "runtime/cpu/Attention.h"

#include "runtime/cpu/Threads.h"
#include "runtime/cpu/Tiles.h"

#include <cmath>
#include <limits>

namespace kerf::runtime::cpu {
namespace {

using format::Attention;
using format::AttentionGrad;
using format::Segment;
using format::Segments;

constexpr int64_t kTileKeys = 64;
/// Longer than any sequence.
constexpr int64_t kNoWindow = int64_t{1} << 48;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Up to `kLanes` queries of one head.
struct QueryBlock {
  /// Their positions in the sequence, and in the operands.
  Segment queries;
  /// Which of those that share a kv head.
  int64_t head;
};

/// What one thread needs to work on one kv head of one row of the batch.
///
/// Operands are copied to blocks, which costs little beside the products and
/// takes care of bf16 and of strides. A name that ends in T is a transposed
/// block, `[size, kLanes]`.
class Head {
public:
  /// With null `memory`, this only measures.
  Head(const AttentionGrad &gradient, int64_t index, float *memory,
       bool forGradient)
      : op(gradient.forward), strides(op.complete(op.strides)),
        gradientStrides(op.complete(gradient.strides)),
        batch(index / op.kvHeads), kvHead(index % op.kvHeads),
        keySize(op.headSize), valueSize(op.valueSize()) {
    auto take = [&](int64_t rows, int64_t size) {
      Matrix block(memory ? memory + floats : nullptr,
                   roundUp(size, kColumnMultiple));
      floats += rows * block.stride;
      return block;
    };
    int64_t gradientKeys = forGradient ? op.keys : 0;
    q = take(kLanes, keySize);
    qT = take(keySize, kLanes);
    dOut = take(kLanes, valueSize);
    dOutT = take(valueSize, kLanes);
    result = take(kLanes, std::max(keySize, valueSize));
    resultT = take(std::max(keySize, valueSize), kLanes);
    scores = take(kTileKeys, kLanes);
    dScores = take(kTileKeys, kLanes);
    k = take(op.keys, keySize);
    v = take(op.keys, valueSize);
    dk = take(gradientKeys, keySize);
    dv = take(gradientKeys, valueSize);
  }

  int64_t memoryFloats() const { return floats; }

  void loadKeys(const AttentionOperands &at) const {
    load(k, ofKeys(at.k, strides.k, keySize), op.keys, keySize, op.scale);
    load(v, ofKeys(at.v, strides.v, valueSize), op.keys, valueSize);
  }

  void forward(const AttentionOperands &at, const QueryBlock &block) {
    int64_t count = block.queries.count;
    loadSeeds(at, block);
    loadLanes(qT, ofQueries(at.q, block, strides.q, keySize), count, keySize);
    std::fill_n(resultT.floats(), valueSize * kLanes, 0);
    // Finite, so that a lane that sees no key never computes ∞ - ∞.
    std::array<float, kLanes> maximum, sum = {};
    maximum.fill(std::numeric_limits<float>::lowest());

    forEachTile(at, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k.from(key), qT, keySize, tile);
      kernels.softmax(tile, maximum.data(), sum.data(), resultT.floats(),
                      valueSize);
      drop(scores, key, tile);
      addToResult(v.from(key), scores, valueSize, tile);
    });

    float *logSumExp = logSumExpOf(at, block);
    for (int64_t i = 0; i < count; ++i) {
      logSumExp[i] = maximum[i] + std::log(sum[i]);
      sum[i] = sum[i] == 0 ? 0 : 1 / sum[i];
    }
    kernels.scale(resultT.floats(), valueSize, sum.data());
    storeResult(ofOutput(at.out, block), count, valueSize);
  }

  void clearKeyGradients() const {
    for (const Matrix &sums : {dk, dv})
      std::fill_n(sums.floats(), op.keys * sums.stride, 0);
  }

  /// Writes the block's `dq`, and adds to the head's `dk` and `dv`.
  void backward(const AttentionGradOperands &at, const QueryBlock &block) {
    int64_t count = block.queries.count;
    loadSeeds(at.forward, block);
    load(q, ofQueries(at.forward.q, block, strides.q, keySize), count, keySize);
    loadLanes(qT, q, count, keySize);
    load(dOut, ofOutput(at.dOut, block), count, valueSize);
    loadLanes(dOutT, dOut, count, valueSize);
    load(result, ofOutput(at.forward.out, block), count, valueSize);
    std::fill_n(resultT.floats(), keySize * kLanes, 0);

    // With ∞, a lane that is no query or sees no key has probabilities of 0.
    std::array<float, kLanes> logSumExp, delta = {};
    logSumExp.fill(kInfinity);
    const float *saved = logSumExpOf(at.forward, block);
    for (int64_t i = 0; i < count; ++i) {
      if (saved[i] != -kInfinity)
        logSumExp[i] = saved[i];
      delta[i] =
          dot(dOut.from(i).floats(), result.from(i).floats(), dOut.stride);
    }

    forEachTile(at.forward, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k.from(key), qT, keySize, tile);
      multiplyByBlock(dScores, v.from(key), dOutT, valueSize, tile);
      drop(dScores, key, tile);
      kernels.softmaxGradient(tile, dScores.floats(), logSumExp.data(),
                              delta.data());
      drop(scores, key, tile);
      addToResult(k.from(key), dScores, keySize, tile);
      addToKeys(dk.from(key), dScores, q, count, tile);
      addToKeys(dv.from(key), scores, dOut, count, tile);
    });
    storeResult(ofQueries(at.dq, block, gradientStrides.q, keySize), count,
                keySize);
  }

  void addKeyGradients(const Head &other) const {
    for (auto [sums, terms] : {std::pair{dk, other.dk}, {dv, other.dv}})
      std::transform(sums.floats(), sums.from(op.keys).floats(), terms.floats(),
                     sums.floats(), std::plus());
  }

  void storeKeyGradients(const AttentionGradOperands &at) const {
    store(ofKeys(at.dk, gradientStrides.k, keySize), dk, op.keys, keySize,
          op.scale);
    store(ofKeys(at.dv, gradientStrides.v, valueSize), dv, op.keys, valueSize);
  }

private:
  int64_t heads() const { return op.kvHeads * op.group; }

  // This head's rows of an operand.
  Matrix ofKeys(const void *operand, int64_t stride, int64_t size) const {
    return Matrix(operand, op.type, stride)
        .from(batch * op.keys, kvHead * size);
  }
  Matrix ofQueries(const void *operand, const QueryBlock &block, int64_t stride,
                   int64_t size) const {
    return Matrix(operand, op.type, stride)
        .from(batch * op.queries + block.queries.localStart,
              (kvHead * op.group + block.head) * size);
  }
  Matrix ofOutput(const void *operand, const QueryBlock &block) const {
    return ofQueries(operand, block, heads() * valueSize, valueSize);
  }
  float *logSumExpOf(const AttentionOperands &at,
                     const QueryBlock &block) const {
    return static_cast<float *>(at.logSumExp) +
           (batch * heads() + kvHead * op.group + block.head) * op.queries +
           block.queries.localStart;
  }

  void loadSeeds(const AttentionOperands &at, const QueryBlock &block) {
    int64_t first = batch * op.queries + block.queries.localStart;
    for (int64_t i = 0; op.seeds && i < block.queries.count; ++i)
      seeds[i] = static_cast<const uint32_t *>(
          at.seeds)[(first + i) * heads() + kvHead * op.group + block.head];
  }

  /// Lanes that are computed but have no query get zeros.
  static void loadLanes(const Matrix &blockT, const Matrix &source,
                        int64_t count, int64_t size) {
    if (count % kLaneGroup != 0)
      std::fill_n(blockT.floats(), size * kLanes, 0);
    loadTransposed(blockT, source, count, size);
  }

  void storeResult(const Matrix &target, int64_t count, int64_t size) const {
    loadTransposed(result, resultT, size, count);
    store(target, result, count, size);
  }

  /// Visits runs of the keys that some query of the block sees. A hidden key
  /// ends a run, so it is never computed and needs no masking. So does a key
  /// that a group of lanes is the first not to see.
  void forEachTile(const AttentionOperands &at, const QueryBlock &block,
                   auto &&visit) const {
    const auto *mask = static_cast<const int32_t *>(at.keyMask);
    auto [position, localStart, count] = block.queries;
    int64_t window = op.window > 0 ? op.window : kNoWindow;
    int64_t end = op.causal ? std::min(op.keys, position + count) : op.keys;
    for (int64_t key = std::max<int64_t>(position - window + 1, 0);
         key < end;) {
      int64_t diagonal = op.causal ? key - position : -2 * kTileKeys;
      int64_t firstLane =
          std::max<int64_t>(diagonal, 0) / kLaneGroup * kLaneGroup;
      int64_t most = std::min(
                  {kTileKeys, end - key, firstLane + kLaneGroup - diagonal}),
              keys = mask ? 0 : most;
      while (keys < most && mask[batch * op.keys + key + keys])
        ++keys;
      int64_t endLane =
          roundUp(std::min(count, diagonal + keys - 1 + window), kLaneGroup);
      if (keys > 0)
        visit(key, ScoreTile{scores.floats(), keys, firstLane, endLane,
                             diagonal, window, op.softcap});
      key += std::max<int64_t>(keys, 1);
    }
  }

  /// `target[keys, lanes] = keyed[keys, size] · blockT`.
  void multiplyByBlock(const Matrix &target, const Matrix &keyed,
                       const Matrix &blockT, int64_t size,
                       const ScoreTile &tile) const {
    kernels.multiply({keyed, false, blockT.from(0, tile.firstLane),
                      target.from(0, tile.firstLane), tile.keys,
                      tile.endLane - tile.firstLane, size, false});
  }

  /// `resultT += keyed[keys, size]ᵀ · weights[keys, lanes]`.
  void addToResult(const Matrix &keyed, const Matrix &weights, int64_t size,
                   const ScoreTile &tile) const {
    kernels.multiply({keyed, true, weights.from(0, tile.firstLane),
                      resultT.from(0, tile.firstLane), size,
                      tile.endLane - tile.firstLane, tile.keys, true});
  }

  /// `sums += weights[keys, lanes] · block`, of which `count` rows are queries.
  void addToKeys(const Matrix &sums, const Matrix &weights, const Matrix &block,
                 int64_t count, const ScoreTile &tile) const {
    kernels.multiply({weights.from(0, tile.firstLane), false,
                      block.from(tile.firstLane), sums, tile.keys, sums.stride,
                      std::min(count, tile.endLane) - tile.firstLane, true});
  }

  void drop(const Matrix &values, int64_t key, ScoreTile tile) const {
    tile.values = values.floats();
    if (op.seeds)
      kernels.drop(tile, key, seeds.data(), AttentionDropout(op.dropout));
  }

  static float dot(const float *a, const float *b, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t d = 0; d < count; ++d)
      sum += a[d] * b[d];
    return sum;
  }

  const Attention &op;
  const TileKernels &kernels = tileKernels();
  format::Strides strides, gradientStrides;
  int64_t batch, kvHead, keySize, valueSize;
  int64_t floats = 0;
  /// `k` is scaled.
  Matrix q, qT, dOut, dOutT, k, v, dk, dv, scores, dScores;
  /// The output going forward, and `dq` going back.
  Matrix result, resultT;
  std::array<uint32_t, kLanes> seeds = {};
};

Segments cutIntoBlocks(const Segments &positions) {
  Segments blocks;
  for (auto [start, localStart, count] : positions)
    for (int64_t done = 0; done < count; done += kLanes)
      blocks.push_back(
          {start + done, localStart + done, std::min(kLanes, count - done)});
  return blocks;
}

/// A task is a head, or, when heads are fewer than threads, one of `parts` that
/// take its query blocks in turn. Each running task has a slot of the scratch.
struct Schedule {
  Schedule(const AttentionGrad &op, const Segments &positions, Scratch &scratch,
           bool forGradient)
      : op(op), scratch(scratch), forGradient(forGradient),
        queries(cutIntoBlocks(positions)),
        heads(op.forward.batch * op.forward.kvHeads),
        blocks(op.forward.group * std::ssize(queries)),
        parts(std::clamp<int64_t>(threadCount() / heads, 1, blocks)),
        slotFloats(Head(op, 0, nullptr, forGradient).memoryFloats()) {
    scratch.reserve(threadCount() * slotFloats * int64_t{sizeof(float)});
  }

  Head head(int64_t task, int64_t thread) const {
    // Parts keep their sums until all have finished.
    int64_t slot = parts > 1 ? task : thread;
    return {op, task / parts,
            reinterpret_cast<float *>(scratch.data()) + slot * slotFloats,
            forGradient};
  }

  void forEachBlock(int64_t task, auto &&visit) const {
    int64_t group = op.forward.group;
    for (int64_t block = task % parts; block < blocks; block += parts)
      visit(QueryBlock{queries[block / group], block % group});
  }

  AttentionGrad op;
  Scratch &scratch;
  bool forGradient;
  Segments queries;
  int64_t heads, blocks, parts, slotFloats;
};

void runForward(const Schedule &schedule, const AttentionOperands &at) {
  forEachTask(
      schedule.heads * schedule.parts, [&](int64_t task, int64_t thread) {
        Head head = schedule.head(task, thread);
        head.loadKeys(at);
        schedule.forEachBlock(task, std::bind_front(&Head::forward, &head, at));
      });
}

void runBackward(const Schedule &schedule, const AttentionGradOperands &at) {
  int64_t parts = schedule.parts;
  forEachTask(schedule.heads * parts, [&](int64_t task, int64_t thread) {
    Head head = schedule.head(task, thread);
    head.loadKeys(at.forward);
    head.clearKeyGradients();
    schedule.forEachBlock(task, std::bind_front(&Head::backward, &head, at));
    if (parts == 1)
      head.storeKeyGradients(at);
  });
  if (parts == 1)
    return;
  forEachTask(schedule.heads, [&](int64_t index, int64_t thread) {
    Head head = schedule.head(index * parts, thread);
    for (int64_t part = 1; part < parts; ++part)
      head.addKeyGradients(schedule.head(index * parts + part, thread));
    head.storeKeyGradients(at);
  });
}

} // namespace

Prepared<AttentionOperands> prepareAttention(const Attention &op,
                                             const Segments &positions,
                                             Scratch &scratch) {
  return std::bind_front(runForward, Schedule({op}, positions, scratch, false));
}

Prepared<AttentionGradOperands> prepareAttentionGrad(const AttentionGrad &op,
                                                     const Segments &positions,
                                                     Scratch &scratch) {
  return std::bind_front(runBackward, Schedule(op, positions, scratch, true));
}

} // namespace kerf::runtime::cpu
