// What the planner must know about tokens that are sorted by expert.

#ifndef KERF_PASSES_PLANNER_READROUTING_H
#define KERF_PASSES_PLANNER_READROUTING_H

#include "passes/planner/ModuleProgram.h"

namespace kerf {

/// Sets each decision's `banked`, `slots` and `load`, and the program's
/// `experts` and `ep`. A device's sorted rows make sense only to ops that split
/// their slots alike, so this also overrules the tags of those ops.
void readRouting(ModuleProgram &read);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_READROUTING_H
