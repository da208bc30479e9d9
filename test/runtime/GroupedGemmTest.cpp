// Every backend's grouped GEMM against plain loops, on small whole numbers that
// bf16 holds exactly.

#include "runtime/GroupedGemm.h"

#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"
#include "test/runtime/BackendTest.h"

#include <algorithm>

using namespace kerf;
using namespace kerf::format;
using namespace kerf::runtime;

namespace {

using Values = std::vector<float>;

constexpr int64_t kRuns = 4, kGroups = 3, kRows = 1700, kIn = 5, kOut = 3;
// Group 0 has a tall run between short ones, group 1 no rows, and group 2 more
// short runs than one product takes.
const std::vector<int32_t> kCounts = {7, 0, 600, 1100, 0, 600,
                                      0, 0, 500, 3,    0, 1};

class GroupedGemmTest : public BackendTest {
protected:
  void SetUp() override { start(1); }

  Values draw(int64_t count) {
    Values values(count);
    for (float &value : values)
      value = static_cast<float>(random() % 5) - 2;
    return values;
  }

  using BackendTest::upload;

  std::byte *upload(const Values &values, DType as) {
    std::vector<uint16_t> narrow;
    for (float value : values)
      narrow.push_back(toBFloat16(value));
    return as == DType::F32 ? upload(values) : upload(narrow);
  }

  Values run(const Gemm &gemm, const Values &a, const Values &b, Values c,
             const std::vector<int32_t> &counts = kCounts) {
    auto staging = std::make_shared<Staging>();
    GroupedGemm multiply(*backend, gemm, staging);
    staging->memory = backend->allocate(staging->bytes);
    std::byte *result = upload(c, gemm.outputType);
    multiply({upload(a, gemm.inputType), upload(b, gemm.inputType), result},
             upload(counts));
    if (gemm.outputType == DType::F32) {
      backend->download(c.data(), result, 4 * std::ssize(c));
      return c;
    }
    std::vector<uint16_t> narrow(c.size());
    backend->download(narrow.data(), result, 2 * std::ssize(c));
    std::ranges::transform(narrow, c.begin(), fromBFloat16);
    return c;
  }

  /// Visits each used row with its group, and each pair of widths.
  static void forEachTerm(auto visit) {
    for (int64_t run = 0; run < kRuns; ++run)
      for (int64_t group = 0, row = run * kRows; group < kGroups; ++group)
        for (int i = 0; i < kCounts[run * kGroups + group]; ++i, ++row)
          for (int64_t out = 0; out < kOut; ++out)
            for (int64_t in = 0; in < kIn; ++in)
              visit(row, group, out, in);
  }

  static Gemm grouped(DType type, int64_t m, int64_t n, int64_t k) {
    Gemm gemm;
    gemm.inputType = gemm.outputType = type;
    gemm.batch = kGroups;
    std::tie(gemm.m, gemm.n, gemm.k) = std::tuple(m, n, k);
    gemm.groups = {{}, kRuns, 0.5};
    return gemm;
  }
};

TEST_P(GroupedGemmTest, MultipliesTheUsedRowsAndLeavesTheOthers) {
  for (DType type : {DType::F32, DType::BF16})
    for (bool isTransposed : {false, true}) {
      Gemm gemm = grouped(type, kRows, kOut, kIn);
      gemm.transposeB = isTransposed;
      Values x = draw(kRuns * kRows * kIn), w = draw(kGroups * kOut * kIn),
             y = draw(kRuns * kRows * kOut), want = y;
      forEachTerm([&](int64_t row, int64_t group, int64_t out, int64_t in) {
        float &sum = want[row * kOut + out];
        sum = (in == 0 ? 0 : sum) +
              x[row * kIn + in] *
                  w[group * kOut * kIn +
                    (isTransposed ? out * kIn + in : in * kOut + out)];
      });
      EXPECT_EQ(run(gemm, x, w, y), want);
    }
}

TEST_P(GroupedGemmTest, SumsEachGroupsRows) {
  for (DType type : {DType::F32, DType::BF16})
    for (bool accumulate : {false, true}) {
      Gemm gemm = grouped(type, kOut, kIn, kRows);
      gemm.outputType = DType::F32;
      gemm.transposeA = true;
      gemm.accumulate = accumulate;
      Values dy = draw(kRuns * kRows * kOut), x = draw(kRuns * kRows * kIn),
             dw = draw(kGroups * kOut * kIn),
             want = accumulate ? dw : Values(dw.size());
      forEachTerm([&](int64_t row, int64_t group, int64_t out, int64_t in) {
        want[(group * kOut + out) * kIn + in] +=
            dy[row * kOut + out] * x[row * kIn + in];
      });
      EXPECT_EQ(run(gemm, dy, x, dw), want);
    }
}

TEST_P(GroupedGemmTest, RefusesMoreRowsThanARunHolds) {
  std::vector<int32_t> counts = kCounts;
  ++counts[4];
  try {
    run(grouped(DType::F32, kRows, kOut, kIn), draw(1), draw(1), draw(1),
        counts);
    FAIL() << "1701 rows fitted into 1700";
  } catch (const Failure &failure) {
    EXPECT_NE(std::string(failure.what()).find("--capacity 2.01;"),
              std::string::npos);
  }
}

INSTANTIATE_TEST_SUITE_P(Backends, GroupedGemmTest,
                         testing::Values(Target::Cpu, Target::Cuda),
                         BackendTest::nameOf);

} // namespace
