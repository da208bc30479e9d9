#include "runtime/cpu/Attention.h"

#include "runtime/cpu/Tiles.h"
#include "runtime/format/BFloat16.h"

#include <cmath>
#include <limits>
#include <omp.h>

namespace kerf::runtime::cpu {
namespace {

using format::Attention;
using format::Segment;
using format::Segments;

constexpr int64_t kTileKeys = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Consecutive tokens of one head, as element offsets into an operand.
struct Rows {
  int64_t first, stride, count;
};

/// Up to `kLanes` queries of one head.
struct QueryBlock {
  /// Of the first, in the sequence. The others follow it.
  int64_t position;
  Rows rows;
  /// Its offset into `logSumExp`.
  int64_t statistics;
};

/// What one thread needs to work on one kv head of one row of the batch.
///
/// Operands are copied to dense f32 blocks of `width` columns, which costs
/// little beside the products and takes care of bf16 and of strides. A name
/// that ends in T is a transposed block, `[width, kLanes]`.
class Head {
public:
  /// With null `memory`, this only measures.
  Head(const Attention &op, int64_t index, float *memory, bool forGradient)
      : op(op), batch(index / op.kvHeads), kvHead(index % op.kvHeads),
        width(roundUp(op.headSize, kColumnMultiple)) {
    auto take = [&](int64_t count) {
      float *block = memory ? memory + floats : nullptr;
      floats += count;
      return block;
    };
    for (float **block : {&q, &qT, &dOut, &dOutT, &result, &resultT})
      *block = take(kLanes * width);
    for (float **block : {&scores, &dScores})
      *block = take(kTileKeys * kLanes);
    for (float **block : {&k, &v})
      *block = take(op.keys * width);
    for (float **block : {&dk, &dv})
      *block = take(forGradient ? op.keys * width : 0);
  }

  int64_t memoryFloats() const { return floats; }

  void loadKeys(const AttentionOperands &at) {
    load(k, at.k, keyRows());
    load(v, at.v, keyRows());
  }

  void forward(const AttentionOperands &at, const Segment &queries,
               int64_t member) {
    QueryBlock block = queryBlock(queries, member);
    loadBlock(q, qT, at.q, block, op.scale);
    std::fill_n(resultT, width * kLanes, 0);
    // Finite, so that a lane that sees no key never computes ∞ - ∞.
    std::array<float, kLanes> maximum, sum = {};
    maximum.fill(std::numeric_limits<float>::lowest());

    forEachTile(at, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k + key * width, qT, tile);
      kernels.softmax(tile, maximum.data(), sum.data(), resultT, op.headSize);
      addToResult(v + key * width, scores, tile);
    });

    float *logSumExp = static_cast<float *>(at.logSumExp) + block.statistics;
    for (int64_t i = 0; i < block.rows.count; ++i)
      logSumExp[i] = maximum[i] + std::log(sum[i]);
    transpose(result, resultT, width, kLanes);
    store(at.out, result, block.rows,
          [&](int64_t i) { return sum[i] == 0 ? 0 : 1 / sum[i]; });
  }

  void clearKeyGradients() {
    std::fill_n(dk, op.keys * width, 0);
    std::fill_n(dv, op.keys * width, 0);
  }

