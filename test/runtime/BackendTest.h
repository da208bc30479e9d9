// The fixture of the suites that take a backend as their parameter.

#ifndef KERF_TEST_RUNTIME_BACKENDTEST_H
#define KERF_TEST_RUNTIME_BACKENDTEST_H

#include "runtime/Backend.h"
#include "runtime/format/Error.h"

#include <gtest/gtest.h>

#include <random>

namespace kerf::runtime {

/// Skips where the backend cannot run.
class BackendTest : public testing::TestWithParam<format::Target> {
public:
  static std::string
  nameOf(const testing::TestParamInfo<format::Target> &info) {
    return info.param == format::Target::Cpu ? "cpu" : "cuda";
  }

protected:
  void start(int threads) {
    try {
      backend = createBackend(GetParam(), {World{}, threads});
    } catch (const Failure &failure) {
      GTEST_SKIP() << failure.what();
    }
  }

  template <typename T>
  std::byte *upload(const std::vector<T> &host) {
    int64_t bytes = std::ssize(host) * int64_t{sizeof(T)};
    std::byte *device = backend->allocate(bytes);
    backend->upload(device, host.data(), bytes);
    return device;
  }

  std::unique_ptr<Backend> backend;
  std::mt19937 random{1};
};

} // namespace kerf::runtime

#endif // KERF_TEST_RUNTIME_BACKENDTEST_H
