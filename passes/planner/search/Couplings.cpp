#include "passes/planner/search/Couplings.h"

#include <algorithm>
#include <set>

namespace kerf::planner {

static std::vector<Couplings::Edge>
listEdges(const Program &program, const std::vector<double> &calls) {
  std::vector<Couplings::Edge> edges;
  for (size_t routine = 0; routine < calls.size(); ++routine) {
    std::map<std::pair<int, int>, std::vector<Couplings::Use>>
        byTensorAndDecision;
    for (int index : program.routines[routine].ops) {
      const Op &op = program.ops[index];
      for (int i = 0; i < std::ssize(op.operands); ++i)
        if (program.tensors[op.operands[i]].op >= 0)
          byTensorAndDecision[{op.operands[i], op.decision}].push_back(
              {index, i});
    }
    for (auto &[key, uses] : byTensorAndDecision) {
      const Tensor &tensor = program.tensors[key.first];
      bool isSaved = program.ops[uses.back().op].backward &&
                     !program.ops[tensor.op].backward &&
                     tensor.role == Tensor::Role::Stored;
      edges.push_back({key.first, std::move(uses), calls[routine], isSaved});
    }
  }

  std::map<std::tuple<int, int, int>, double> transfers;
  for (const BlockKind &kind : program.kinds)
    for (const Transfer &transfer : kind.transfers)
      transfers[{transfer.tensor, transfer.op, transfer.operand}] +=
          real(kind.count);
  for (const auto &[transfer, count] : transfers) {
    auto [tensor, op, operand] = transfer;
    edges.push_back({tensor, {{op, operand}}, count});
  }
  return edges;
}

static std::vector<size_t>
findLayerScopes(const Program &program,
                const std::vector<std::pair<int, int>> &scopes) {
  int routine = std::ranges::find_if(program.blocks, &Block::isLayer)->routine;
  if (std::ranges::any_of(program.blocks, [&](const Block &block) {
        return block.isLayer != (block.routine == routine);
      }))
    return {};
  std::vector<bool> isInside(program.decisions.size());
  for (int op : program.routines[routine].ops)
    isInside[program.ops[op].decision] = true;
  std::vector<size_t> inside;
  for (size_t i = 0; i < scopes.size(); ++i)
    if (isInside[scopes[i].first] && isInside[scopes[i].second])
      inside.push_back(i);
  return inside;
}

Couplings::Couplings(const Program &program) : calls(program.routines.size()) {
  std::map<std::pair<int, int>, size_t> known;
  auto scopeOf = [&](int first, int second) {
    auto [entry, isNew] = known.try_emplace({first, second}, scopes.size());
    if (isNew)
      scopes.push_back(entry->first);
    return entry->second;
  };
  auto decisionOf = [&](int op) { return program.ops[op].decision; };
  for (int decision = 0; decision < std::ssize(program.decisions); ++decision)
    scopeOf(decision, decision);

  for (const Block &block : program.blocks)
    ++calls[block.routine];
  edges = listEdges(program, calls);
  for (Edge &edge : edges)
    edge.scope = scopeOf(decisionOf(program.tensors[edge.tensor].op),
                         decisionOf(edge.uses.front().op));

  std::map<int, Intake> byDecision;
  std::set<size_t> tied;
  for (const Parameter &parameter : program.parameters) {
    if (parameter.uses.empty())
      continue;
    int first = decisionOf(parameter.uses.front().op);
    ++byDecision.try_emplace(first, Intake{first, &parameter})
          .first->second.count;
    for (const Parameter::Use &use : parameter.uses)
      if (decisionOf(use.op) != first)
        tied.insert(scopeOf(first, decisionOf(use.op)));
  }
  for (const auto &[decision, intake] : byDecision)
    intakes.push_back(intake);
  ties.assign(tied.begin(), tied.end());
  layerScopes = findLayerScopes(program, scopes);
}

} // namespace kerf::planner
