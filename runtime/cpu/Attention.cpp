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
/// Longer than any sequence.
constexpr int64_t kNoWindow = int64_t{1} << 48;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// Consecutive tokens of one head, counted in an operand's rows.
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

/// A dense f32 matrix with rows of `size` numbers, padded with zeros.
struct Block {
  float *data = nullptr;
  int64_t size = 0;

  int64_t width() const { return roundUp(size, kColumnMultiple); }
  float *row(int64_t index) const { return data + index * width(); }
};

/// What one thread needs to work on one kv head of one row of the batch.
///
/// Operands are copied to blocks, which costs little beside the products and
/// takes care of bf16 and of strides. A name that ends in T is a transposed
/// block, `[width, kLanes]`.
class Head {
public:
  /// With null `memory`, this only measures.
  Head(const Attention &op, int64_t index, float *memory, bool forGradient)
      : op(op), batch(index / op.kvHeads), kvHead(index % op.kvHeads) {
    auto take = [&](int64_t rows, int64_t size) {
      Block block{memory ? memory + floats : nullptr, size};
      floats += rows * block.width();
      return block;
    };
    int64_t keySize = op.headSize, valueSize = op.valueSize();
    int64_t gradientKeys = forGradient ? op.keys : 0;
    q = take(kLanes, keySize);
    qT = take(kLanes, keySize).data;
    dOut = take(kLanes, valueSize);
    dOutT = take(kLanes, valueSize).data;
    out = take(kLanes, valueSize);
    dq = take(kLanes, keySize);
    resultT = take(kLanes, std::max(keySize, valueSize)).data;
    scores = take(kTileKeys, kLanes).data;
    dScores = take(kTileKeys, kLanes).data;
    k = take(op.keys, keySize);
    v = take(op.keys, valueSize);
    dk = take(gradientKeys, keySize);
    dv = take(gradientKeys, valueSize);
  }

  int64_t memoryFloats() const { return floats; }

  void loadKeys(const AttentionOperands &at) {
    load(k, at.k, keyRows());
    load(v, at.v, keyRows());
  }

  void forward(const AttentionOperands &at, const Segment &queries,
               int64_t member) {
    QueryBlock block = loadQueries(at, queries, member);
    std::fill_n(resultT, out.width() * kLanes, 0);
    // Finite, so that a lane that sees no key never computes ∞ - ∞.
    std::array<float, kLanes> maximum, sum = {};
    maximum.fill(std::numeric_limits<float>::lowest());

    forEachTile(at, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k, key, qT, tile);
      kernels.softmax(tile, maximum.data(), sum.data(), resultT, out.size);
      drop(scores, key, tile);
      addToResult(v, key, scores, tile);
    });

    float *logSumExp = static_cast<float *>(at.logSumExp) + block.statistics;
    for (int64_t i = 0; i < block.rows.count; ++i)
      logSumExp[i] = maximum[i] + std::log(sum[i]);
    transpose(out.data, resultT, out.width(), kLanes);
    store(at.out, out, block.rows,
          [&](int64_t i) { return sum[i] == 0 ? 0 : 1 / sum[i]; });
  }

  void clearKeyGradients() {
    for (const Block &sums : {dk, dv})
      std::fill(sums.data, sums.row(op.keys), 0);
  }

  /// Writes the block's `dq`, and adds to the head's `dk` and `dv`.
  void backward(const AttentionGradOperands &at, const Segment &queries,
                int64_t member) {
    QueryBlock block = loadQueries(at.forward, queries, member);
    loadTransposed(dOut, dOutT, at.dOut, block.rows, 1);
    load(out, at.forward.out, block.rows);
    std::fill_n(resultT, dq.width() * kLanes, 0);

    // With ∞, a lane that is no query or sees no key has probabilities of 0.
    std::array<float, kLanes> logSumExp, delta = {};
    logSumExp.fill(kInfinity);
    const float *saved =
        static_cast<const float *>(at.forward.logSumExp) + block.statistics;
    for (int64_t i = 0; i < block.rows.count; ++i) {
      if (saved[i] != -kInfinity)
        logSumExp[i] = saved[i];
      delta[i] = dot(dOut.row(i), out.row(i), out.width());
    }

    forEachTile(at.forward, block, [&](int64_t key, ScoreTile tile) {
      multiplyByBlock(scores, k, key, qT, tile);
      multiplyByBlock(dScores, v, key, dOutT, tile);
      drop(dScores, key, tile);
      kernels.softmaxGradient(tile, dScores, logSumExp.data(), delta.data());
      drop(scores, key, tile);
      addToResult(k, key, dScores, tile);
      kernels.multiply({scores, kLanes, 1, dOut.data, dv.row(key), tile.keys,
                        dv.width(), block.rows.count, true});
      kernels.multiply({dScores, kLanes, 1, q.data, dk.row(key), tile.keys,
                        dk.width(), block.rows.count, true});
    });

    transpose(dq.data, resultT, dq.width(), kLanes);
    store(at.dq, dq, block.rows, [&](int64_t) { return op.scale; });
  }

  void addKeyGradients(const Head &other) {
    for (auto [sums, terms] : {std::pair{dk, other.dk}, {dv, other.dv}})
      std::transform(sums.data, sums.row(op.keys), terms.data, sums.data,
                     std::plus());
  }

  void storeKeyGradients(const AttentionGradOperands &at) const {
    store(at.dk, dk, keyRows(), [](int64_t) { return 1.0F; });
    store(at.dv, dv, keyRows(), [](int64_t) { return 1.0F; });
  }

