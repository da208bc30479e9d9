// Matrix products through oneDNN.

#ifndef KERF_RUNTIME_CPU_GEMM_H
#define KERF_RUNTIME_CPU_GEMM_H

#include "runtime/Backend.h"
#include "runtime/cpu/Memory.h"

namespace kerf::runtime::cpu {

Prepared<GemmOperands> prepareGemm(const format::Gemm &gemm, Scratch &scratch);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_GEMM_H
