// Runs a launch on the host, with a fibre for each thread of a block.

#ifndef KERF_TEST_EMULATOR_THREADS_H
#define KERF_TEST_EMULATOR_THREADS_H

#include "test/emulator/Kernel.h"

#include <string>

namespace kerf::emulator {

/// Null if the shared object, a handle of `dlopen`, has no such kernel.
const Kernel *findKernel(void *library, const std::string &name);

/// Each warp runs as far ahead as the barriers let it. `backwards` reverses the
/// order of blocks, warps and threads.
void runGrid(const Kernel &kernel, Triple blocks, Triple threads,
             void *const *arguments, bool backwards);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_THREADS_H
