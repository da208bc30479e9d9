// Sums the key gradients of cuDNN's calls. NVRTC compiles this when an
// executable needs it.

/// Adds dense bf16 `source[rows, columns]` to the start of each row of
/// `target[rows, pitch]`.
extern "C" __global__ void addRows(unsigned short *target,
                                   const unsigned short *source, long long rows,
                                   long long columns, long long pitch) {
  long long threads = blockDim.x;
  for (long long row = 0; row < rows; ++row)
    for (long long column = blockIdx.x * threads + threadIdx.x;
         column < columns; column += gridDim.x * threads) {
      unsigned short &sum = target[row * pitch + column];
      float x = __uint_as_float(unsigned(sum) << 16) +
                __uint_as_float(unsigned(source[row * columns + column]) << 16);
      unsigned bits = __float_as_uint(x);
      sum = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}
