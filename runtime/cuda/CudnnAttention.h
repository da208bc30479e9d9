// cuDNN's fused attention on tensor cores.

#ifndef KERF_RUNTIME_CUDA_CUDNNATTENTION_H
#define KERF_RUNTIME_CUDA_CUDNNATTENTION_H

#include "runtime/cuda/CudnnPlan.h"
#include "runtime/cuda/Kernels.h"

#include <map>

namespace kerf::runtime::cuda {

/// The calls that make up an op, the one with the most keys first. There are
/// none if the op does not suit cuDNN.
std::vector<CudnnCall> cutIntoCudnnCalls(const format::Attention &op,
                                         const format::Segments &positions);

/// The cubin of AddRows.cu. This needs no GPU.
std::string compileAddRows(int architecture);

/// Its results have the layout of `TiledAttention`'s, so either can run the
/// backward pass of the other. It sums `dq` in no fixed order, unless
/// `KERF_CUDA_DETERMINISTIC=1`.
class CudnnAttention {
public:
  explicit CudnnAttention(Device &device) : device(device) {}

  /// These are empty if cuDNN cannot run the op on this GPU.
  Prepared<AttentionOperands> prepare(const format::Attention &attention,
                                      const format::Segments &positions);
  Prepared<AttentionGradOperands> prepare(const format::AttentionGrad &gradient,
                                          const format::Segments &positions);

private:
  Prepared<AttentionGradOperands>
  prepare(const format::Attention &op, const format::Segments &positions,
          bool backward, const format::Strides &gradients = {});
  Prepared<AttentionGradOperands> prepare(const format::Attention &op,
                                          CudnnCall call, bool backward,
                                          bool adds);
  const CudnnPlan &plan(const format::Attention &op, const CudnnCall &call,
                        bool backward);

  Device &device;
  bool isDeterministic = readSwitch("KERF_CUDA_DETERMINISTIC", false);
  Handle<cudnnHandle_t, cudnnDestroy> library;
  std::map<std::string, CudnnPlan> plans;
  std::optional<Kernels> addRows;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_CUDNNATTENTION_H
