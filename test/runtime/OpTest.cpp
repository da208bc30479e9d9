// Every backend's GEMM and attention against plain loops in double precision.

#include "runtime/AttentionDropout.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Placement.h"
#include "test/runtime/BackendTest.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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
                          const std::vector<int32_t> &mask,
                          const std::vector<int32_t> &seeds) {
  int64_t heads = op.kvHeads * op.group;
  int64_t size = op.headSize, valueSize = op.valueSize();
  AttentionReference want{Values(dOut.size()), Values(q.size() / size),
                          Values(q.size()), Values(k.size()), Values(v.size())};
  auto dot = [](const Values &a, int64_t i, const Values &b, int64_t j,
                int64_t n) {
    return std::inner_product(&a[i * n], &a[i * n] + n, &b[j * n], 0.0);
  };
  auto add = [](Values &a, int64_t i, double scale, const Values &b, int64_t j,
                int64_t n) {
    for (int64_t d = 0; d < n; ++d)
      a[i * n + d] += scale * b[j * n + d];
  };
  struct Seen {
    int64_t key;
    double weight, slope, kept;
  };
  AttentionDropout dropout(op.dropout);
  for (int64_t row = 0; row < op.batch * op.queries * heads; ++row) {
    int64_t head = row % heads, i = row / heads % op.queries;
    int64_t b = row / heads / op.queries;
    std::vector<Seen> seen;
    double sum = 0;
    for (int64_t j = 0; j < op.keys; ++j) {
      int64_t distance = chunk.positionOf(i, op.queries) - j;
      if ((op.causal && distance < 0) || (op.window && distance >= op.window) ||
          (!mask.empty() && !mask[b * op.keys + j]))
        continue;
      int64_t key = (b * op.keys + j) * op.kvHeads + head / op.group;
      double score = op.scale * dot(q, row, k, key, size), slope = op.scale;
      if (op.softcap > 0) {
        slope /= std::pow(std::cosh(score / op.softcap), 2);
        score = op.softcap * std::tanh(score / op.softcap);
      }
      bool isKept = seeds.empty() || dropout.keeps(seeds[row], j);
      seen.push_back({key, std::exp(score), slope, isKept ? dropout.scale : 0});
      sum += seen.back().weight;
    }
    want.logSumExp[(b * heads + head) * op.queries + i] = std::log(sum);
    for (auto [key, weight, slope, kept] : seen) {
      add(want.out, row, kept * weight / sum, v, key, valueSize);
      add(want.dv, key, kept * weight / sum, dOut, row, valueSize);
    }
    double delta = dot(dOut, row, want.out, row, valueSize);
    for (auto [key, weight, slope, kept] : seen) {
      double dScore = slope * weight / sum *
                      (kept * dot(dOut, row, v, key, valueSize) - delta);
      add(want.dq, row, dScore, k, key, size);
      add(want.dk, key, dScore, q, row, size);
    }
  }
  return want;
}

