// What lets a C++ compiler read the runtime's .cu files.

#ifndef KERF_TEST_EMULATOR_CUDAONHOST_H
#define KERF_TEST_EMULATOR_CUDAONHOST_H

#include "test/emulator/Kernel.h"

#define __device__ [[gnu::always_inline]] inline
#define __global__
#define __shared__
#define __launch_bounds__(threads)

#define threadIdx kerf::emulator::kerfEmulatorRegisters.thread
#define blockIdx kerf::emulator::kerfEmulatorRegisters.block
#define blockDim kerf::emulator::kerfEmulatorRegisters.threads
#define gridDim kerf::emulator::kerfEmulatorRegisters.blocks

#define __syncthreads() kerf::emulator::kerfEmulatorBarrier(0)
#define __shfl_xor_sync(members, value, distance)                              \
  kerf::emulator::kerfEmulatorShuffle(members, value, distance, 31)
#define __uint_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define expf __builtin_expf
#define fmaxf __builtin_fmaxf
#define logf __builtin_logf
#define tanhf __builtin_tanhf

namespace kerf::emulator {

template <typename T>
constexpr Parameter kParameter = {0, 0};
template <typename T>
constexpr Parameter kParameter<T *> = {alignof(T), 0};

template <auto Function>
struct Entry;

template <typename... Types, void (*Function)(Types...)>
struct Entry<Function> {
  static constexpr Parameter kParameters[] = {kParameter<Types>...};

  /// Unlike a call, braces take their arguments in order.
  struct Call {
    explicit Call(Types... values) { Function(values...); }
  };
  static void runThread(void *const *arguments) {
    Call{__builtin_bit_cast(Types, *arguments++)...};
  }

  static constexpr Kernel describe(long mostThreads) {
    return {runThread, mostThreads, sizeof...(Types), kParameters};
  }
};

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_CUDAONHOST_H
