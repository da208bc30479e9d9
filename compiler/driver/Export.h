// `kerf export`: a plan as another framework's settings.

#ifndef KERF_COMPILER_DRIVER_EXPORT_H
#define KERF_COMPILER_DRIVER_EXPORT_H

#include "compiler/driver/Flags.h"

namespace kerf::driver {

/// Throws `InputError` if the plan is malformed, or the target cannot run it.
int exportCommand(const Flags &flags);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_EXPORT_H
