// The runtime is built for the oldest processor, so each hot loop is a template
// that is inlined into one entry point for each instruction set.

#ifndef KERF_RUNTIME_CPU_VECTORS_H
#define KERF_RUNTIME_CPU_VECTORS_H

#include <cstdint>
#include <cstdlib>

#define KERF_INLINE [[gnu::always_inline]] inline

namespace kerf::runtime::cpu {

template <typename Element, int Width>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from an alias.
  typedef Element Type __attribute__((vector_size(sizeof(Element) * Width),
                                      aligned(sizeof(Element)), may_alias));
};

// An instruction set has vectors of `kWidth` floats, and registers for the sums
// of `kRegisterRows` rows of `kVectors` of them.

inline constexpr int kRegisterRows = 6;

struct Portable {
  static constexpr int kWidth = 4, kVectors = 2;
  template <auto Function, typename... Arguments>
  static void run(Arguments... arguments) {
    Function(arguments...);
  }
};

#ifdef __x86_64__
struct Avx2 {
  static constexpr int kWidth = 8, kVectors = 2;
  template <auto Function, typename... Arguments>
  [[gnu::target("avx2,fma")]] static void run(Arguments... arguments) {
    Function(arguments...);
  }
};

struct Avx512 {
  static constexpr int kWidth = 16, kVectors = 4;
  template <auto Function, typename... Arguments>
  [[gnu::target("avx512f,fma")]] static void run(Arguments... arguments) {
    Function(arguments...);
  }
};
#endif

/// Calls `visit` with this processor's widest instruction set.
/// `KERF_MAX_VECTOR_BITS` (128 or 256) narrows the choice, so that one machine
/// can test what others will run.
auto withWidestVectors(auto visit) {
#ifdef __x86_64__
  const char *limit = std::getenv("KERF_MAX_VECTOR_BITS");
  long bits = limit ? std::strtol(limit, nullptr, 10) : 512;
  if (bits >= 512 && __builtin_cpu_supports("avx512f"))
    return visit(Avx512());
  if (bits >= 256 && __builtin_cpu_supports("avx2") &&
      __builtin_cpu_supports("fma"))
    return visit(Avx2());
#endif
  return visit(Portable());
}

inline constexpr int64_t kLineBytes = 64;

/// Into the second-level cache. `address` need not be valid.
KERF_INLINE void prefetch(const void *address) {
  __builtin_prefetch(address, 0, 2);
}

/// A block of a product that stays in registers.
template <int Width, int Rows, int Vectors>
struct Sums {
  using Vector = typename VectorOf<float, Width>::Type;
  Vector values[Rows][Vectors];

  /// Sets every row to `row`.
  KERF_INLINE void fill(const float *row) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        values[r][v] = reinterpret_cast<const Vector *>(row)[v];
  }

  /// Adds the outer product of a column of `a` and a row of `b`.
  KERF_INLINE void addProduct(const float *a, int64_t aStride, const float *b) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        values[r][v] += a[r * aStride] * reinterpret_cast<const Vector *>(b)[v];
  }

  KERF_INLINE void add(const float *matrix, int64_t stride) {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        values[r][v] +=
            reinterpret_cast<const Vector *>(matrix + r * stride)[v];
  }

  KERF_INLINE void store(float *matrix, int64_t stride) const {
#pragma GCC unroll 8
    for (int r = 0; r < Rows; ++r)
#pragma GCC unroll 8
      for (int v = 0; v < Vectors; ++v)
        reinterpret_cast<Vector *>(matrix + r * stride)[v] = values[r][v];
  }
};

} // namespace kerf::runtime::cpu

#endif // KERF_RUNTIME_CPU_VECTORS_H
