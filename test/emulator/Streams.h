// Queued work, which runs as late and in as unhelpful an order as CUDA allows:
// only while the host waits, and on a stream that is drawn at random and then
// runs as far ahead as it can. So a missing event gives a wrong result.

#ifndef KERF_TEST_EMULATOR_STREAMS_H
#define KERF_TEST_EMULATOR_STREAMS_H

#include <cuda_runtime_api.h>
#include <functional>
#include <string>

namespace kerf::emulator {

void enqueue(cudaStream_t stream, std::function<void()> work);
/// Holds the stream until `advance`, which is called again and again, is true.
void enqueueWait(cudaStream_t stream, std::string name,
                 std::function<bool()> advance);

/// Blocks the host, and runs the streams meanwhile.
void runUntil(const std::function<bool()> &isDone, std::string_view name);
void finishAllStreams();
/// A library's kernel is about to be used for the first time. Unless CUDA was
/// told to load them all as it starts, that waits for the GPU.
void loadKernel();

/// Says that something which is waited for may have happened. Unlike the
/// others, any thread may call it.
void wakeHost();

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_STREAMS_H
