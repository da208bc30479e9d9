// The text of a model in the `graph` dialect.

#ifndef KERF_COMPILER_IMPORT_MODELTEXT_H
#define KERF_COMPILER_IMPORT_MODELTEXT_H

#include <string>

namespace kerf::import {

/// Throws `InputError` if the file cannot be read, or nests so deeply that
/// MLIR's parser, which recurses, could overflow its stack.
std::string readModelText(const std::string &path);

} // namespace kerf::import

#endif // KERF_COMPILER_IMPORT_MODELTEXT_H
