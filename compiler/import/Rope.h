// Reads rotary position embeddings, in all of a config's spellings.

#ifndef KERF_COMPILER_IMPORT_ROPE_H
#define KERF_COMPILER_IMPORT_ROPE_H

#include "compiler/import/Config.h"
#include "compiler/import/Decoder.h"

namespace kerf::import {

struct RopeDialect {
  /// The share of a head that turns by default, in a family that can turn just
  /// a part.
  std::optional<double> share = {};
  /// Older names for `rope_theta` and `partial_rotary_factor`.
  std::string thetaAlias = {}, shareAlias = {};
  /// Older names for the type `longrope`.
  Words longRopeAliases = {};
};

/// Sets `model.rope` for heads whose size is that of `index`. The key `sizeKey`
/// is blamed if that is odd.
void readRope(Config &config, Decoder &model, char index,
              const std::string &sizeKey, const RopeDialect &dialect = {});

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_ROPE_H
