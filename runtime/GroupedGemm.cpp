#include "runtime/GroupedGemm.h"

#include "runtime/format/Error.h"
#include "runtime/format/Placement.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <utility>

namespace kerf::runtime {

using namespace format;

/// A product of so many rows is about as efficient as a taller one. Shorter
/// runs are joined until they have that many, and so stay under twice as many.
static constexpr int64_t kTallRows = 1024, kStagedRows = 2 * kTallRows;

GroupedGemm::GroupedGemm(Backend &backend, const Gemm &gemm,
                         std::shared_ptr<Staging> staging)
    : backend(backend), gemm(gemm), groups(gemm.groups.value_or(RowGroups())),
      staging(std::move(staging)), product(backend.prepare(gemm)),
      counts(groups.runs * gemm.batch), nextRows(groups.runs) {
  int64_t in = elementBytes(gemm.inputType),
          out = elementBytes(gemm.outputType);
  runRows = gemm.transposeA ? gemm.k : gemm.m;
  aRowBytes = (gemm.transposeA ? gemm.m : gemm.k) * in;
  otherRowBytes = gemm.n * (gemm.transposeA ? in : out);
  matrixBytes = gemm.n * (gemm.transposeA ? gemm.m * out : gemm.k * in);
  waiting.reserve(groups.runs);
  if (groups.runs > 1)
    this->staging->bytes = std::max(this->staging->bytes,
                                    kStagedRows * (aRowBytes + otherRowBytes));
}

void GroupedGemm::checkCounts() const {
  int64_t most = 0;
  for (int64_t run = 0; run < groups.runs; ++run) {
    int64_t rows = 0;
    for (int32_t count :
         std::span(counts).subspan(run * gemm.batch, gemm.batch)) {
      if (count < 0)
        throw Failure("a grouped GEMM was given a negative number of rows");
      rows += count;
    }
    most = std::max(most, rows);
  }
  if (most <= runRows)
    return;
  double shares =
      static_cast<double>(most) / (static_cast<double>(runRows) * groups.load);
  std::array<char, 32> capacity = {};
  std::snprintf(capacity.data(), capacity.size(), "%g",
                std::ceil(100 * shares) / 100);
  throw Failure(
      "the experts' buffer overflowed: one replica routed " +
      std::to_string(most) + " tokens to this device's experts, and it holds " +
      std::to_string(runRows) +
      "; the step was stopped and nothing is saved. These tokens need "
      "--capacity " +
      capacity.data() + "; without --capacity, buffers hold the worst case");
}

void GroupedGemm::multiply(GemmOperands operands,
                           std::span<const Rows> pieces) {
  const auto *a = static_cast<const std::byte *>(operands.a);
  const auto *b = static_cast<const std::byte *>(operands.b);
  auto *c = static_cast<std::byte *>(operands.c);
  auto run = [&](const std::byte *aRows, const std::byte *bRows,
                 std::byte *cRows, int64_t first, int64_t count) {
    operands.a = aRows + first * aRowBytes;
    if (gemm.transposeA)
      operands.b = bRows + first * otherRowBytes;
    else
      operands.c = cRows + first * otherRowBytes;
    operands.rows = count;
    product(operands);
  };
  if (pieces.size() == 1)
    return run(a, b, c, pieces[0].first, pieces[0].count);

  std::byte *stagedA = staging->memory,
            *stagedOther = stagedA + kStagedRows * aRowBytes;
  int64_t total = 0;
  for (auto [first, count] : pieces) {
    backend.copy(stagedA + total * aRowBytes, a + first * aRowBytes,
                 count * aRowBytes);
    if (gemm.transposeA)
      backend.copy(stagedOther + total * otherRowBytes,
                   b + first * otherRowBytes, count * otherRowBytes);
    total += count;
  }
  run(stagedA, stagedOther, stagedOther, 0, total);
  if (gemm.transposeA)
    return;
  for (auto [first, count] : pieces) {
    backend.copy(c + first * otherRowBytes, stagedOther, count * otherRowBytes);
    stagedOther += count * otherRowBytes;
  }
}

void GroupedGemm::operator()(const GemmOperands &operands,
                             const void *deviceCounts) {
  backend.download(counts.data(), deviceCounts,
                   std::ssize(counts) * int64_t{sizeof(int32_t)});
  checkCounts();
  for (int64_t run = 0; run < groups.runs; ++run)
    nextRows[run] = run * runRows;

  for (int64_t group = 0; group < gemm.batch; ++group) {
    GemmOperands at = operands;
    if (gemm.transposeA)
      at.c = static_cast<std::byte *>(at.c) + group * matrixBytes;
    else
      at.b = static_cast<const std::byte *>(at.b) + group * matrixBytes;
    at.accumulate = gemm.accumulate;
    auto take = [&](std::span<const Rows> pieces) {
      multiply(at, pieces);
      at.accumulate = gemm.transposeA;
    };

    int64_t waitingRows = 0;
    for (int64_t run = 0; run < groups.runs; ++run) {
      Rows rows{nextRows[run], counts[run * gemm.batch + group]};
      nextRows[run] += rows.count;
      if (rows.count >= kTallRows) {
        take({&rows, 1});
      } else if (rows.count > 0) {
        waiting.push_back(rows);
        waitingRows += rows.count;
      }
      if (waitingRows >= (run + 1 < groups.runs ? kTallRows : 1)) {
        take(waiting);
        waiting.clear();
        waitingRows = 0;
      }
    }
    // A sum over no rows.
    if (gemm.transposeA && !at.accumulate)
      backend.zero(at.c, matrixBytes);
  }
}

} // namespace kerf::runtime
