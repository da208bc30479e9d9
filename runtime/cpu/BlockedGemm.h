// Kerf's own matrix product, which computes in f32. A sum is never split among
// threads, so its bits depend only on the sizes and on the instruction set.

#ifndef KERF_RUNTIME_CPU_BLOCKEDGEMM_H
#define KERF_RUNTIME_CPU_BLOCKEDGEMM_H

#include "runtime/Backend.h"
#include "runtime/cpu/Memory.h"

namespace kerf::runtime::cpu {

Prepared<GemmOperands> prepareBlockedGemm(const format::Gemm &gemm,
                                          Scratch &scratch);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_BLOCKEDGEMM_H
