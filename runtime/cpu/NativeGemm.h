// Matrix products in bf16 on the processor's own instructions, through oneDNN.

#ifndef KERF_RUNTIME_CPU_NATIVEGEMM_H
#define KERF_RUNTIME_CPU_NATIVEGEMM_H

#include "runtime/Backend.h"
#include "runtime/cpu/Memory.h"

namespace kerf::runtime::cpu {

/// AVX512-BF16 or AMX. Without them oneDNN emulates bf16 or has no kernel.
bool hasBFloat16Instructions();

/// Empty if oneDNN has no fast kernel for it, or if its rows are not known.
Prepared<GemmOperands> prepareNativeGemm(const format::Gemm &gemm,
                                         Scratch &scratch);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_NATIVEGEMM_H
