// The search proves most layouts too slow and never prices them. A page shows
// more of them, so they are sought again, apart from the answer.

#ifndef KERF_COMPILER_DRIVER_SURVEY_H
#define KERF_COMPILER_DRIVER_SURVEY_H

#include "compiler/driver/Compilation.h"
#include "compiler/driver/Request.h"
#include "compiler/report/Page.h"

namespace kerf::driver {

/// The rivals of a plan that `wasSearched` have its pins; an estimate's have
/// none.
report::Survey survey(const Flags &flags, Request request,
                      const Compilation &compilation,
                      const report::PlanReport &report, bool wasSearched);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_SURVEY_H
