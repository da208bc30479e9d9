// Every backend's GEMM and attention against plain loops in double precision.

#include "runtime/Backend.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

using namespace kerf;
using namespace kerf::format;
using namespace kerf::runtime;

namespace {

using Values = std::vector<double>;

/// A device buffer, and the values that it was given.
struct Tensor {
  DType type;
  Values values;
  std::byte *device;
};

struct AttentionReference {
  Values out, logSumExp, dq, dk, dv;
};

/// One of the ranks that share a sequence of queries.
struct Chunk {
  int64_t index = 0, count = 1;

  int64_t positionOf(int64_t query, int64_t queries) const {
    int64_t front = (queries + 1) / 2;
    return query < front ? index * front + query
                         : count * queries - index * (queries - front) -
                               (queries - query);
  }
};

AttentionReference attend(const Attention &op, Chunk chunk, const Values &q,
                          const Values &k, const Values &v, const Values &dOut,
                          const std::vector<int32_t> &mask) {
  int64_t heads = op.kvHeads * op.group, size = op.headSize;
  AttentionReference want{Values(q.size()), Values(q.size() / size),
                          Values(q.size()), Values(k.size()), Values(k.size())};
  auto dot = [&](const double *a, const double *b) {
    return std::inner_product(a, a + size, b, 0.0);
  };
  for (int64_t row = 0; row < op.batch * op.queries * heads; ++row) {
    int64_t head = row % heads, i = row / heads % op.queries;
    int64_t b = row / heads / op.queries, at = row * size;
    std::vector<int64_t> seen;
    for (int64_t j = 0; j < op.keys; ++j)
      if ((!op.causal || j <= chunk.positionOf(i, op.queries)) &&
          (mask.empty() || mask[b * op.keys + j]))
        seen.push_back(((b * op.keys + j) * op.kvHeads + head / op.group) *
                       size);
    auto weight = [&](int64_t key) {
      return std::exp(op.scale * dot(&q[at], &k[key]));
    };
    double sum = 0;
    for (int64_t key : seen)
      sum += weight(key);
    want.logSumExp[(b * heads + head) * op.queries + i] = std::log(sum);
    for (int64_t key : seen) {
      double p = weight(key) / sum;
      for (int64_t d = 0; d < size; ++d) {
        want.out[at + d] += p * v[key + d];
        want.dv[key + d] += p * dOut[at + d];
      }
    }
    double delta = dot(&dOut[at], &want.out[at]);
    for (int64_t key : seen) {
      double dScore = weight(key) / sum * (dot(&dOut[at], &v[key]) - delta);
      for (int64_t d = 0; d < size; ++d) {
        want.dq[at + d] += op.scale * dScore * k[key + d];
        want.dk[key + d] += op.scale * dScore * q[at + d];
      }
    }
  }
  return want;
}

class OpTest : public testing::TestWithParam<Target> {
protected:
  void SetUp() override {
    try {
      // More threads than some cases have heads, and fewer than others.
      backend = createBackend(GetParam(), {World{}, 3});
    } catch (const Failure &failure) {
      GTEST_SKIP() << failure.what();
    }
  }

  template <typename T>
  std::byte *upload(const std::vector<T> &host) {
    int64_t bytes = std::ssize(host) * int64_t{sizeof(T)};
    std::byte *device = backend->allocate(bytes);
    backend->upload(device, host.data(), bytes);
    return device;
  }

  /// Results start random too, which shows what an op fails to overwrite.
  Tensor draw(DType type, int64_t count, float deviation = 1) {
    std::normal_distribution<float> normal(0, deviation);
    std::vector<float> floats(count);
    std::vector<uint16_t> halves(count);
    for (int64_t i = 0; i < count; ++i) {
      floats[i] = normal(random);
      halves[i] = toBFloat16(floats[i]);
      if (type == DType::BF16)
        floats[i] = fromBFloat16(halves[i]);
    }
    return {type, Values(floats.begin(), floats.end()),
            type == DType::BF16 ? upload(halves) : upload(floats)};
  }

  Values read(const Tensor &tensor) {
    int64_t count = std::ssize(tensor.values);
    std::vector<float> floats(count);
    if (tensor.type == DType::F32) {
      backend->download(floats.data(), tensor.device, count * 4);
    } else {
      std::vector<uint16_t> halves(count);
      backend->download(halves.data(), tensor.device, count * 2);
      std::ranges::transform(halves, floats.begin(), fromBFloat16);
    }
    return {floats.begin(), floats.end()};
  }

