// The commands that take a model. Each returns its exit status, or throws
// `InputError` or `Failure`.

#ifndef KERF_COMPILER_DRIVER_COMMANDS_H
#define KERF_COMPILER_DRIVER_COMMANDS_H

#include "compiler/driver/Request.h"
#include "compiler/report/PlanReport.h"

namespace kerf::driver {

int planCommand(const Flags &flags);
int estimateCommand(const Flags &flags);
int compileCommand(const Flags &flags);
int verifyCommand(const Flags &flags);

/// Finds out before the work, not after it, that a result has nowhere to go.
void checkOutputs(const Flags &flags, const Request &request);

void printReport(const Flags &flags, const report::PlanReport &report);
/// Unless the plan fits, prints the report and throws `Failure`.
void requireFit(const Flags &flags, const report::PlanReport &report);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_COMMANDS_H
