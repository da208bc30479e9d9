// The CPU's two GEMMs, at sizes that cross the edges of their blocks.

#include "runtime/cpu/BlockedGemm.h"
#include "runtime/cpu/NativeGemm.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Placement.h"

#include <gtest/gtest.h>

#include <omp.h>
#include <random>
#include <sys/mman.h>
#include <unistd.h>

using namespace kerf::format;
using namespace kerf::runtime;

namespace {

/// Numbers that end where readable memory does.
class Numbers {
public:
  Numbers(DType type, std::vector<float> given)
      : values(std::move(given)), type(type) {
    int64_t page = sysconf(_SC_PAGESIZE),
            bytes = std::ssize(values) * elementBytes(type),
            usable = cpu::roundUp(bytes, page);
    pages = cpu::allocatePages(usable + page);
    EXPECT_EQ(mprotect(pages.get() + usable, page, PROT_NONE), 0);
    data = pages.get() + usable - bytes;
    for (size_t i = 0; i < values.size(); ++i)
      if (type == DType::F32)
        static_cast<float *>(data)[i] = values[i];
      else
        static_cast<uint16_t *>(data)[i] = toBFloat16(values[i]);
  }

  float read(int64_t i) const {
    return type == DType::F32 ? static_cast<float *>(data)[i]
                              : fromBFloat16(static_cast<uint16_t *>(data)[i]);
  }

  std::vector<float> values;
  void *data;

private:
  DType type;
  std::shared_ptr<std::byte> pages;
};

/// Small whole numbers have exact sums in any order.
Numbers drawWhole(std::mt19937 &random, DType type, int64_t count) {
  std::vector<float> values(count);
  for (float &value : values)
    value = static_cast<float>(random() % 7) - 3;
  return {type, std::move(values)};
}

void expectExact(const Gemm &op, const Prepared<GemmOperands> &multiply,
                 std::mt19937 &random) {
  SCOPED_TRACE(testing::Message()
               << toString({op.batch, op.m, op.n, op.k}) << ", bytes "
               << elementBytes(op.inputType) << " to "
               << elementBytes(op.outputType) << ", transposes "
               << op.transposeA << op.transposeB
               << ", accumulate, bias, addend " << op.accumulate
               << bool(op.bias) << bool(op.addend));
  Numbers a = drawWhole(random, op.inputType, op.batch * op.m * op.k),
          b = drawWhole(random, op.inputType, op.batch * op.k * op.n),
          c = drawWhole(random, op.outputType, op.batch * op.m * op.n),
          bias = drawWhole(random, op.outputType, op.n),
          addend = drawWhole(random, op.outputType, op.m * op.n);
  multiply({.a = a.data,
            .b = b.data,
            .c = c.data,
            .bias = op.bias ? bias.data : nullptr,
            .addend = op.addend ? addend.data : nullptr});

  for (int64_t at = 0; at < std::ssize(c.values); ++at) {
    int64_t j = at % op.n, i = at / op.n % op.m, batch = at / op.n / op.m;
    const float *x = &a.values[batch * op.m * op.k],
                *y = &b.values[batch * op.k * op.n];
    float want = (op.accumulate ? c.values[at] : 0) +
                 (op.bias ? bias.values[j] : 0) +
                 (op.addend ? addend.values[at] : 0);
    for (int64_t l = 0; l < op.k; ++l)
      want += x[op.transposeA ? l * op.m + i : i * op.k + l] *
              y[op.transposeB ? j * op.k + l : l * op.n + j];
    if (op.outputType == DType::BF16)
      want = fromBFloat16(toBFloat16(want));
    ASSERT_EQ(c.read(at), want) << "element " << at;
  }
}

/// One or two of its sides are longer than a block.
Gemm drawGemm(std::mt19937 &random, DType inputType) {
  auto upTo = [&](int64_t most) { return 1 + int64_t(random() % most); };
  auto toss = [&] { return random() % 2 == 0; };
  constexpr std::array<std::array<int64_t, 3>, 6> kMost = {{{2500, 40, 20},
                                                            {20, 1200, 40},
                                                            {20, 70, 1200},
                                                            {130, 130, 130},
                                                            {14, 600, 600},
                                                            {110, 70, 600}}};
  auto [m, n, k] = kMost[random() % kMost.size()];
  Gemm op{.inputType = inputType,
          .outputType = toss() ? inputType : DType::F32,
          .m = upTo(m),
          .n = toss() ? upTo(n) : cpu::roundUp(upTo(n), 16),
          .k = upTo(k),
          .transposeA = toss(),
          .transposeB = toss()};
  if (toss()) {
    op.batch = upTo(2);
    op.accumulate = op.outputType == DType::F32 && toss();
  } else {
    op.bias = toss() ? std::optional(Ref{}) : std::nullopt;
    op.addend = toss() ? std::optional(Ref{}) : std::nullopt;
  }
  return op;
}

TEST(CpuGemm, BlockedProductsAreExact) {
  std::mt19937 random(1);
  for (int round = 0; round < 150; ++round) {
    omp_set_num_threads(round % 10 == 0 ? 3 : 1);
    Gemm op = drawGemm(random, round % 3 == 0 ? DType::BF16 : DType::F32);
    cpu::Scratch scratch;
    expectExact(op, cpu::prepareBlockedGemm(op, scratch), random);
  }
}

// oneDNN emulates the instructions on any processor with AVX-512.
TEST(CpuGemm, NativeProductsAreExact) {
  std::mt19937 random(2);
  omp_set_num_threads(1);
  int checked = 0;
  for (int round = 0; round < 30; ++round) {
    Gemm op = drawGemm(random, DType::BF16);
    cpu::Scratch scratch;
    if (Prepared<GemmOperands> native = cpu::prepareNativeGemm(op, scratch)) {
      expectExact(op, native, random);
      ++checked;
    }
  }
  if (checked == 0 && !cpu::hasBFloat16Instructions())
    GTEST_SKIP() << "oneDNN has no bf16 kernel for this processor";
  EXPECT_GT(checked, 15);
}

TEST(CpuGemm, BitsDoNotDependOnThreads) {
  Gemm op{.m = 100, .n = 200, .k = 700};
  std::mt19937 random(3);
  std::vector<float> a(op.m * op.k), b(op.k * op.n);
  for (std::vector<float> *values : {&a, &b})
    for (float &value : *values)
      value = std::normal_distribution<float>()(random);
  auto productOn = [&](int threads) {
    omp_set_num_threads(threads);
    cpu::Scratch scratch;
    std::vector<float> c(op.m * op.n);
    cpu::prepareBlockedGemm(op, scratch)({a.data(), b.data(), c.data()});
    return c;
  };
  for (bool transposed : {false, true}) {
    op.transposeA = transposed;
    for (int threads : {2, 5})
      EXPECT_TRUE(productOn(threads) == productOn(1)) << threads;
  }
}

} // namespace