class OpTest : public BackendTest {
protected:
  // More threads than some cases have heads, and fewer than others.
  void SetUp() override { start(3); }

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
                 << ", accumulate " << op.accumulate << ", bias "
                 << op.bias.has_value() << ", addend "
                 << op.addend.has_value());
    Tensor a = draw(op.inputType, op.batch * op.m * op.k);
    Tensor b = draw(op.inputType, op.batch * op.k * op.n);
    Tensor c = draw(op.outputType, op.batch * op.m * op.n);
    Tensor bias = draw(op.outputType, op.n);
    Tensor addend = draw(op.outputType, op.addend ? op.m * op.n : 1);
    backend->prepare(op)({.a = a.device,
                          .b = b.device,
                          .c = c.device,
                          .bias = op.bias ? bias.device : nullptr,
                          .addend = op.addend ? addend.device : nullptr});
    Values got = read(c);
    for (int64_t at = 0; at < std::ssize(got); ++at) {
      int64_t j = at % op.n, i = at / op.n % op.m, batch = at / op.n / op.m;
      const double *x = &a.values[batch * op.m * op.k];
      const double *y = &b.values[batch * op.k * op.n];
      double product = 0;
      for (int64_t l = 0; l < op.k; ++l)
        product += x[op.transposeA ? l * op.m + i : i * op.k + l] *
                   y[op.transposeB ? j * op.k + l : l * op.n + j];
      double want = product + (op.accumulate ? c.values[at] : 0) +
                    (op.bias ? bias.values[j] : 0) +
                    (op.addend ? addend.values[at] : 0);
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

  /// `shape` is batch, queries, keys, kv heads, group and head size. `op`
  /// gives the options.
  void checkAttention(DType type, const Shape &shape, bool causal,
                      const std::vector<int32_t> &mask = {},
                      float deviation = 1, Chunk chunk = {},
                      Attention op = {}) {
    SCOPED_TRACE(testing::Message() << dtypeOf(type) << " " << toString(shape)
                                    << (causal ? " causal" : "") << ", chunk "
                                    << chunk.index << " of " << chunk.count);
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
    int64_t keyRows = op.batch * op.keys * op.kvHeads;
    int64_t queryCount = rows * op.headSize, keyCount = keyRows * op.headSize;
    int64_t outCount = rows * op.valueSize(),
            valueCount = keyRows * op.valueSize();
    Tensor q = draw(type, queryCount, deviation), k = draw(type, keyCount);
    Tensor v = draw(type, valueCount), out = draw(type, outCount);
    Tensor logSumExp = draw(DType::F32, rows), dOut = draw(type, outCount);
    Tensor dq = draw(type, queryCount), dk = draw(type, keyCount);
    Tensor dv = draw(type, valueCount);
    std::vector<int32_t> seeds(op.seeds ? rows : 0);
    std::ranges::generate(seeds,
                          [&] { return static_cast<int32_t>(random()); });
    AttentionOperands operands{q.device,
                               k.device,
                               v.device,
                               out.device,
                               logSumExp.device,
                               mask.empty() ? nullptr : upload(mask),
                               seeds.empty() ? nullptr : upload(seeds)};

    Prepared<AttentionOperands> forward = backend->prepare(op, positions);
    Prepared<AttentionGradOperands> backward =
        backend->prepare(AttentionGrad{op, {}, {}, {}, {}}, positions);
    forward(operands);
    backward({operands, dOut.device, dq.device, dk.device, dv.device});

    AttentionReference want = attend(op, chunk, q.values, k.values, v.values,
                                     dOut.values, mask, seeds);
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
};

TEST_P(OpTest, GemmF32) { checkGemms(DType::F32, DType::F32); }
TEST_P(OpTest, GemmBF16) { checkGemms(DType::BF16, DType::BF16); }
TEST_P(OpTest, GemmBF16ToF32) { checkGemms(DType::BF16, DType::F32); }

TEST_P(OpTest, GemmWithABiasOrAnAddend) {
  for (DType type : {DType::F32, DType::BF16})
    for (Shape shape : {Shape{1, 9, 3}, Shape{5, 1, 7}, Shape{33, 70, 600}})
      for (int flags = 2; flags < 8; ++flags) {
        Gemm op{.inputType = type,
                .outputType = type,
                .m = shape[0],
                .n = shape[1],
                .k = shape[2],
                .transposeB = (flags & 1) != 0};
        if ((flags & 2) != 0)
          op.bias = Ref{};
        if ((flags & 4) != 0)
          op.addend = Ref{};
        checkGemm(op);
      }
}

// The columns of one matrix: 8 that are left alone, and then q, k and v.
TEST_P(OpTest, AttentionOnColumnsEqualsThatOnDenseOperands) {
  for (DType type : {DType::F32, DType::BF16}) {
    Attention op{.type = type,
                 .batch = 2,
                 .queries = 70,
                 .keys = 70,
                 .kvHeads = 2,
                 .group = 3,
                 .headSize = 8,
                 .scale = 0.3F,
                 .causal = true};
    Strides widths = op.complete({});
    std::array<int64_t, 4> starts = {8, 8 + widths.q, 8 + widths.q + widths.k,
                                     8 + widths.q + widths.k + widths.v};
    int64_t rows = op.batch * op.queries, stride = starts[3];
    op.strides = {stride, stride, stride};
    Tensor all = draw(type, rows * stride),
           gradients = draw(type, rows * stride);
    Tensor out = draw(type, rows * widths.q),
           dOut = draw(type, rows * widths.q);
    Tensor logSumExp = draw(DType::F32, rows * op.kvHeads * op.group);
    auto at = [&](const Tensor &tensor, size_t part) {
      return tensor.device + starts[part] * elementBytes(type);
    };
    auto forEachElement = [&](size_t part, auto visit) {
      for (int64_t row = 0; row < rows; ++row)
        for (int64_t j = starts[part]; j < starts[part + 1]; ++j)
          visit(row * stride + j);
    };

    AttentionOperands operands{at(all, 0), at(all, 1), at(all, 2), out.device,
                               logSumExp.device};
    Segments positions = queryPositions(op, 0);
    auto forward = backend->prepare(op, positions);
    auto backward = backend->prepare(
        AttentionGrad{op, {}, {}, {}, {}, op.strides}, positions);
    forward(operands);
    backward({operands, dOut.device, at(gradients, 0), at(gradients, 1),
              at(gradients, 2)});

    std::array<Values, 3> dense;
    for (size_t part = 0; part < 3; ++part)
      forEachElement(part,
                     [&](int64_t i) { dense[part].push_back(all.values[i]); });
    AttentionReference want =
        attend(op, {}, dense[0], dense[1], dense[2], dOut.values, {}, {});
    Values joined = gradients.values;
    dense = {want.dq, want.dk, want.dv};
    for (size_t part = 0; part < 3; ++part)
      forEachElement(part, [&, next = size_t{0}](int64_t i) mutable {
        joined[i] = dense[part][next++];
      });
    double tolerance = type == DType::BF16 ? 0x1p-6 : 2e-5;
    expectNear("out", out, want.out, tolerance);
    expectNear("gradients", gradients, joined, tolerance);
  }
}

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

TEST_P(OpTest, AttentionWithAWindow) {
  for (int64_t window : {1, 5, 64, 100, 1000}) {
    SCOPED_TRACE(window);
    for (DType type : {DType::F32, DType::BF16})
      checkAttention(type, {1, 200, 200, 1, 2, 8}, true, {}, 1, {},
                     {.window = window});
    // The last chunk has padding, and with a short window it sees no key.
    for (int64_t index = 0; index < 3; ++index)
      checkAttention(DType::F32, {1, 75, 223, 1, 1, 8}, true, {}, 1, {index, 3},
                     {.window = window});
  }
}

TEST_P(OpTest, AttentionWithASoftcap) {
  for (float softcap : {0.5F, 50.0F})
    for (bool causal : {false, true})
      checkAttention(DType::F32, {2, 70, 70, 1, 2, 8}, causal, {}, 3, {},
                     {.softcap = softcap});
}

TEST_P(OpTest, AttentionWithValuesOfAnotherSize) {
  for (DType type : {DType::F32, DType::BF16})
    for (int64_t size : {8, 40})
      checkAttention(type, {2, 70, 70, 2, 2, 24}, true, {}, 1, {},
                     {.otherValueSize = size});
}

// The CUDA kernels cut a head of more than 128 into slices.
TEST_P(OpTest, AttentionWithWideHeads) {
  checkAttention(DType::F32, {1, 20, 70, 1, 2, 150}, false, {}, 1, {},
                 {.otherValueSize = 131});
}

// On a GPU this is several calls of cuDNN, whose key gradients are summed.
TEST_P(OpTest, AttentionOfAChunkInBF16WithOptions) {
  for (int64_t window : {0, 7})
    for (int64_t index = 0; index < 2; ++index)
      checkAttention(DType::BF16, {2, 19, 38, 2, 2, 16}, true, {}, 1,
                     {index, 2}, {.otherValueSize = 8, .window = window});
}

TEST_P(OpTest, AttentionWithDropout) {
  for (float rate : {0.3F, 1.0F})
    checkAttention(DType::F32, {2, 70, 90, 2, 2, 8}, false, {}, 1, {},
                   {.seeds = Ref{}, .dropout = rate});

  std::vector<int32_t> mask(150);
  for (int32_t &visible : mask)
    visible = random() % 3 != 0;
  checkAttention(DType::F32, {1, 75, 150, 2, 2, 20}, true, mask, 1, {0, 2},
                 {.otherValueSize = 6,
                  .window = 9,
                  .softcap = 2,
                  .seeds = Ref{},
                  .dropout = 0.5F});
}

TEST(AttentionDropout, DropsAtItsRateAndEachKeyByItself) {
  AttentionDropout dropout(0.25F);
  double dropped = 0, withNextKey = 0, withNextSeed = 0, count = 0;
  for (uint32_t seed = 0; seed < 500; ++seed)
    for (uint32_t key = 0; key < 500; ++key, ++count)
      if (!dropout.keeps(seed, key)) {
        ++dropped;
        withNextKey += !dropout.keeps(seed, key + 1);
        withNextSeed += !dropout.keeps(seed + 1, key);
      }
  // Each bound is five standard deviations.
  EXPECT_NEAR(dropped / count, 0.25, 0.0044);
  EXPECT_NEAR(withNextKey / dropped, 0.25, 0.0087);
  EXPECT_NEAR(withNextSeed / dropped, 0.25, 0.0087);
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
                         BackendTest::nameOf);

} // namespace
