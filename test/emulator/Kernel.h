// What a GPU kernel that was compiled for the host shares with the emulator.
// It includes nothing, because each kernel that NVRTC's stand-in compiles reads
// it.

#ifndef KERF_TEST_EMULATOR_KERNEL_H
#define KERF_TEST_EMULATOR_KERNEL_H

namespace kerf::emulator {

/// Every parameter has the size of a pointer.
struct Parameter {
  /// 0 for a number.
  long alignmentBytes;
  /// What the kernel may touch there. 0 if that is not known, and then the
  /// pointer may be null.
  long bytes;
  /// Not 0 if it stores to those bytes, which no other argument may then hold.
  long isWritten = 0;
};

/// A shared object has one for each kernel, under the kernel's name and
/// `kKernelSuffix`.
struct Kernel {
  void (*runThread)(void *const *arguments);
  long mostThreads;
  long parameterCount;
  const Parameter *parameters;
};
inline constexpr const char *kKernelSuffix = "Emulated";

struct Triple {
  unsigned x = 1, y = 1, z = 1;
};

struct Registers {
  Triple thread, block, threads, blocks;
};

extern "C" {
/// Those of the thread that is running.
extern Registers kerfEmulatorRegisters;
void kerfEmulatorBarrier(int number);
/// PTX's `shfl.sync.bfly`.
float kerfEmulatorShuffle(int members, float value, int distance, int last);
/// `vote.sync.ballot`. Only the lowest bit of `vote` counts.
unsigned kerfEmulatorBallot(int members, int vote);
/// `ex2.approx.ftz.f32`, without its error.
float kerfEmulatorExp2(float power);
/// `cvt.rn.bf16x2.f32`.
unsigned kerfEmulatorRoundPair(float high, float low);
void kerfEmulatorCheckAlignment(long address, long bytes);
}

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_KERNEL_H
