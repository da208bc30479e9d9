// What a model is asked to do. With a cluster, it decides the plan.

#ifndef KERF_COMPILER_WORKLOAD_H
#define KERF_COMPILER_WORKLOAD_H

#include <cstdint>
#include <string>
#include <vector>

namespace kerf {

inline constexpr int64_t kMostBatchOrSequence = int64_t{1} << 24;
inline constexpr double kMostCapacity = 1e6;

inline const std::vector<std::string> kModes = {"train", "forward"};
inline const std::vector<std::string> kDtypes = {"f32", "bf16"};
inline const std::vector<std::string> kOptimizers = {"adamw", "sgd"};
inline const std::vector<std::string> kDropouts = {"off", "config"};

struct Workload {
  /// 0 leaves the size that a `.mlir` model has, if it has one.
  int64_t batch = 0, sequence = 0;
  std::string mode = "train", dtype = "f32", optimizer = "adamw";
  /// `config` applies the dropout that the model asks for.
  std::string dropout = "off";
  /// Whether attention heeds `attention_mask`.
  bool padded = false;
  /// The even shares of tokens that a device's experts can take; 0 is the worst
  /// case.
  double capacity = 0;
  /// Whose runtime the step is predicted for, as `--framework` names it.
  std::string framework = "kerf";

  bool trains() const { return mode == "train"; }
};

} // namespace kerf

#endif // KERF_COMPILER_WORKLOAD_H