private:
  Rows keyRows() const {
    return {batch * op.keys * op.kvHeads + kvHead, op.kvHeads, op.keys};
  }

  /// Fills `q`, `qT` and `seeds`. `member` says which of the heads that share
  /// this kv head.
  QueryBlock loadQueries(const AttentionOperands &at, const Segment &queries,
                         int64_t member) {
    int64_t first = queries.localStart, head = kvHead * op.group + member;
    int64_t heads = op.kvHeads * op.group;
    Rows rows{(batch * op.queries + first) * heads + head, heads,
              queries.count};
    loadTransposed(q, qT, at.q, rows, op.scale);
    for (int64_t i = 0; op.seeds && i < rows.count; ++i)
      seeds[i] =
          static_cast<const uint32_t *>(at.seeds)[rows.first + i * rows.stride];
    return {queries.start, rows, (batch * heads + head) * op.queries + first};
  }

  /// Visits runs of the keys that some query of the block sees. A hidden key
  /// ends a run, so it is never computed and needs no masking.
  void forEachTile(const AttentionOperands &at, const QueryBlock &block,
                   auto &&visit) const {
    auto visible = [&](int64_t key) {
      return !at.keyMask ||
             static_cast<const int32_t *>(at.keyMask)[batch * op.keys + key];
    };
    int64_t window = op.window > 0 ? op.window : kNoWindow;
    int64_t end = op.causal
                      ? std::min(op.keys, block.position + block.rows.count)
                      : op.keys;
    for (int64_t key = std::max<int64_t>(block.position - window + 1, 0);
         key < end;) {
      int64_t count = 0;
      while (count < kTileKeys && key + count < end && visible(key + count))
        ++count;
      if (count > 0)
        visit(key, ScoreTile{scores, count,
                             op.causal ? key - block.position : -kTileKeys,
                             window, op.softcap});
      key += std::max<int64_t>(count, 1);
    }
  }

  /// `target[keys, kLanes] = keyed[keys, size] · blockT`, from `key` on.
  void multiplyByBlock(float *target, Block keyed, int64_t key,
                       const float *blockT, ScoreTile tile) const {
    kernels.multiply({keyed.row(key), keyed.width(), 1, blockT, target,
                      tile.keys, kLanes, keyed.size, false});
  }

  /// `resultT += keyed[keys, size]ᵀ · weights[keys, kLanes]`, from `key` on.
  void addToResult(Block keyed, int64_t key, const float *weights,
                   ScoreTile tile) const {
    kernels.multiply({keyed.row(key), 1, keyed.width(), weights, resultT,
                      keyed.size, kLanes, tile.keys, true});
  }

  void drop(float *values, int64_t key, ScoreTile tile) const {
    if (op.seeds)
      kernels.drop(values, key, tile.keys, seeds.data(),
                   AttentionDropout(op.dropout));
  }

  static float dot(const float *a, const float *b, int64_t count) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t d = 0; d < count; ++d)
      sum += a[d] * b[d];
    return sum;
  }

  void load(Block block, const void *operand, Rows rows,
            float scale = 1) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      int64_t first = (rows.first + i * rows.stride) * block.size;
      float *target = block.row(i);
      if (op.type == format::DType::F32)
        std::transform(static_cast<const float *>(operand) + first,
                       static_cast<const float *>(operand) + first + block.size,
                       target, [&](float x) { return x * scale; });
      else
        for (int64_t d = 0; d < block.size; ++d)
          target[d] =
              scale * format::fromBFloat16(
                          static_cast<const uint16_t *>(operand)[first + d]);
      std::fill(target + block.size, block.row(i + 1), 0);
    }
  }

  void loadTransposed(Block block, float *blockT, const void *operand,
                      Rows rows, float scale) const {
    load(block, operand, rows, scale);
    std::fill(block.row(rows.count), block.row(kLanes), 0);
    transpose(blockT, block.data, kLanes, block.width());
  }

  void store(void *operand, Block block, Rows rows, auto &&scaleOfRow) const {
    for (int64_t i = 0; i < rows.count; ++i) {
      int64_t first = (rows.first + i * rows.stride) * block.size;
      const float *source = block.row(i);
      float scale = scaleOfRow(i);
      if (op.type == format::DType::F32)
        std::transform(source, source + block.size,
                       static_cast<float *>(operand) + first,
                       [=](float x) { return x * scale; });
      else
        std::transform(source, source + block.size,
                       static_cast<uint16_t *>(operand) + first,
                       [=](float x) { return format::toBFloat16(x * scale); });
    }
  }

  const Attention &op;
  const TileKernels &kernels = tileKernels();
  int64_t batch, kvHead;
  int64_t floats = 0;
  /// `q` is scaled.
  Block q, dOut, out, dq, k, v, dk, dv;
  /// `resultT` is the output going forward, and `dq` going back.
  float *qT{}, *dOutT{}, *resultT{};
  float *scores{}, *dScores{};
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
