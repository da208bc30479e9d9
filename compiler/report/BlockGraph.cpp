#include "compiler/report/BlockGraph.h"

#include <algorithm>

namespace kerf::report {
namespace {

using planner::Op;
using planner::Trace;
using Node = BlockGraph::Node;
using Tensor = BlockGraph::Tensor;

/// By `ReshardStep::Kind`.
constexpr std::array kMoveNames = {
    "slice",      "make partial", "all-gather", "reduce-scatter",
    "all-reduce", "all-to-all",   "permute"};

void addOnce(std::vector<Tensor> &tensors, const Tensor &tensor) {
  if (!std::ranges::count(tensors, tensor))
    tensors.push_back(tensor);
}

/// Joins the steps of one decision into a node, and looks through views.
class GraphReader {
public:
  GraphReader(const Replay &replay, size_t block)
      : program(replay.program),
        trace(traceRoutine(replay.model.catalog,
                           program.routines[program.blocks[block].routine],
                           replay.model.cuts)),
        sources(trace.values.size()) {
    for (const Trace::Step &step : replay.traceOf(block).steps)
      if (step.move)
        exposedSeconds.try_emplace(step.writes.front(),
                                   step.price.communicationSeconds);
    for (int i = 0; i < std::ssize(program.parameters); ++i)
      for (const planner::Parameter::Use &use : program.parameters[i].uses)
        if (use.block == static_cast<int>(block))
          parameters[program.ops[use.op].decision] = i;
  }

  BlockGraph run() && {
    for (const Trace::Step &step : trace.steps)
      visit(step);
    for (const std::vector<int> *returned : {&trace.results, &trace.gradients})
      for (int value : *returned)
        expose(sources[value]);
    return std::move(graph);
  }

private:
  /// Where a value comes from. A parameter has no node.
  struct Source {
    std::optional<size_t> node;
    std::optional<Tensor> tensor;
  };

  std::optional<Tensor> tensorOf(int value) const {
    const planner::Form *form = trace.values[value].form;
    if (!form)
      return std::nullopt;
    return Tensor{form->tensor->shape, form->sharding, form->bytes};
  }

  size_t addNode(std::string name, Phase phase) {
    Node &node = graph.nodes.emplace_back();
    node.name = std::move(name);
    node.phase = phase;
    lastDecision = -1;
    return graph.nodes.size() - 1;
  }

  void expose(const Source &source) {
    if (source.node && source.tensor)
      addOnce(graph.nodes[*source.node].results, *source.tensor);
  }

  void addArgument(int index, Phase phase) {
    const Trace::Value &value = trace.values[index];
    Source &source = sources[index];
    if (!value.isArgument || source.tensor)
      return;
    source.tensor = tensorOf(index);
    auto parameter = parameters.find(program.ops[value.entry].decision);
    if (value.kind != Trace::Value::Kind::Parameter)
      source.node =
          addNode(phase == Phase::Forward ? "input" : "gradient in", phase);
    else if (source.tensor && parameter != parameters.end())
      source.tensor->parameter = parameter->second;
  }

  size_t addMove(const Trace::Step &step) {
    size_t index = addNode(nameOf(step, program), step.phase);
    Node &node = graph.nodes[index];
    int read = step.reads.front(), written = step.writes.front();
    node.price = step.price;
    if (step.move->communicates) {
      node.axes = step.move->axes;
      node.bufferBytes =
          std::max(trace.values[read].bytes, trace.values[written].bytes);
      if (auto exposed = exposedSeconds.find(written);
          exposed != exposedSeconds.end())
        node.price.communicationSeconds = exposed->second;
      node.hiddenSeconds =
          std::max(0.0, step.price.communicationSeconds + step.discountSeconds -
                            node.price.communicationSeconds);
    }
    // A view may have changed the shape since the source made it.
    if (std::optional<Tensor> before =
            trace.values[read].form ? tensorOf(read) : sources[read].tensor)
      sources[written].tensor =
          Tensor{before->shape, step.move->result, trace.values[written].bytes};
    return index;
  }

  size_t addOp(const Trace::Step &step) {
    int decision = program.ops[step.op].decision;
    if (decision != lastDecision || graph.nodes.back().phase != step.phase)
      addNode(nameOf(step, program), step.phase);
    lastDecision = decision;
    graph.nodes.back().price += step.price;
    return graph.nodes.size() - 1;
  }

  /// Gives it to the node that made the gradient, if there is one.
  bool foldAccumulate(const Trace::Step &step) {
    const Source &source = sources[step.reads.front()];
    auto parameter = parameters.find(program.ops[step.accumulatesFor].decision);
    if (!source.node || !source.tensor || parameter == parameters.end() ||
        graph.nodes[*source.node].phase != step.phase)
      return false;
    Node &node = graph.nodes[*source.node];
    node.price += step.price;
    Tensor gradient = *source.tensor;
    gradient.parameter = parameter->second;
    if (!std::ranges::count(node.weights, gradient.parameter,
                            &Tensor::parameter))
      node.weights.push_back(std::move(gradient));
    return true;
  }

  void visit(const Trace::Step &step) {
    for (int value : step.reads)
      addArgument(value, step.phase);
    if (step.accumulatesFor >= 0 && foldAccumulate(step))
      return;
    bool isView = step.op >= 0 && program.ops[step.op].kind == Op::Kind::View;
    if (step.price.seconds() == 0 && !step.move &&
        (isView || step.reads.empty())) {
      for (int value : step.writes)
        sources[value] =
            step.reads.empty() ? Source() : sources[step.reads.front()];
      return;
    }

    size_t index = step.move ? addMove(step) : addOp(step);
    Node &node = graph.nodes[index];
    for (int value : step.reads) {
      const Source &source = sources[value];
      if (source.tensor && source.tensor->parameter >= 0)
        addOnce(node.weights, *source.tensor);
      if (!source.node || *source.node == index)
        continue;
      expose(source);
      if (graph.nodes[*source.node].phase == step.phase)
        node.inputs.insert(*source.node);
    }
    for (int value : step.writes)
      sources[value] = {index,
                        step.move ? sources[value].tensor : tensorOf(value)};
  }

  const planner::Program &program;
  const Trace trace;
  std::vector<Source> sources;
  /// By the decision that takes each into the block.
  std::map<int, int> parameters;
  /// What is left of each move once it runs beside kernels, by its result.
  std::map<int, double> exposedSeconds;
  /// That of the last node, if more of its ops may join it.
  int lastDecision = -1;
  BlockGraph graph;
};

} // namespace

std::string nameOf(const Trace::Step &step, const planner::Program &program) {
  if (step.move)
    return kMoveNames[static_cast<size_t>(step.move->kind)];
  if (step.op < 0)
    return "copy";
  // The derivative of a value that several ops share adds up their gradients.
  const std::string &name =
      program.decisions[program.ops[step.op].decision].name;
  return name == "share" ? "add gradients" : name;
}

BlockGraph graphOf(const Replay &replay, size_t block) {
  return GraphReader(replay, block).run();
}

} // namespace kerf::report
