// Runs the CUDA attention kernels on host threads, so that a machine with no
// GPU checks their arithmetic and indexing. No size divides its tile. This file
// is compiled twice: with every option of the op, and with none.

#include "runtime/AttentionDropout.h"

#include <algorithm>
#include <barrier>
#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <numeric>
#include <random>
#include <span>
#include <thread>

#define KERF_FORWARD 1
#define KERF_BACKWARD 1
#define KERF_BF16 0
#define KERF_QUERIES 37
#define KERF_KEYS 85
#define KERF_KV_HEADS 2
#define KERF_GROUP 2
#define KERF_HEAD_SIZE 19
#define KERF_SCALE 0.5F
#define KERF_CAUSAL 1
// Positions 3 to 21, and 70 to 87, which ends past the last key.
#define KERF_FRONT_POSITION 3
#define KERF_BACK 19
#define KERF_BACK_POSITION 70
#define KERF_SIDE 2
#define KERF_TILE 16
#define KERF_SLICE 10
#ifdef KERF_WITH_OPTIONS
#define KERF_VALUE_SIZE 13
#define KERF_WINDOW 21
#define KERF_SOFTCAP 1.5F
#define KERF_DROP_THRESHOLD (1 << 22)
#define KERF_KEPT_SCALE (4.0F / 3)
#else
#define KERF_VALUE_SIZE KERF_HEAD_SIZE
#define KERF_WINDOW 0
#define KERF_SOFTCAP 0.0F
#define KERF_DROP_THRESHOLD 0
#define KERF_KEPT_SCALE 1.0F
#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
#define __device__
#define __global__
#define __shared__ static
#define __launch_bounds__(threads)

namespace {

struct Coordinates {
  int x, y;
};
thread_local Coordinates threadIdx, blockIdx;
std::barrier block(KERF_SIDE *KERF_SIDE);

void __syncthreads() { block.arrive_and_wait(); }
float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
float __shfl_xor_sync(unsigned, float value, int distance) {
  static float lanes[KERF_SIDE * KERF_SIDE];
  int lane = threadIdx.y * KERF_SIDE + threadIdx.x;
  __syncthreads();
  lanes[lane] = value;
  __syncthreads();
  return lanes[lane ^ distance];
}

} // namespace
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

#include "runtime/cuda/TiledAttention.cu"

namespace {

constexpr int kBatch = 2;

template <typename Kernel>
void launch(int heads, int rows, Kernel kernel) {
  int blocks = kBatch * heads * ((rows + kTile - 1) / kTile);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int thread = 0; thread < kThreads; ++thread)
    threads.emplace_back([=] {
      threadIdx = {thread % kSide, thread / kSide};
      for (blockIdx.y = 0; blockIdx.y * kSlice < kHeadSize; ++blockIdx.y)
        for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x)
          kernel();
    });
}

struct Tensor {
  Tensor(int rows, int heads, int size, float fill = 0)
      : rows(rows), heads(heads), size(size),
        values(Index{kBatch} * rows * heads * size, fill) {}
  float *data() { return values.data(); }
  std::span<float> at(Index batch, int row, int head) {
    return std::span(values).subspan(
        ((batch * rows + row) * heads + head) * size, size);
  }
  int rows, heads, size;
  std::vector<float> values;
};

struct Results {
  explicit Results(float fill)
      : out(kQueries, kHeads, kValueSize, fill),
        dq(kQueries, kHeads, kHeadSize, fill),
        dk(kKeys, kKvHeads, kHeadSize, fill),
        dv(kKeys, kKvHeads, kValueSize, fill) {}
  Tensor out, dq, dk, dv;
};