  /// Writes the block's `dq`, and adds to the head's `dk` and `dv`.
  void backward(const AttentionGradOperands &at, const Segment &queries,
                int64_t member) {
    QueryBlock block = queryBlock(queries, member);
    loadBlock(q, qT, at.forward.q, block, op.scale);
    loadBlock(dOut, dOutT, at.dOut, block, 1);
    load(result, at.forward.out, block.rows);
    std::fill_n(resultT, width * kLanes, 0);

    // With ∞, a lane that is no query or sees no key has probabilities of 0.
    std::array<float, kLanes> logSumExp, delta = {};
    logSumExp.fill(kInfinity);
    const float *saved =
        static_cast<const float *>(at.forward.logSumExp) + block.statistics;
    for (int64_t i = 0; i < block.rows.count; ++i) {
      if (saved[i] != -kInfinity)
        logSumExp[i] = saved[i];
      delta[i] = dot(dOut + i * width, result + i * width);
    }

    forEachTile(at.forward, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k + key * width, qT, tile);
      multiplyByBlock(dScores, v + key * width, dOutT, tile);
      kernels.softmaxGradient(tile, dScores, logSumExp.data(), delta.data());
      addToResult(k + key * width, dScores, tile);
      kernels.multiply({scores, kLanes, 1, dOut, dv + key * width, tile.keys,
                        width, block.rows.count, true});
      kernels.multiply({dScores, kLanes, 1, q, dk + key * width, tile.keys,
                        width, block.rows.count, true});
    });

    transpose(result, resultT, width, kLanes);
    store(at.dq, result, block.rows, [&](int64_t) { return op.scale; });
  }

  void addKeyGradients(const Head &other) {
    for (int64_t i = 0; i < op.keys * width; ++i) {
      dk[i] += other.dk[i];
      dv[i] += other.dv[i];
    }
  }

  void storeKeyGradients(const AttentionGradOperands &at) const {
    store(at.dk, dk, keyRows(), [](int64_t) { return 1.0F; });
    store(at.dv, dv, keyRows(), [](int64_t) { return 1.0F; });
  }

private:
  Rows keyRows() const {
    int64_t stride = op.kvHeads * op.headSize;
    return {batch * op.keys * stride + kvHead * op.headSize, stride, op.keys};
  }

  /// `member` says which of the heads that share this kv head.
  QueryBlock queryBlock(const Segment &queries, int64_t member) const {
    int64_t first = queries.localStart, head = kvHead * op.group + member;
    int64_t heads = op.kvHeads * op.group;
    return {queries.start,
            {((batch * op.queries + first) * heads + head) * op.headSize,
             heads * op.headSize, queries.count},
            (batch * heads + head) * op.queries + first};
  }

  /// Visits runs of the keys that some query of the block sees. A hidden key
  /// ends a run, so it is never computed and needs no masking.
  void forEachTile(const AttentionOperands &at, const QueryBlock &block,
                   auto &&visit) const {
    auto visible = [&](int64_t key) {
      return !at.keyMask ||
             static_cast<const int32_t *>(at.keyMask)[batch * op.keys + key];
    };
    int64_t end = op.causal
                      ? std::min(op.keys, block.position + block.rows.count)
                      : op.keys;
    for (int64_t key = 0; key < end;) {
      int64_t count = 0;
      while (count < kTileKeys && key + count < end && visible(key + count))
        ++count;
      if (count > 0)
        visit(key, ScoreTile{scores, count,
                             op.causal ? key - block.position : -kTileKeys});
      key += std::max<int64_t>(count, 1);
    }
  }

  /// `target[keys, kLanes] = keyed[keys, headSize] · blockT`.
  void multiplyByBlock(float *target, const float *keyed, const float *blockT,
                       ScoreTile tile) const {
    kernels.multiply({keyed, width, 1, blockT, target, tile.keys, kLanes,
                      op.headSize, false});
  }

  /// `resultT += keyed[keys, headSize]ᵀ · weights[keys, kLanes]`.
  void addToResult(const float *keyed, const float *weights,
                   ScoreTile tile) const {
    kernels.multiply({keyed, 1, width, weights, resultT, op.headSize, kLanes,
                      tile.keys, true});
  }

  float dot(const float *a, const float *b) const {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t d = 0; d < width; ++d)
      sum += a[d] * b[d];
    return sum;
  }

  void load(float *target, const void *operand, Rows rows,
            float scale = 1) const {
    for (int64_t i = 0; i < rows.count; ++i, target += width) {
      int64_t first = rows.first + i * rows.stride;
      if (op.type == format::DType::F32)
        std::transform(static_cast<const float *>(operand) + first,
                       static_cast<const float *>(operand) + first +
                           op.headSize,
                       target, [&](float x) { return x * scale; });
      else
        for (int64_t d = 0; d < op.headSize; ++d)
          target[d] =
              scale * format::fromBFloat16(
                          static_cast<const uint16_t *>(operand)[first + d]);
      std::fill(target + op.headSize, target + width, 0);
    }
  }

  void loadBlock(float *target, float *targetT, const void *operand,
                 const QueryBlock &block, float scale) const {
    load(target, operand, block.rows, scale);
    std::fill(target + block.rows.count * width, target + kLanes * width, 0);
    transpose(targetT, target, kLanes, width);
  }

  void store(void *operand, const float *source, Rows rows,
             auto &&scaleOfRow) const {
    for (int64_t i = 0; i < rows.count; ++i, source += width) {
      int64_t first = rows.first + i * rows.stride;
      float scale = scaleOfRow(i);
      if (op.type == format::DType::F32)
        std::transform(source, source + op.headSize,
                       static_cast<float *>(operand) + first,
                       [=](float x) { return x * scale; });
      else
        std::transform(source, source + op.headSize,
                       static_cast<uint16_t *>(operand) + first,
                       [=](float x) { return format::toBFloat16(x * scale); });
    }
  }

  const Attention &op;
  const TileKernels &kernels = tileKernels();
  int64_t batch, kvHead, width;
  int64_t floats = 0;
  /// `q` is scaled. `result` is the output going forward, and `dq` going back.
  float *q{}, *qT{}, *dOut{}, *dOutT{}, *result{}, *resultT{};
  float *scores{}, *dScores{};
  float *k{}, *v{}, *dk{}, *dv{};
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
  Schedule(const Attention &op, const Segments &positions, Scratch &scratch,
           bool forGradient)
      : op(op), scratch(scratch), forGradient(forGradient),
        queries(cutIntoBlocks(positions)), heads(op.batch * op.kvHeads),
        blocks(op.group * std::ssize(queries)),
        parts(std::clamp<int64_t>(omp_get_max_threads() / heads, 1, blocks)),
        slotFloats(Head(op, 0, nullptr, forGradient).memoryFloats()) {
    scratch.reserve(omp_get_max_threads() * slotFloats *
                    int64_t{sizeof(float)});
  }

  Head head(int64_t task) const {
    // Parts keep their sums until all have finished.
    int64_t slot = parts > 1 ? task : omp_get_thread_num();
    return {op, task / parts,
            reinterpret_cast<float *>(scratch.data()) + slot * slotFloats,
            forGradient};
  }

  /// Calls `visit(queries, member)` for each block of a task.
  void forEachBlock(int64_t task, auto &&visit) const {
    for (int64_t block = task % parts; block < blocks; block += parts)
      visit(queries[block / op.group], block % op.group);
  }

  Attention op;
  Scratch &scratch;
  bool forGradient;
  Segments queries;
  int64_t heads, blocks, parts, slotFloats;
};

