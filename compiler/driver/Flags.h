// The flags of every command but `run`, as they were given.

#ifndef KERF_COMPILER_DRIVER_FLAGS_H
#define KERF_COMPILER_DRIVER_FLAGS_H

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace kerf::driver {

struct Flags {
  std::string model;
  std::optional<std::string> cluster, network, memory;
  std::optional<int64_t> batch, sequence;
  std::optional<std::string> mode, dtype, optimizer, dropout;
  bool padded = false;
  std::optional<double> capacity;
  std::string framework = "kerf";
  std::string layout;
  /// The number of plans to show, the best among them.
  int64_t top = 5;
  std::optional<std::string> timeLimit;
  std::string output;
  bool json = false;

  // Of `plan` and `estimate`.
  std::string report, trace;
  std::optional<std::string> against, tokens, price;
  // Of `plan`.
  bool front = false;
  // Of `compile` and `verify`.
  std::optional<std::string> cpu;
  // Of `compile`.
  std::optional<std::string> plan, stopAfter;
  // Of `export`, which also has `plan`.
  std::string target;
  // Of `verify`.
  std::string weights, inputs;
  uint64_t seed = 0;
  // Of `collective`.
  std::string collective;
  std::vector<std::string> sizes;
  int64_t stride = 1;
  // Of `calibrate`.
  std::optional<std::string> timings;
  int64_t threads = 0;
  // Of `collective` and `calibrate`.
  std::optional<int64_t> ranks;
};

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_FLAGS_H
