// Which layouts a framework can run. `plan` recommends only those and `export`
// writes only those, whereas `estimate` prices any.

#ifndef KERF_PASSES_PLANNER_COST_FRAMEWORKRULES_H
#define KERF_PASSES_PLANNER_COST_FRAMEWORKRULES_H

#include "passes/planner/Program.h"

namespace kerf::planner {

Traits traitsOf(const Program &program);

/// What the framework has against the layout, if anything. No rule objects to
/// the first value of a key, so a layout that is refused before its other keys
/// are chosen is refused after.
std::optional<std::string> whyCannotRun(const Framework &framework,
                                        const Traits &traits,
                                        const Layout &layout);

inline std::optional<std::string> whyCannotRun(const Program &program,
                                               const Layout &layout) {
  return whyCannotRun(program.framework, program.traits, layout);
}

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_FRAMEWORKRULES_H
