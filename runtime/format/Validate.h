// Checks that the runtime can follow a manifest without looking again.

#ifndef KERF_RUNTIME_FORMAT_VALIDATE_H
#define KERF_RUNTIME_FORMAT_VALIDATE_H

#include "runtime/format/Manifest.h"

namespace kerf::format {

/// Throws `InputError` unless every index names something, no size overflows,
/// every parameter lies inside its weight, and every buffer and every command's
/// operand lies inside its stage's arena. How far a kernel reaches from its
/// arguments is in its code, which is not checked.
void validate(const Manifest &manifest);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_VALIDATE_H
