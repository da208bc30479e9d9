// What the MODEL of a command line stands for.

#ifndef KERF_COMPILER_IMPORT_MODEL_H
#define KERF_COMPILER_IMPORT_MODEL_H

#include "compiler/import/Decoder.h"

namespace kerf::import {

struct Model {
  /// As the user gave it.
  std::string name;
  /// The file that describes it, or its built-in name.
  std::string source;
  /// Without one, `source` is a file in the `graph` dialect.
  std::optional<Decoder> decoder;
  /// What `--save` writes beside the weights.
  std::map<std::string, std::string> files;
  /// The config's keys that ask for dropout.
  std::vector<std::string> dropout;
  /// The config is that of a quantised checkpoint.
  bool isQuantised = false;
};

/// `name` is a folder, a config, a `.mlir` file or a built-in name. Throws
/// `InputError`.
Model findModel(const std::string &name);

std::vector<std::string> builtInModels();

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_MODEL_H
