// What a command is called, and how much it does, in profiles and messages.

#ifndef KERF_RUNTIME_COMMANDLABEL_H
#define KERF_RUNTIME_COMMANDLABEL_H

#include "runtime/format/Pieces.h"
#include "runtime/format/Placement.h"

namespace kerf::runtime {

struct CommandLabel {
  /// GEMMs of one name share their preparation, so it tells all that matters
  /// to a backend. So does attention's, but for its real numbers.
  std::string kind, name;
  double flops = 0;
  int64_t movedBytes = 0;
  /// Negative if the command has none.
  int64_t token = -1;
};

CommandLabel labelOf(const format::Kernel &kernel);
/// A grouped GEMM counts the arithmetic of even routing.
CommandLabel labelOf(const format::Gemm &op);
CommandLabel labelOf(const format::Attention &op,
                     const format::Segments &positions);
CommandLabel labelOf(const format::AttentionGrad &op,
                     const format::Segments &positions);
CommandLabel labelOf(const format::Zero &op);
CommandLabel labelOf(const format::Copy &op);
CommandLabel labelOf(const format::Collective &op, const format::Group &group);
CommandLabel labelOf(const format::Exchange &op, const format::Place &place);
CommandLabel labelOf(const format::Wait &op);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_COMMANDLABEL_H
