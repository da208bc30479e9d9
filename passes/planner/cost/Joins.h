// Which GEMMs that share an input become one. The cost model and the plan that
// the compiler is given both ask here.

#ifndef KERF_PASSES_PLANNER_COST_JOINS_H
#define KERF_PASSES_PLANNER_COST_JOINS_H

#include "passes/planner/Program.h"

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/ADT/SmallVector.h"

namespace kerf::planner {

class Catalog;
struct Cut;
struct Trace;

using Join = llvm::SmallVector<const Projection *, 4>;
using ChoiceOf = llvm::function_ref<const Strategy &(int decision)>;
/// Of one of an op's operands, or of its results.
using ShardingOf =
    llvm::function_ref<const Sharding &(int op, int tensor, bool isResult)>;

/// Siblings that are cut alike, and around which nothing moves or is padded.
llvm::SmallVector<Join, 2> findJoins(const Program &program,
                                     const Routine &routine, ChoiceOf choiceOf,
                                     ShardingOf shardingOf);

/// Puts values into one buffer where `--dist-join-products` does, and has a
/// GEMM write the sum with its bias.
void joinBuffers(Trace &trace, const Catalog &catalog, const Routine &routine,
                 const std::vector<const Cut *> &cuts);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_JOINS_H
