// Tells the host how far a lane has got. NVRTC compiles this when ranks meet.

/// `count` is in the host's memory, and only this lane writes it.
extern "C" __global__ void countOne(volatile long long *count) {
  if (threadIdx.x == 0)
    *count = *count + 1;
}
