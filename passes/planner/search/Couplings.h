// Which decisions bear on each other's cost, and how often. It is the same
// under every layout.

#ifndef KERF_PASSES_PLANNER_SEARCH_COUPLINGS_H
#define KERF_PASSES_PLANNER_SEARCH_COUPLINGS_H

#include "passes/planner/Program.h"

namespace kerf::planner {

struct Couplings {
  explicit Couplings(const Program &program);

  struct Use {
    int op = 0, operand = 0;
  };
  /// A tensor and its uses by one decision, which share their reshards.
  struct Edge {
    int tensor = 0;
    std::vector<Use> uses;
    /// How often a micro-batch passes it.
    double calls = 0;
    /// Whether the forward pass keeps it for the backward pass.
    bool isSaved = false;
    /// Its entry in `scopes`.
    size_t scope = 0;
  };
  /// A parameter that a decision takes in, and how many like it.
  struct Intake {
    int decision = 0;
    const Parameter *parameter = nullptr;
    double count = 0;
  };

  /// The decisions that each table of costs is about: first each alone, as a
  /// pair with itself.
  std::vector<std::pair<int, int>> scopes;
  /// For each routine.
  std::vector<double> calls;
  std::vector<Edge> edges;
  std::vector<Intake> intakes;
  /// The scopes of decisions that take in the same parameter.
  std::vector<size_t> ties;
  /// If all layers call one routine and no other block does, the scopes inside
  /// it.
  std::vector<size_t> layerScopes;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_SEARCH_COUPLINGS_H
