// Attention and its gradient, one tile of scores at a time. For a given number
// of threads, the results are the same in every run.

#ifndef KERF_RUNTIME_CPU_ATTENTION_H
#define KERF_RUNTIME_CPU_ATTENTION_H

#include "runtime/Backend.h"
#include "runtime/cpu/Memory.h"

namespace kerf::runtime::cpu {

Prepared<AttentionOperands> prepareAttention(const format::Attention &op,
                                             const format::Segments &positions,
                                             Scratch &scratch);
Prepared<AttentionGradOperands>
prepareAttentionGrad(const format::AttentionGrad &op,
                     const format::Segments &positions, Scratch &scratch);

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_ATTENTION_H
