// A program is read as Kerf would compile it. This restates it as another
// framework would run it, so that the rest of the cost model serves them all.

#ifndef KERF_PASSES_PLANNER_COST_HABITS_H
#define KERF_PASSES_PLANNER_COST_HABITS_H

#include "passes/planner/Program.h"

namespace kerf::planner {

/// Once for a program. Its ops, tensors and decisions keep their numbers.
void adoptHabits(Program &program, Framework framework);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_HABITS_H
