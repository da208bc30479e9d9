#include "passes/planner/cost/FrameworkRules.h"

#include <algorithm>
#include <set>

namespace kerf::planner {
namespace {

using Objection = std::optional<std::string>;
using Rules = Framework::Rules;
using std::to_string;

template <typename Value>
bool lacks(const std::vector<Value> &allowed, Value value) {
  return !allowed.empty() && std::ranges::count(allowed, value) == 0;
}

/// An axis of one device may stand anywhere.
bool hasFirstOrder(const Layout &layout) {
  std::vector<Axis> axes;
  for (Axis axis : layout.order)
    if (layout.sizeOf(axis) > 1)
      axes.push_back(axis);
  return std::ranges::is_sorted(axes);
}

Objection checkKeys(const Rules &rules, const Layout &layout) {
  if (!rules.hasTp && layout.tp > 1)
    return "has no tp";
  if (!rules.hasEp && layout.ep > 1)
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
  if (!rules.keepsSelectively && layout.kept > 0 &&
      layout.recompute == Recompute::Selective)
    return "has no kept with recompute=selective";
  if (!rules.hasOrder && !hasFirstOrder(layout))
    return "has no order but pp/dp/cp/tp";
  if (!rules.hasThrift && layout.thrift > 0)
    return "has no thrift: its layers place their own ops";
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

Objection checkSplits(const Rules &rules, const Traits &traits,
                      const Layout &layout) {
  for (auto [queries, keys] : traits.heads) {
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
  for (int64_t width : traits.widths)
    if (!rules.padsWidths && width % layout.tp != 0)
      return "needs a tp that divides the weights' width of " +
             to_string(width);
  if (!rules.padsTables && traits.tableRows % layout.tp != 0)
    return "needs a tp that divides the vocabulary of " +
           to_string(traits.tableRows);
  // Under `cp` a device takes a piece from each end of the sequence.
  int64_t pieces =
      (layout.cp > 1 ? 2 * layout.cp : 1) * (layout.sp ? layout.tp : 1);
  if (rules.splitsEvenly && traits.sequence % pieces != 0)
    return "cannot cut a sequence of " + to_string(traits.sequence) + " into " +
           to_string(pieces) + " equal pieces";
  return std::nullopt;
}

Objection checkExperts(const Rules &rules, const Traits &traits,
                       const Layout &layout) {
  using enum Rules::Experts;
  if (rules.experts == WithSp && traits.experts > 0 && layout.tp > 1 &&
      !layout.sp)
    return "has tp for a model with experts only with sp=on";
  if (rules.experts == WithoutTp && layout.ep > 1 && layout.tp > 1)
    return "has no ep together with tp";
  return std::nullopt;
}

Objection checkPipeline(const Rules &rules, const Traits &traits,
                        const Layout &layout) {
  if (layout.pp == 1)
    return std::nullopt;
  int64_t microBatches = traits.batch / (layout.dp * layout.micro);
  if (rules.fillsPipeline && microBatches < layout.pp - 1)
    return "needs at least " + to_string(layout.pp - 1) +
           " micro-batches for pp=" + to_string(layout.pp);
  if (rules.fillsEachStage && layout.schedule == ScheduleKind::OneFOneB &&
      microBatches < layout.pp)
    return "needs at least " + to_string(layout.pp) +
           " micro-batches for pp=" + to_string(layout.pp);
  if (!rules.hasStages && !layout.stages.empty() &&
      std::ranges::max(layout.stages) > std::ranges::min(layout.stages) + 1)
    return "has no stages that differ by more than a layer: it cuts them "
           "itself";
  if (rules.interleavesInGroups && layout.chunks > 1 &&
      microBatches % layout.pp != 0)
    return "interleaves only a multiple of " + to_string(layout.pp) +
           " micro-batches, not " + to_string(microBatches);
  if (!rules.tiesStages && traits.hasTiedParameter)
    return "has no pp for a model with tied weights";
  return std::nullopt;
}

/// The size of these factors of a weight, for one expert.
int64_t extentOf(const Decision &decision, const std::string &names) {
  int64_t size = 1;
  for (const Factor &factor : decision.factors)
    if (factor.name != decision.banked &&
        names.find(factor.name) != std::string::npos)
      size *= factor.size;
  return size;
}

} // namespace

Traits traitsOf(const Program &program) {
  Traits traits;
  traits.batch = program.batch;
  traits.sequence = program.sequence;
  traits.experts = program.experts;
  for (const Op &op : program.ops) {
    if (op.kind != Op::Kind::Attention || op.backward)
      continue;
    // Between the batch and sequence, and the heads' own dimension.
    auto headsOf = [&](int operand) {
      const Shape &shape = program.tensors[op.operands[operand]].shape;
      return elementsOf(Shape(shape.begin() + 2, shape.end() - 1));
    };
    Traits::Heads heads{headsOf(0), headsOf(1)};
    if (std::ranges::count(traits.heads, heads) == 0)
      traits.heads.push_back(heads);
  }
  std::set<int64_t> columns, rows;
  for (const Decision &decision : program.decisions) {
    if (decision.weightOp < 0)
      continue;
    int64_t from = extentOf(decision, decision.rows);
    if (program.ops[decision.weightOp].kind == Op::Kind::Lookup) {
      traits.tableRows = std::max(traits.tableRows, from);
      continue;
    }
    rows.insert(from);
    columns.insert(extentOf(decision, decision.columns));
  }
  std::ranges::set_intersection(columns, rows,
                                std::back_inserter(traits.widths));
  traits.hasTiedParameter =
      std::ranges::any_of(program.parameters, [](const Parameter &parameter) {
        return !parameter.uses.empty() &&
               parameter.uses.front().block != parameter.uses.back().block;
      });
  return traits;
}

std::optional<std::string> whyCannotRun(const Framework &framework,
                                        const Traits &traits,
                                        const Layout &layout) {
  Objection objection = checkKeys(framework.rules, layout);
  for (auto check : {checkSplits, checkExperts, checkPipeline})
    if (!objection)
      objection = check(framework.rules, traits, layout);
  if (!objection)
    return std::nullopt;
  const std::string &name = framework.name;
  return name.substr(0, name.find(',')) + " " + *objection;
}

} // namespace kerf::planner
