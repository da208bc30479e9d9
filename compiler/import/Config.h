// The parts of a Hugging Face `config.json` that model families have in common.
// A key that changes the arithmetic is honoured or refused, never ignored.

#ifndef KERF_COMPILER_IMPORT_CONFIG_H
#define KERF_COMPILER_IMPORT_CONFIG_H

#include "passes/planner/input/JsonObject.h"

namespace kerf::import {

/// The bound on any one size, which keeps the product of two within 64 bits.
inline constexpr int64_t kMostSize = int64_t{1} << 24;
inline constexpr int64_t kMostLayers = 16384;

/// Ends the error for a model that no family describes.
inline constexpr const char *kExportAdvice =
    "; for any other model, use kerf.export in Python";

class Config : public JsonObject {
public:
  explicit Config(const JsonObject &fields) : JsonObject(fields) {}

  /// The family's defaults, as a JSON object, for the keys that the file leaves
  /// out. A null in the file does not get one: it switches a window off.
  void assume(const std::string &defaults);

  int64_t size(const std::string &key, std::optional<int64_t> fallback = {}) {
    return integer(key, 1, kMostSize, fallback);
  }
  /// Whichever of two names for one setting the config uses; by default the
  /// first. `alias` may be empty.
  std::string spelling(const std::string &key, const std::string &alias);
  /// The name of the `graph` op for the activation that `key` names.
  std::string activation(const std::string &key, const std::string &fallback);
  /// A probability. `dropout` records those that are not zero.
  double dropoutRate(const std::string &key, double fallback);
  /// The token whose embedding gets no gradient.
  std::optional<int64_t> paddingToken();

  /// Refuses a model with another head than these classes have.
  void expectArchitecture(const Words &classes);
  /// Refuses the other value of a switch that Kerf has in one position only.
  void expectFlag(const std::string &key, bool supported);
  void expectMultiple(const std::string &key, const std::string &divisorKey);
  /// Keys that change nothing that Kerf computes.
  void ignore(const Words &keys);

  /// After a family has read its keys: refuses any other that is switched on
  /// and whose name says that it is about the model's structure.
  void refuseUnreadStructure();

  /// The keys that ask for dropout.
  Words dropout;
};

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_CONFIG_H
