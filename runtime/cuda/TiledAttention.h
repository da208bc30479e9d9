// Kerf's own attention kernels, for whatever cuDNN does not take.

#ifndef KERF_RUNTIME_CUDA_TILEDATTENTION_H
#define KERF_RUNTIME_CUDA_TILEDATTENTION_H

#include "runtime/Backend.h"
#include "runtime/cuda/Kernels.h"

#include <map>

namespace kerf::runtime::cuda {

/// The cubin of TiledAttention.cu for one op on `sm_<architecture>`. This needs
/// no GPU.
std::string compileTiledAttention(const format::Attention &attention,
                                  const format::Segments &positions,
                                  bool backward, int architecture,
                                  const format::Strides &gradients = {});

class TiledAttention {
public:
  explicit TiledAttention(Device &device) : device(device) {}

  Prepared<AttentionOperands> prepare(const format::Attention &attention,
                                      const format::Segments &positions);
  Prepared<AttentionGradOperands> prepare(const format::AttentionGrad &gradient,
                                          const format::Segments &positions);

private:
  Kernels &load(const format::Attention &attention,
                const format::Segments &positions, bool backward,
                const format::Strides &gradients = {});

  Device &device;
  /// By the compiler's options and the batch size, which spell the whole op.
  std::map<std::vector<std::string>, Kernels> loaded;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_TILEDATTENTION_H