  /// The tolerance is relative to the largest value, or to 1.
  void expectNear(const char *name, const Tensor &tensor, const Values &want,
                  double tolerance) {
    double largest = 1;
    for (double value : want)
      if (std::isfinite(value))
        largest = std::max(largest, std::abs(value));
    Values got = read(tensor);
    for (size_t i = 0; i < want.size(); ++i)
      if (got[i] != want[i]) {
        ASSERT_NEAR(got[i], want[i], tolerance * largest) << name << " " << i;
      }
  }

  void checkGemm(const Gemm &op) {
    SCOPED_TRACE(testing::Message()
                 << toString({op.batch, op.m, op.n, op.k}) << " "
                 << dtypeOf(op.inputType) << " to " << dtypeOf(op.outputType)
                 << ", transposes " << op.transposeA << op.transposeB
                 << ", accumulate " << op.accumulate);
    Tensor a = draw(op.inputType, op.batch * op.m * op.k);
    Tensor b = draw(op.inputType, op.batch * op.k * op.n);
    Tensor c = draw(op.outputType, op.batch * op.m * op.n);
    backend->prepare(op)({a.device, b.device, c.device});
    Values got = read(c);
    for (int64_t at = 0; at < std::ssize(got); ++at) {
      int64_t j = at % op.n, i = at / op.n % op.m, batch = at / op.n / op.m;
      const double *x = &a.values[batch * op.m * op.k];
      const double *y = &b.values[batch * op.k * op.n];
      double product = 0;
      for (int64_t l = 0; l < op.k; ++l)
        product += x[op.transposeA ? l * op.m + i : i * op.k + l] *
                   y[op.transposeB ? j * op.k + l : l * op.n + j];
      double want = product + (op.accumulate ? c.values[at] : 0);
      // Sums are in f32. A bf16 result is then rounded once, to 8 bits.
      double tolerance = 1e-5 * std::sqrt(op.k);
      if (op.outputType == DType::BF16)
        tolerance += 0x1p-8 * std::abs(want);
      ASSERT_NEAR(got[at], want, tolerance) << "element " << at;
    }
  }

  void checkGemms(DType inputType, DType outputType) {
    for (Shape shape : {Shape{1, 1, 1, 1}, Shape{1, 5, 1, 7}, Shape{1, 1, 9, 3},
                        Shape{1, 6, 4, 1}, Shape{3, 7, 13, 5},
                        Shape{1, 64, 96, 128}, Shape{2, 33, 70, 257}})
      for (int flags = 0; flags < (outputType == DType::F32 ? 8 : 4); ++flags)
        checkGemm({{},
                   {},
                   {},
                   inputType,
                   outputType,
                   shape[0],
                   shape[1],
                   shape[2],
                   shape[3],
                   (flags & 1) != 0,
                   (flags & 2) != 0,
                   (flags & 4) != 0});
  }

  /// `shape` is batch, queries, keys, kv heads, group and head size.
  void checkAttention(DType type, const Shape &shape, bool causal,
                      const std::vector<int32_t> &mask = {},
                      float deviation = 1, Chunk chunk = {}) {
    SCOPED_TRACE(testing::Message() << dtypeOf(type) << " " << toString(shape)
                                    << (causal ? " causal" : "") << ", chunk "
                                    << chunk.index << " of " << chunk.count);
    Attention op;
    op.type = type;
    op.batch = shape[0], op.queries = shape[1], op.keys = shape[2];
    op.kvHeads = shape[3], op.group = shape[4], op.headSize = shape[5];
    op.scale = 1 / std::sqrt(static_cast<float>(op.headSize));
    op.causal = causal;
    if (!mask.empty())
      op.keyMask = Ref{};
    if (chunk.count > 1)
      op.queryAxis = {"cp", 1, chunk.count, true};
    Segments positions = queryPositions(op, chunk.index);

    int64_t rows = op.batch * op.queries * op.kvHeads * op.group;
    int64_t queryCount = rows * op.headSize;
    int64_t keyCount = op.batch * op.keys * op.kvHeads * op.headSize;
    Tensor q = draw(type, queryCount, deviation), k = draw(type, keyCount);
    Tensor v = draw(type, keyCount), out = draw(type, queryCount);
    Tensor logSumExp = draw(DType::F32, rows), dOut = draw(type, queryCount);
    Tensor dq = draw(type, queryCount), dk = draw(type, keyCount);
    Tensor dv = draw(type, keyCount);
    AttentionOperands operands{
        q.device,   k.device,         v.device,
        out.device, logSumExp.device, mask.empty() ? nullptr : upload(mask)};

    Prepared<AttentionOperands> forward = backend->prepare(op, positions);
    Prepared<AttentionGradOperands> backward =
        backend->prepare(AttentionGrad{op, {}, {}, {}, {}}, positions);
    forward(operands);
    backward({operands, dOut.device, dq.device, dk.device, dv.device});

    AttentionReference want =
        attend(op, chunk, q.values, k.values, v.values, dOut.values, mask);
    // In bf16, the output and the probabilities are rounded along the way.
    double tolerance = type == DType::BF16 ? 0x1p-6 : 2e-5;
    expectNear("out", out, want.out, tolerance);
    expectNear("logSumExp", logSumExp, want.logSumExp, 2e-5);
    expectNear("dq", dq, want.dq, tolerance);
    expectNear("dk", dk, want.dk, tolerance);
    expectNear("dv", dv, want.dv, tolerance);

    if (GetParam() == Target::Cpu) {
      std::array first = {read(out), read(dq), read(dk), read(dv)};
      forward(operands);
      backward({operands, dOut.device, dq.device, dk.device, dv.device});
      EXPECT_TRUE(first ==
                  (std::array{read(out), read(dq), read(dk), read(dv)}))
          << "a second run differs";
    }
  }

