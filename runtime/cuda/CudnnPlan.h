// One call of cuDNN's fused attention, in bf16.

#ifndef KERF_RUNTIME_CUDA_CUDNNPLAN_H
#define KERF_RUNTIME_CUDA_CUDNNPLAN_H

#include "runtime/Backend.h"

#include <cudnn.h>

namespace kerf::runtime::cuda {

/// Consecutive queries of an op, against the first `keys` of its keys. The
/// operands keep the op's strides, apart from a dense `logSumExp`.
struct CudnnCall {
  /// Whether query i sees keys 0 to i, or the last query sees the last key.
  enum class Mask : uint8_t { None, TopLeft, BottomRight };
  int64_t firstQuery = 0, queries = 0, keys = 0;
  Mask mask = Mask::None;
  /// The keys that `dk` and `dv` have room for, in each row of the batch.
  int64_t gradientKeys = 0;
  format::Strides gradientStrides = {};
  /// Whether to sum `dq` in a fixed order, which costs time and workspace.
  bool isDeterministic = false;
};

struct CudnnPlan {
  /// Empty if cuDNN declines. The forward pass reads only `forward`.
  std::function<void(const AttentionGradOperands &, void *workspace)> run;
  int64_t workspaceBytes = 0;
};

/// Calls with the same text can share a plan.
std::string spell(const format::Attention &op, const CudnnCall &call,
                  bool backward);

CudnnPlan planCudnnCall(cudnnHandle_t library, const format::Attention &op,
                        const CudnnCall &call, bool backward);

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_CUDNNPLAN_H
