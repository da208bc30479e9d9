// A GEMM whose groups of rows are known only at run time, as one product of the
// backend for each group.

#ifndef KERF_RUNTIME_GROUPEDGEMM_H
#define KERF_RUNTIME_GROUPEDGEMM_H

#include "runtime/Backend.h"

namespace kerf::runtime {

/// Device memory in which a group's short runs of rows are joined. All grouped
/// GEMMs share it.
struct Staging {
  int64_t bytes = 0;
  /// Set once all of them have asked for their `bytes`.
  std::byte *memory = nullptr;
};

class GroupedGemm {
public:
  /// `gemm` has `groups`, and outlives this.
  GroupedGemm(Backend &backend, const format::Gemm &gemm,
              std::shared_ptr<Staging> staging);

  /// Waits for the counts, and throws `Failure` if they overflow a run.
  void operator()(const GemmOperands &operands, const void *deviceCounts);

private:
  /// Rows of the operands, counted across runs.
  struct Rows {
    int64_t first = 0, count = 0;
  };

  void checkCounts() const;
  /// One product, which gathers the rows if they lie in several places.
  void multiply(GemmOperands operands, std::span<const Rows> pieces);

  Backend &backend;
  const format::Gemm &gemm;
  format::RowGroups groups;
  std::shared_ptr<Staging> staging;
  Prepared<GemmOperands> product;
  /// The rows that a run holds. Besides `a`, either `b` or `c` has them.
  int64_t runRows, aRowBytes, otherRowBytes, matrixBytes;
  std::vector<int32_t> counts;
  std::vector<int64_t> nextRows;
  std::vector<Rows> waiting;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_GROUPEDGEMM_H
