#include "passes/planner/cost/FrameworkRules.h"

#include <algorithm>

namespace kerf::planner {
namespace {

using Objection = std::optional<std::string>;
using Rules = Framework::Rules;
using std::to_string;

template <typename Value>
bool lacks(const std::vector<Value> &allowed, Value value) {
  return !allowed.empty() && std::ranges::count(allowed, value) == 0;
}

Objection checkKeys(const Rules &rules, const Layout &layout) {
  if (!rules.hasTp && layout.tp > 1)
    return "has no tp";
  // One that splits no GEMM's weights has no way to split experts either.
  if (!rules.hasTp && layout.ep > 1)
    return "has no ep";
  if (!rules.hasPp && layout.pp > 1)
    return "has no pp";
  if (!rules.hasCp && layout.cp > 1)
    return "has no cp";
  if (!rules.hasSp && layout.sp)
    return "has no sp=on";
  if (!rules.hasReplicas && layout.replicas > 1)
    return "has no replicas: its ZeRO splits over all of dp";
  if (!rules.hasKept && layout.kept > 0)
    return "has no kept: it recomputes all layers or none";
  if (layout.tp > 1 && lacks(rules.schemes, layout.scheme))
    return "has no scheme=" + nameOf(layout.scheme);
  if (layout.pp > 1 && lacks(rules.schedules, layout.schedule))
    return "has no schedule=" + std::string(nameOf(layout.schedule));
  if (lacks(rules.recomputations, layout.recompute))
    return "has no recompute=" + nameOf(layout.recompute);
  if (lacks(rules.zero, layout.zero))
    return "has no zero=" + to_string(layout.zero);
  if (layout.pp > 1 && lacks(rules.zeroInPipeline, layout.zero))
    return "has no zero=" + to_string(layout.zero) + " in a pipeline";
  return std::nullopt;
}

Objection checkSplits(const Program &program, const Layout &layout) {
  const Rules &rules = program.framework.rules;
  for (auto [queries, keys] : program.heads) {
    if (rules.heads != Rules::Heads::Any && queries % layout.tp != 0)
      return "needs a tp that divides the " + to_string(queries) +
             " heads of attention";
    if (rules.heads == Rules::Heads::Keys && keys % layout.tp != 0)
      return "needs a tp that divides the " + to_string(keys) +
             " heads of attention's keys";
    if (rules.heads == Rules::Heads::Queries && keys % layout.tp != 0 &&
        layout.tp % keys != 0)
      return "needs a tp that divides, or is a multiple of, the " +
             to_string(keys) + " heads of attention's keys";
  }
  // Under `cp` a device takes a piece from each end of the sequence.
  int64_t pieces =
      (layout.cp > 1 ? 2 * layout.cp : 1) * (layout.sp ? layout.tp : 1);
  if (rules.splitsEvenly && program.sequence % pieces != 0)
    return "cannot cut a sequence of " + to_string(program.sequence) +
           " into " + to_string(pieces) + " equal pieces";
  return std::nullopt;
}

Objection checkPipeline(const Program &program, const Layout &layout) {
  const Rules &rules = program.framework.rules;
  if (layout.pp == 1)
    return std::nullopt;
  int64_t microBatches = program.batch / (layout.dp * layout.micro);
  if (rules.fillsPipeline && microBatches < layout.pp - 1)
    return "needs at least " + to_string(layout.pp - 1) +
           " micro-batches for pp=" + to_string(layout.pp);
  if (rules.interleavesInGroups && layout.chunks > 1 &&
      microBatches % layout.pp != 0)
    return "interleaves only a multiple of " + to_string(layout.pp) +
           " micro-batches, not " + to_string(microBatches);
  if (!rules.tiesStages && program.hasTiedParameter)
    return "has no pp for a model with tied weights";
  return std::nullopt;
}

} // namespace

std::optional<std::string> whyCannotRun(const Program &program,
                                        const Layout &layout) {
  Objection objection = checkKeys(program.framework.rules, layout);
  if (!objection)
    objection = checkSplits(program, layout);
  if (!objection)
    objection = checkPipeline(program, layout);
  if (!objection)
    return std::nullopt;
  const std::string &name = program.framework.name;
  return name.substr(0, name.find(',')) + " " + *objection;
}

} // namespace kerf::planner
