// Runs the CUDA attention kernels on host threads, so that a machine with no
// GPU checks their arithmetic and indexing. No size divides its tile.

#include <barrier>
#include <bit>
#include <cmath>
#include <gtest/gtest.h>
#include <numeric>
#include <random>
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
  Tensor(int rows, int heads, float fill)
      : rows(rows), heads(heads),
        values(Index{kBatch} * rows * heads * kHeadSize, fill) {}
  float *at(Index batch = 0, int row = 0, int head = 0) {
    return &values[((batch * rows + row) * heads + head) * kHeadSize];
  }
  int rows, heads;
  std::vector<float> values;
};

struct Results {
  explicit Results(float fill)
      : out(kQueries, kHeads, fill), dq(out), dk(kKeys, kKvHeads, fill),
        dv(dk) {}
  Tensor out, dq, dk, dv;
};

double dot(const float *a, const float *b) {
  return std::inner_product(a, a + kHeadSize, b, 0.0);
}

void addScaled(float *sum, double scale, const float *x) {
  for (int d = 0; d < kHeadSize; ++d)
    sum[d] += static_cast<float>(scale * x[d]);
}

TEST(TiledAttentionOnHost, MatchesTheDefinition) {
  std::mt19937 random(1);
  Tensor q(kQueries, kHeads, 0), dOut(q), k(kKeys, kKvHeads, 0), v(k);
  for (Tensor *tensor : {&q, &k, &v, &dOut})
    for (float &value : tensor->values)
      value = std::uniform_real_distribution<float>(-1, 1)(random);
  // The first row hides a whole tile, so its first queries see no key.
  std::vector<int> mask(Index{kBatch} * kKeys);
  for (size_t i = kTile + 2; i < mask.size(); ++i)
    mask[i] = random() % 4 != 0;

  Results got(NAN), want(0);
  std::vector<float> logSumExp(Index{kBatch} * kHeads * kQueries, NAN);
  std::vector<float> deltas = logSumExp;
  launch(kHeads, kQueries, [&] {
    attention(q.at(), k.at(), v.at(), mask.data(), got.out.at(),
              logSumExp.data());
  });
  launch(kHeads, kQueries, [&] {
    attentionQueryGrad(q.at(), k.at(), v.at(), mask.data(), got.out.at(),
                       logSumExp.data(), dOut.at(), deltas.data(), got.dq.at());
  });
  launch(kKvHeads, kKeys, [&] {
    attentionKeyGrad(q.at(), k.at(), v.at(), mask.data(), logSumExp.data(),
                     dOut.at(), deltas.data(), got.dk.at(), got.dv.at());
  });

  for (int row = 0; row < kBatch * kHeads * kQueries; ++row) {
    int b = row / kQueries / kHeads, h = row / kQueries % kHeads;
    int i = row % kQueries, kv = h / kGroup;
    std::vector<double> weights(kKeys);
    for (int j = 0; j <= i + (i < 19 ? 3 : 51) && j < kKeys; ++j)
      if (mask[b * kKeys + j])
        weights[j] = std::exp(kScale * dot(q.at(b, i, h), k.at(b, j, kv)));
    double total = std::reduce(weights.begin(), weights.end());
    if (total == 0)
      continue;
    ASSERT_NEAR(logSumExp[row], std::log(total), 1e-5);
    for (int j = 0; j < kKeys; ++j)
      addScaled(want.out.at(b, i, h), weights[j] /= total, v.at(b, j, kv));
    for (int j = 0; j < kKeys; ++j) {
      const float *grad = dOut.at(b, i, h);
      double dScore =
          kScale * weights[j] *
          (dot(grad, v.at(b, j, kv)) - dot(grad, want.out.at(b, i, h)));
      addScaled(want.dq.at(b, i, h), dScore, k.at(b, j, kv));
      addScaled(want.dk.at(b, j, kv), dScore, q.at(b, i, h));
      addScaled(want.dv.at(b, j, kv), weights[j], grad);
    }
  }
  for (auto member : {&Results::out, &Results::dq, &Results::dk, &Results::dv})
    for (size_t i = 0; i < (got.*member).values.size(); ++i)
      ASSERT_NEAR((got.*member).values[i], (want.*member).values[i], 1e-5) << i;
}

} // namespace
