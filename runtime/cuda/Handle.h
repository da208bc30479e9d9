// Ownership of the objects that the CUDA libraries hand out.

#ifndef KERF_RUNTIME_CUDA_HANDLE_H
#define KERF_RUNTIME_CUDA_HANDLE_H

#include <utility>

namespace kerf::runtime::cuda {

/// Owns a pointer-like `T`, and ends it with `Destroy`.
template <typename T, auto Destroy>
class Handle {
public:
  Handle() = default;
  Handle(Handle &&other) noexcept : value(std::exchange(other.value, {})) {}
  Handle &operator=(Handle other) noexcept {
    std::swap(value, other.value);
    return *this;
  }
  ~Handle() {
    if (value)
      Destroy(value);
  }

  T get() const { return value; }
  operator T() const { return value; }
  /// For the library's create function to fill in.
  T *out() { return &value; }

private:
  T value = {};
};

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_HANDLE_H
