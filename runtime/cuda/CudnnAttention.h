// cuDNN's fused attention on tensor cores.

#ifndef KERF_RUNTIME_CUDA_CUDNNATTENTION_H
#define KERF_RUNTIME_CUDA_CUDNNATTENTION_H

#include "runtime/Backend.h"
#include "runtime/cuda/Device.h"

#include <cudnn.h>
#include <map>

namespace kerf::runtime::cuda {

/// Its results have the layout of `TiledAttention`'s, so either can run the
/// backward pass of the other. It sums `dq` in no fixed order.
class CudnnAttention {
public:
  explicit CudnnAttention(Device &device) : device(device) {}

  /// These are empty if cuDNN cannot run the op on this GPU.
  Prepared<AttentionOperands> prepare(const format::Attention &attention,
                                      const format::Segments &positions);
  Prepared<AttentionGradOperands> prepare(const format::AttentionGrad &gradient,
                                          const format::Segments &positions);

private:
  class Plan;
  Plan *plan(const format::Attention &op, bool backward);

  Device &device;
  Handle<cudnnHandle_t, cudnnDestroy> library;
  /// By the op's description; null where cuDNN declined.
  std::map<std::string, std::shared_ptr<Plan>> plans;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_CUDNNATTENTION_H