void runForward(const Schedule &schedule, const AttentionOperands &at) {
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < schedule.heads * schedule.parts; ++task) {
    Head head = schedule.head(task);
    head.loadKeys(at);
    schedule.forEachBlock(task, std::bind_front(&Head::forward, &head, at));
  }
}

void runBackward(const Schedule &schedule, const AttentionGradOperands &at) {
  int64_t parts = schedule.parts;
#pragma omp parallel for schedule(dynamic)
  for (int64_t task = 0; task < schedule.heads * parts; ++task) {
    Head head = schedule.head(task);
    head.loadKeys(at.forward);
    head.clearKeyGradients();
    schedule.forEachBlock(task, std::bind_front(&Head::backward, &head, at));
    if (parts == 1)
      head.storeKeyGradients(at);
  }
  if (parts == 1)
    return;
#pragma omp parallel for
  for (int64_t task = 0; task < schedule.heads * parts; task += parts) {
    Head head = schedule.head(task);
    for (int64_t part = 1; part < parts; ++part)
      head.addKeyGradients(schedule.head(task + part));
    head.storeKeyGradients(at);
  }
}

} // namespace

Prepared<AttentionOperands> prepareAttention(const Attention &op,
                                             const format::Segments &positions,
                                             Scratch &scratch) {
  return std::bind_front(runForward, Schedule(op, positions, scratch, false));
}

Prepared<AttentionGradOperands>
prepareAttentionGrad(const Attention &op, const format::Segments &positions,
                     Scratch &scratch) {
  return std::bind_front(runBackward, Schedule(op, positions, scratch, true));
}

} // namespace kerf::runtime::cpu
