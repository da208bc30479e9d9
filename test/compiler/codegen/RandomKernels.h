#ifndef KERF_TEST_COMPILER_CODEGEN_RANDOMKERNELS_H
#define KERF_TEST_COMPILER_CODEGEN_RANDOMKERNELS_H

#include <string>

namespace kerf::test {

/// The text of `count` kernels with random loops, layouts and bodies. If their
/// buffers hold whole numbers from 0 to 9, no operation rounds, so any order of
/// evaluation gives the same result.
std::string writeRandomKernels(unsigned firstSeed, unsigned count);

} // namespace kerf::test

#endif // KERF_TEST_COMPILER_CODEGEN_RANDOMKERNELS_H
