#include "passes/planner/Program.h"

namespace kerf::planner {

int64_t Program::layers() const {
  int64_t count = 0;
  for (const BlockKind &kind : kinds)
    count += blocks[kind.block].isLayer ? kind.count : 0;
  return count;
}

double flopsOf(const Program &program, const Routine &routine) {
  double flops = 0;
  for (int index : routine.ops) {
    const Op &op = program.ops[index];
    double opFlops = op.flopsPerPoint;
    for (const Factor &factor : op.rule.factors)
      opFlops *= real(factor.size);
    flops += opFlops;
  }
  return flops;
}

double flopsOf(const Program &program) {
  double flops = 0;
  for (const BlockKind &kind : program.kinds)
    flops +=
        real(kind.count) *
        flopsOf(program, program.routines[program.blocks[kind.block].routine]);
  return flops;
}

} // namespace kerf::planner
