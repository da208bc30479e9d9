// Where the batch's and the sequence's axes go in each op.

#ifndef KERF_PASSES_PLANNER_TAGGEDSUMS_H
#define KERF_PASSES_PLANNER_TAGGEDSUMS_H

#include "passes/planner/Layout.h"
#include "passes/planner/Program.h"

namespace kerf::planner {

/// Picks the factor that `cp` splits in each decision, and each op's
/// `sumGroups`. A sum over a tag is partial over its axes. It stays so for as
/// long as linear ops let it, which for a loss or a gradient is to the step's
/// end.
void findTaggedSums(Program &program);

/// The batch is split across replicas and then in time. The part of `dp` that
/// `ep` is comes first, so that a `banked` factor can take it.
ByTag<Axes> taggedAxesOf(const Program &program, const Layout &layout);

/// An op's whole strategy: its decision's `choice` for the tensor axis, and
/// each tag's axes on that tag's factor or on the op's partial sum.
Strategy strategyOf(const Program &program, const Op &op,
                    const Strategy &choice, const ByTag<Axes> &taggedAxes);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_TAGGEDSUMS_H
