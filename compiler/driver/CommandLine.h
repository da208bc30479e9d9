// The `kerf` tool.

#ifndef KERF_COMPILER_DRIVER_COMMANDLINE_H
#define KERF_COMPILER_DRIVER_COMMANDLINE_H

namespace kerf::driver {

/// Returns the exit status: 0 done, 1 failed, 2 bad usage or input.
int runCommandLine(int argc, const char *const *argv);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_COMMANDLINE_H
