// Sums the key gradients of cuDNN's calls. NVRTC compiles this when an
// executable needs it.

/// Adds dense bf16 `source[batch, rows, columns]` to the first rows and columns
/// of `target[batch, targetRows, stride]`.
extern "C" __global__ void addRows(unsigned short *target,
                                   const unsigned short *source,
                                   long long batch, long long rows,
                                   long long columns, long long targetRows,
                                   long long stride) {
  for (long long row = blockIdx.x; row < batch * rows; row += gridDim.x)
    for (long long column = threadIdx.x; column < columns;
         column += blockDim.x) {
      unsigned short &sum =
          target[(row / rows * targetRows + row % rows) * stride + column];
      float x = __uint_as_float(unsigned(sum) << 16) +
                __uint_as_float(unsigned(source[row * columns + column]) << 16);
      unsigned bits = __float_as_uint(x);
      sum = x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
}
