// All that a framework's rules ask of a model and its batch. A plan file keeps
// it, so that `kerf export` applies the rules of the search without the model.

#ifndef KERF_PASSES_PLANNER_COST_TRAITS_H
#define KERF_PASSES_PLANNER_COST_TRAITS_H

#include <cstdint>
#include <vector>

namespace kerf::planner {

/// A size is 0 if the model has no such thing.
struct Traits {
  struct Heads {
    int64_t queries = 1, keys = 1;

    bool operator==(const Heads &) const = default;
  };
  int64_t batch = 1, sequence = 0;
  /// Of each distinct attention.
  std::vector<Heads> heads;
  /// The sizes that one weight maps to and another maps from, which is where
  /// `1d` splits them.
  std::vector<int64_t> widths;
  /// Of the largest table that is looked up.
  int64_t tableRows = 0;
  /// As `Program::experts`.
  int64_t experts = 0;
  bool hasTiedParameter = false;
};

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_COST_TRAITS_H
