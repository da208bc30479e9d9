#include "passes/planner/search/Elimination.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>

namespace kerf::planner {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

class Eliminator {
public:
  Eliminator(const std::vector<int> &sizes, std::vector<CostTable> given)
      : sizes(sizes), tablesOf(sizes.size()), width(sizes.size()) {
    for (CostTable &table : given)
      add(std::move(table));
    for (int variable = 0; variable < std::ssize(sizes); ++variable)
      requeue(variable);
  }

  std::optional<std::vector<int>> run(size_t mostEntries) && {
    while (!queue.empty()) {
      if (queue.begin()->first <= static_cast<double>(mostEntries))
        eliminate(queue.begin()->second);
      else
        fix(queue.rbegin()->second);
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
  /// A variable's best value, for each assignment of those that outlast it.
  struct Step {
    int variable;
    std::vector<int> neighbours, best;
  };

  void add(CostTable table) {
    std::erase_if(table.variables,
                  [&](int variable) { return sizes[variable] == 1; });
    if (table.variables.empty()) {
      constant += table.costs.front();
      return;
    }
    for (int variable : table.variables)
      tablesOf[variable].insert(tables.size());
    tables.push_back(std::move(table));
  }

  /// Takes away the tables that mention a variable, and the variable with them.
  std::vector<CostTable> take(int variable) {
    queue.erase({width[variable], variable});
    std::vector<CostTable> taken;
    for (size_t index : std::set(tablesOf[variable])) {
      for (int other : tables[index].variables)
        tablesOf[other].erase(index);
      taken.push_back(std::move(tables[index]));
    }
    return taken;
  }

  std::vector<int> neighboursOf(int variable) const {
    std::set<int> neighbours;
    for (size_t index : tablesOf[variable])
      neighbours.insert(tables[index].variables.begin(),
                        tables[index].variables.end());
    neighbours.erase(variable);
    return {neighbours.begin(), neighbours.end()};
  }

  void requeue(int variable) {
    queue.erase({width[variable], variable});
    width[variable] = 1;
    for (int neighbour : neighboursOf(variable))
      width[variable] *= sizes[neighbour];
    queue.emplace(width[variable], variable);
  }

  size_t strideOf(const CostTable &table, int variable) const {
    size_t stride = 1;
    for (int other : table.variables | std::views::reverse) {
      if (other == variable)
        return stride;
      stride *= sizes[other];
    }
    return 0;
  }

  void eliminate(int variable) {
    Step step{variable, neighboursOf(variable), {}};
    std::vector<CostTable> taken = take(variable);
    size_t count = step.neighbours.size();
    // For each table: its strides along the neighbours and then the variable.
    std::vector<std::vector<size_t>> strides(taken.size());
    for (size_t t = 0; t < taken.size(); ++t) {
      for (int neighbour : step.neighbours)
        strides[t].push_back(strideOf(taken[t], neighbour));
      strides[t].push_back(strideOf(taken[t], variable));
    }

    CostTable merged{step.neighbours, {}};
    std::vector<int> digits(count);
    std::vector<size_t> bases(taken.size());
    std::vector<double> sums(sizes[variable]);
    for (bool more = true; more;) {
      std::ranges::fill(sums, 0);
      for (size_t t = 0; t < taken.size(); ++t)
        for (size_t value = 0; value < sums.size(); ++value)
          sums[value] += taken[t].costs[bases[t] + value * strides[t][count]];
      // Sums that differ only by rounding count as equal.
      size_t best = 0;
      for (size_t value = 1; value < sums.size(); ++value)
        if (sums[value] * (1 + 1e-12) < sums[best])
          best = value;
      merged.costs.push_back(sums[best]);
      step.best.push_back(static_cast<int>(best));

      more = false;
      for (size_t d = count; d-- > 0 && !more;) {
        int size = sizes[step.neighbours[d]];
        more = ++digits[d] < size;
        digits[d] %= size;
        for (size_t t = 0; t < taken.size(); ++t)
          bases[t] = more ? bases[t] + strides[t][d]
                          : bases[t] - strides[t][d] * (size - 1);
      }
    }
    add(std::move(merged));
    finish(std::move(step));
  }

  void fix(int variable) {
    std::vector<int> neighbours = neighboursOf(variable);
    std::vector<CostTable> taken = take(variable);
    auto restrict = [&](const CostTable &table, size_t value) {
      CostTable rest{table.variables, {}};
      std::erase(rest.variables, variable);
      size_t stride = strideOf(table, variable);
      for (size_t entry = 0; entry < table.costs.size(); ++entry)
        if (entry / stride % sizes[variable] == value)
          rest.costs.push_back(table.costs[entry]);
      return rest;
    };
    std::vector<double> bounds(sizes[variable]);
    for (size_t value = 0; value < bounds.size(); ++value)
      for (const CostTable &table : taken)
        bounds[value] += std::ranges::min(restrict(table, value).costs);
    auto best =
        static_cast<int>(std::ranges::min_element(bounds) - bounds.begin());
    for (const CostTable &table : taken)
      add(restrict(table, best));
    steps.push_back({variable, {}, {best}});
    for (int neighbour : neighbours)
      requeue(neighbour);
  }

  void finish(Step step) {
    for (int neighbour : step.neighbours)
      requeue(neighbour);
    steps.push_back(std::move(step));
  }

  const std::vector<int> &sizes;
  std::vector<CostTable> tables;
  std::vector<std::set<size_t>> tablesOf;
  double constant = 0;
  /// The entries of the table that eliminating each variable would make.
  std::vector<double> width;
  std::set<std::pair<double, int>> queue;
  std::vector<Step> steps;
};

} // namespace

std::optional<std::vector<int>> minimize(const std::vector<int> &domainSizes,
                                         std::vector<CostTable> tables,
                                         size_t mostEntries) {
  return Eliminator(domainSizes, std::move(tables)).run(mostEntries);
}

} // namespace kerf::planner
