// One block in the model's own terms: a node for each of its ops, and for each
// collective between them.

#ifndef KERF_COMPILER_REPORT_BLOCKGRAPH_H
#define KERF_COMPILER_REPORT_BLOCKGRAPH_H

#include "compiler/report/Replay.h"

#include <set>

namespace kerf::report {

struct BlockGraph {
  struct Tensor {
    Shape shape;
    Sharding sharding;
    /// On one device.
    int64_t bytes = 0;
    /// Its index in the program, if it is a parameter.
    int parameter = -1;

    bool operator==(const Tensor &) const = default;
  };
  struct Node {
    std::string name;
    Phase phase = Phase::Forward;
    /// The earlier nodes whose results it reads.
    std::set<size_t> inputs;
    /// The parameters that it reads or adds to the gradient of, and what others
    /// read of it.
    std::vector<Tensor> weights, results;
    /// For one micro-batch.
    planner::Price price;

    // Of a collective.
    Axes axes;
    int64_t bufferBytes = 0;
    /// Its time beyond `price`, which kernels hide.
    double hiddenSeconds = 0;
  };
  /// Forward, then backward.
  std::vector<Node> nodes;
};

/// `rms_norm`, or `all-reduce`.
std::string nameOf(const planner::Trace::Step &step,
                   const planner::Program &program);

BlockGraph graphOf(const Replay &replay, size_t block);

} // namespace kerf::report

#endif // KERF_COMPILER_REPORT_BLOCKGRAPH_H