  void checkAttentions(DType type) {
    for (const Shape &shape :
         {Shape{1, 1, 1, 1, 1, 1}, Shape{2, 5, 5, 3, 1, 6},
          Shape{1, 70, 70, 1, 3, 20}, Shape{2, 128, 128, 2, 2, 64},
          Shape{1, 33, 150, 2, 1, 48}, Shape{1, 130, 17, 1, 2, 8},
          Shape{1, 65, 65, 1, 1, 128}})
      for (bool causal : {false, true})
        checkAttention(type, shape, causal);
  }

  static const char *dtypeOf(DType type) {
    return type == DType::BF16 ? "bf16" : "f32";
  }

  std::unique_ptr<Backend> backend;
  std::mt19937 random{1};
};

TEST_P(OpTest, GemmF32) { checkGemms(DType::F32, DType::F32); }
TEST_P(OpTest, GemmBF16) { checkGemms(DType::BF16, DType::BF16); }
TEST_P(OpTest, GemmBF16ToF32) { checkGemms(DType::BF16, DType::F32); }

TEST_P(OpTest, AttentionF32) { checkAttentions(DType::F32); }
TEST_P(OpTest, AttentionBF16) { checkAttentions(DType::BF16); }

TEST_P(OpTest, AttentionWithHiddenKeys) {
  // Padding on the right, on the left, here and there, and everywhere.
  constexpr int64_t kKeys = 140;
  std::vector<int32_t> mask(4 * kKeys);
  for (int64_t j = 0; j < kKeys; ++j) {
    mask[j] = j < 50;
    mask[kKeys + j] = j >= 70;
    mask[2 * kKeys + j] = random() % 3 != 0;
  }
  for (DType type : {DType::F32, DType::BF16})
    for (bool causal : {false, true})
      checkAttention(type, {4, kKeys, kKeys, 1, 2, 16}, causal, mask);
}

TEST_P(OpTest, AttentionOfAFoldedChunkOfTheQueries) {
  // Three chunks of each size. All but the last shape have padding.
  for (DType type : {DType::F32, DType::BF16})
    for (const Shape &shape :
         {Shape{1, 1, 2, 1, 1, 8}, Shape{2, 5, 13, 2, 1, 6},
          Shape{1, 135, 403, 1, 2, 8}, Shape{2, 22, 66, 2, 2, 64}})
      for (int64_t index = 0; index < 3; ++index)
        checkAttention(type, shape, true, {}, 1, {index, 3});

  std::vector<int32_t> mask(60);
  for (int32_t &visible : mask)
    visible = random() % 3 != 0;
  for (bool causal : {false, true})
    checkAttention(DType::F32, {2, 15, 30, 1, 2, 8}, causal, mask, 1, {0, 2});
}

TEST_P(OpTest, AttentionWithScoresThatOverflowExp) {
  checkAttention(DType::F32, {1, 100, 100, 1, 1, 16}, true, {}, 30);
}

TEST_P(OpTest, MemoryStartsAsZerosAndIsZeroedAndCopied) {
  constexpr int64_t kCount = 100'003;
  Tensor source = draw(DType::F32, kCount);
  Tensor target{DType::F32, Values(kCount), backend->allocate(kCount * 4)};
  EXPECT_EQ(reinterpret_cast<uintptr_t>(target.device) % kBufferAlignment, 0U);
  EXPECT_EQ(read(target), Values(kCount));

  backend->copy(target.device, source.device, kCount * 4);
  backend->zero(target.device + 4, (kCount - 2) * 4);
  Values want(kCount);
  want.front() = source.values.front();
  want.back() = source.values.back();
  EXPECT_EQ(read(target), want);
}

INSTANTIATE_TEST_SUITE_P(Backends, OpTest,
                         testing::Values(Target::Cpu, Target::Cuda),
                         [](const auto &info) {
                           return info.param == Target::Cpu ? "cpu" : "cuda";
                         });

} // namespace
