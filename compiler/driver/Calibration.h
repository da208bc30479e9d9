// `kerf calibrate`: times the machines, or reads their timings, and writes a
// cluster file.

#ifndef KERF_COMPILER_DRIVER_CALIBRATION_H
#define KERF_COMPILER_DRIVER_CALIBRATION_H

#include "compiler/driver/Flags.h"

namespace kerf::driver {

int calibrateCommand(const Flags &flags);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_CALIBRATION_H
