// Matrix products through cuBLASLt.

#ifndef KERF_RUNTIME_CUDA_GEMM_H
#define KERF_RUNTIME_CUDA_GEMM_H

#include "runtime/Backend.h"
#include "runtime/cuda/Device.h"

#include <cublasLt.h>

namespace kerf::runtime::cuda {

class Gemms {
public:
  explicit Gemms(Device &device) : device(device) {}

  Prepared<GemmOperands> prepare(const format::Gemm &gemm);

private:
  Device &device;
  Handle<cublasLtHandle_t, cublasLtDestroy> library;
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_GEMM_H
