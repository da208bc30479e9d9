// A manifest as JSON.

#ifndef KERF_RUNTIME_FORMAT_MANIFESTJSON_H
#define KERF_RUNTIME_FORMAT_MANIFESTJSON_H

#include "runtime/format/Manifest.h"

#include <string_view>

namespace kerf::format {

std::string printManifest(const Manifest &manifest);

/// Throws `InputError`, with the path of the value at fault, if the text does
/// not have a manifest's form. `validate` checks its meaning.
Manifest parseManifest(std::string_view text);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_MANIFESTJSON_H