double dot(std::span<float> a, std::span<float> b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

void addScaled(std::span<float> sum, double scale, std::span<float> x) {
  for (size_t d = 0; d < sum.size(); ++d)
    sum[d] += static_cast<float>(scale * x[d]);
}

TEST(TiledAttentionOnHost, MatchesTheDefinition) {
  std::mt19937 random(1);
  Tensor q(kQueries, kHeads, kHeadSize), dOut(kQueries, kHeads, kValueSize);
  Tensor k(kKeys, kKvHeads, kHeadSize), v(kKeys, kKvHeads, kValueSize);
  for (Tensor *tensor : {&q, &k, &v, &dOut})
    for (float &value : tensor->values)
      value = std::uniform_real_distribution<float>(-1, 1)(random);
  std::vector<unsigned> seeds(Index{kBatch} * kQueries * kHeads);
  std::ranges::generate(seeds, std::ref(random));
  kerf::runtime::AttentionDropout dropout(kDropThreshold * 0x1p-24F);
  // The first row hides a whole tile, so its first queries see no key.
  std::vector<int> mask(Index{kBatch} * kKeys);
  for (size_t i = kTile + 2; i < mask.size(); ++i)
    mask[i] = random() % 4 != 0;

  Results got(NAN), want(0);
  std::vector<float> logSumExp(Index{kBatch} * kHeads * kQueries, NAN);
  std::vector<float> deltas = logSumExp;
  launch(kHeads, kQueries, [&] {
    attention(q.data(), k.data(), v.data(), mask.data(), seeds.data(),
              got.out.data(), logSumExp.data());
  });
  launch(kHeads, kQueries, [&] {
    attentionQueryGrad(q.data(), k.data(), v.data(), mask.data(), seeds.data(),
                       got.out.data(), logSumExp.data(), dOut.data(),
                       deltas.data(), got.dq.data());
  });
  launch(kKvHeads, kKeys, [&] {
    attentionKeyGrad(q.data(), k.data(), v.data(), mask.data(), seeds.data(),
                     logSumExp.data(), dOut.data(), deltas.data(),
                     got.dk.data(), got.dv.data());
  });

  for (int row = 0; row < kBatch * kHeads * kQueries; ++row) {
    int b = row / kQueries / kHeads, h = row / kQueries % kHeads;
    int i = row % kQueries, kv = h / kGroup;
    int position = i + (i < 19 ? 3 : 51);
    std::vector<double> weights(kKeys), slopes(kKeys, kScale), kept(kKeys);
    for (int j = kWindow > 0 ? std::max(position - kWindow + 1, 0) : 0;
         j <= position && j < kKeys; ++j) {
      double score = kScale * dot(q.at(b, i, h), k.at(b, j, kv));
      if (kSoftcap > 0) {
        slopes[j] /= std::pow(std::cosh(score / kSoftcap), 2);
        score = kSoftcap * std::tanh(score / kSoftcap);
      }
      weights[j] = mask[b * kKeys + j] ? std::exp(score) : 0;
      if (dropout.keeps(seeds[(b * kQueries + i) * kHeads + h], j))
        kept[j] = dropout.scale;
    }
    double total = std::reduce(weights.begin(), weights.end());
    if (total == 0)
      continue;
    ASSERT_NEAR(logSumExp[row], std::log(total), 1e-5);
    for (int j = 0; j < kKeys; ++j) {
      weights[j] /= total;
      addScaled(want.out.at(b, i, h), weights[j] * kept[j], v.at(b, j, kv));
    }
    for (int j = 0; j < kKeys; ++j) {
      std::span<float> grad = dOut.at(b, i, h);
      double dScore = slopes[j] * weights[j] *
                      (kept[j] * dot(grad, v.at(b, j, kv)) -
                       dot(grad, want.out.at(b, i, h)));
      addScaled(want.dq.at(b, i, h), dScore, k.at(b, j, kv));
      addScaled(want.dk.at(b, j, kv), dScore, q.at(b, i, h));
      addScaled(want.dv.at(b, j, kv), weights[j] * kept[j], grad);
    }
  }
  for (auto member : {&Results::out, &Results::dq, &Results::dk, &Results::dv})
    for (size_t i = 0; i < (got.*member).values.size(); ++i)
      ASSERT_NEAR((got.*member).values[i], (want.*member).values[i], 1e-5) << i;
}

} // namespace
