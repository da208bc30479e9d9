#include "passes/planner/search/Elimination.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/Allocator.h"

#include <algorithm>
#include <limits>
#include <queue>
#include <ranges>
#include <utility>

namespace kerf::planner {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

using Variables = llvm::SmallVector<int, 4>;

class Eliminator {
public:
  Eliminator(const std::vector<int> &sizes,
             std::span<const CostTable *const> given)
      : sizes(sizes), tablesOf(sizes.size()), widths(sizes.size()) {
    tables.reserve(given.size() + sizes.size());
    steps.reserve(sizes.size());
    for (const CostTable *table : given)
      add({{table->variables.begin(), table->variables.end()},
           table->costs.data()});
    for (int variable = 0; variable < std::ssize(sizes); ++variable)
      if (sizes[variable] > 1)
        requeue(variable);
  }

  std::optional<std::vector<int>> run(size_t mostEntries) && {
    while (!queue.empty()) {
      auto [width, variable] = queue.top();
      if (width != widths[variable]) {
        queue.pop();
      } else if (width <= static_cast<double>(mostEntries)) {
        queue.pop();
        eliminate(variable);
      } else {
        fix(static_cast<int>(std::ranges::max_element(widths) -
                             widths.begin()));
      }
    }
    if (constant == kInfinity)
      return std::nullopt;
    std::vector<int> values(sizes.size());
    for (const Step &step : steps | std::views::reverse) {
      size_t entry = 0;
      for (int neighbour : step.neighbours)
        entry = entry * sizes[neighbour] + values[neighbour];
      values[step.variable] = step.best[entry];
    }
    return values;
  }

private:
  struct Table {
    Variables variables;
    const double *costs;
  };
  using Tables = llvm::SmallVector<size_t, 8>;
  /// A variable's best value, for each assignment of those that outlast it.
  struct Step {
    int variable;
    Variables neighbours;
    int *best;
  };

  size_t entriesOf(const Variables &variables) const {
    size_t entries = 1;
    for (int variable : variables)
      entries *= sizes[variable];
    return entries;
  }

  void add(Table table) {
    llvm::erase_if(table.variables,
                   [&](int variable) { return sizes[variable] == 1; });
    if (table.variables.empty()) {
      constant += *table.costs;
      return;
    }
    for (int variable : table.variables)
      tablesOf[variable].push_back(tables.size());
    tables.push_back(std::move(table));
  }

  /// Takes away the tables that mention a variable, and the variable with them.
  Tables take(int variable) {
    widths[variable] = 0;
    Tables taken = std::move(tablesOf[variable]);
    for (size_t index : taken)
      for (int other : tables[index].variables)
        llvm::erase(tablesOf[other], index);
    return taken;
  }

  Variables neighboursOf(int variable) const {
    Variables neighbours;
    for (size_t index : tablesOf[variable])
      for (int other : tables[index].variables)
        if (other != variable && !llvm::is_contained(neighbours, other))
          neighbours.push_back(other);
    return neighbours;
  }

  void requeue(int variable) {
    double width = 1;
    for (int neighbour : neighboursOf(variable))
      width *= sizes[neighbour];
    if (std::exchange(widths[variable], width) != width)
      queue.emplace(width, variable);
  }

  size_t strideOf(const Table &table, int variable) const {
    size_t stride = 1;
    for (int other : table.variables | std::views::reverse) {
      if (other == variable)
        return stride;
      stride *= sizes[other];
    }
    return 0;
  }

  void eliminate(int variable) {
    Variables neighbours = neighboursOf(variable);
    size_t count = neighbours.size(), entries = entriesOf(neighbours);
    struct Cursor {
      const double *row;
      size_t stride;
      llvm::SmallVector<size_t, 4> neighbourStrides;
    };
    llvm::SmallVector<Cursor, 8> cursors;
    for (size_t index : take(variable)) {
      const Table &table = tables[index];
      cursors.push_back({table.costs, strideOf(table, variable), {}});
      for (int neighbour : neighbours)
        cursors.back().neighbourStrides.push_back(strideOf(table, neighbour));
    }

    auto *merged = memory.Allocate<double>(entries);
    auto *bests = memory.Allocate<int>(entries);
    Variables digits(count);
    for (size_t entry = 0; entry < entries; ++entry) {
      for (int value = 0; value < sizes[variable]; ++value) {
        double sum = 0;
        for (const Cursor &cursor : cursors)
          sum += cursor.row[value * cursor.stride];
        // Sums that differ only by rounding count as equal.
        if (value == 0 || sum * (1 + 1e-12) < merged[entry]) {
          merged[entry] = sum;
          bests[entry] = value;
        }
      }
      for (size_t d = count; d-- > 0;) {
        int size = sizes[neighbours[d]];
        bool wraps = ++digits[d] == size;
        for (Cursor &cursor : cursors)
          cursor.row =
              wraps ? cursor.row - cursor.neighbourStrides[d] * (size - 1)
                    : cursor.row + cursor.neighbourStrides[d];
        if (!wraps)
          break;
        digits[d] = 0;
      }
    }
    add({neighbours, merged});
    for (int neighbour : neighbours)
      requeue(neighbour);
    steps.push_back({variable, std::move(neighbours), bests});
  }

  /// The part of a table in which a variable has this value.
  Table restrict(const Table &table, int variable, size_t value) {
    Variables others = table.variables;
    llvm::erase(others, variable);
    size_t stride = strideOf(table, variable), entries = entriesOf(others);
    auto *costs = memory.Allocate<double>(entries);
    for (size_t entry = 0; entry < entries; ++entry)
      costs[entry] =
          table.costs[(entry / stride * sizes[variable] + value) * stride +
                      entry % stride];
    return {std::move(others), costs};
  }

  void fix(int variable) {
    Variables neighbours = neighboursOf(variable);
    Tables taken = take(variable);
    std::vector<double> bounds(sizes[variable]);
    for (size_t value = 0; value < bounds.size(); ++value)
      for (size_t index : taken) {
        Table rest = restrict(tables[index], variable, value);
        bounds[value] += *std::min_element(
            rest.costs, rest.costs + entriesOf(rest.variables));
      }
    auto *best = memory.Allocate<int>();
    *best = static_cast<int>(std::ranges::min_element(bounds) - bounds.begin());
    for (size_t index : taken)
      add(restrict(tables[index], variable, *best));
    steps.push_back({variable, {}, best});
    for (int neighbour : neighbours)
      requeue(neighbour);
  }

  const std::vector<int> &sizes;
  llvm::BumpPtrAllocator memory;
  std::vector<Table> tables;
  std::vector<Tables> tablesOf;
  double constant = 0;
  /// The entries of the table that eliminating each variable would make; 0 once
  /// it is gone.
  std::vector<double> widths;
  /// An entry whose width has changed since is passed over.
  std::priority_queue<std::pair<double, int>,
                      std::vector<std::pair<double, int>>, std::greater<>>
      queue;
  std::vector<Step> steps;
};

} // namespace

std::optional<std::vector<int>>
minimize(const std::vector<int> &domainSizes,
         std::span<const CostTable *const> tables, size_t mostEntries) {
  return Eliminator(domainSizes, tables).run(mostEntries);
}

} // namespace kerf::planner
