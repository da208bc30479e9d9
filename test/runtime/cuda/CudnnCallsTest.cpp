// How an op is cut into calls of cuDNN, which needs no GPU.

#include "runtime/cuda/CudnnAttention.h"

#include <gtest/gtest.h>

namespace kerf::runtime::cuda {
namespace {

TEST(CudnnCalls, ShowEachQueryTheKeysUpToItsPosition) {
  format::Attention op;
  op.type = format::DType::BF16, op.headSize = 8, op.causal = true;
  for (int64_t chunks = 1; chunks <= 4; ++chunks)
    for (op.keys = 1; op.keys < 60; ++op.keys)
      for (int64_t index = 0; index < chunks; ++index) {
        SCOPED_TRACE(format::toString({op.keys, chunks, index}));
        op.queries = (op.keys + chunks - 1) / chunks;
        op.queryAxis = {"cp", 1, chunks, true};
        format::Segments positions = queryPositions(op, index);
        std::vector<CudnnCall> calls = cutIntoCudnnCalls(op, positions);
        // Only runs of a few queries are left to the tiled kernels.
        if (calls.empty()) {
          ASSERT_LT(op.queries, 12);
          continue;
        }

        format::Shape want, got(op.queries);
        for (auto [position, first, count] : positions)
          for (int64_t i = 0; i < count; ++i)
            want.push_back(std::min(position + i + 1, op.keys));
        ASSERT_EQ(calls.front().gradientKeys, op.keys);
        for (const CudnnCall &call : calls) {
          ASSERT_LE(call.keys, calls.front().keys);
          for (int64_t i = 0; i < call.queries; ++i) {
            int64_t seen = call.keys;
            if (call.mask == CudnnCall::Mask::TopLeft)
              seen = i + 1;
            if (call.mask == CudnnCall::Mask::BottomRight)
              seen -= call.queries - 1 - i;
            got.at(call.firstQuery + i) += seen;
          }
        }
        ASSERT_EQ(got, want);
      }
}

TEST(CudnnCalls, TakeAWindowOnlyAlongTheDiagonal) {
  format::Attention op;
  op.type = format::DType::BF16, op.headSize = 8, op.causal = true;
  op.queries = 10, op.keys = 20, op.window = 4;
  op.queryAxis = {"cp", 1, 2, true};
  EXPECT_EQ(cutIntoCudnnCalls(op, queryPositions(op, 0)).size(), 2U);
  op.keys = 19;
  EXPECT_TRUE(cutIntoCudnnCalls(op, queryPositions(op, 0)).empty());
}

TEST(CudnnCalls, LeaveASoftcapAndDropoutToTheTiledKernels) {
  format::Attention plain;
  plain.type = format::DType::BF16, plain.headSize = 8;
  plain.queries = plain.keys = 16;
  format::Attention capped = plain, dropped = plain;
  capped.softcap = 50;
  dropped.seeds = format::Ref{};
  EXPECT_EQ(cutIntoCudnnCalls(plain, queryPositions(plain, 0)).size(), 1U);
  for (const format::Attention &op : {capped, dropped})
    EXPECT_TRUE(cutIntoCudnnCalls(op, queryPositions(op, 0)).empty());
}

TEST(CudnnCalls, TheKernelThatSumsKeyGradientsCompiles) {
  EXPECT_TRUE(compileAddRows(80).starts_with("\177ELF"));
}

} // namespace
} // namespace kerf::runtime::cuda
