#include "passes/prepare/Runs.h"

#include <algorithm>
#include <ranges>
#include <set>

namespace kerf {
namespace {

/// Compares any two substrings in constant time.
class Substrings {
public:
  explicit Substrings(std::span<const uint64_t> tokens) {
    for (uint64_t token : tokens) {
      prefixes.push_back((times(prefixes.back(), kBase) + token % kPrime) %
                         kPrime);
      powers.push_back(times(powers.back(), kBase));
    }
  }

  bool areEqual(int64_t first, int64_t second, int64_t length) const {
    return hash(first, length) == hash(second, length);
  }

private:
  static constexpr uint64_t kPrime = (uint64_t{1} << 61) - 1;
  static constexpr uint64_t kBase = 0x1b873593cc9e2d51;

  static uint64_t times(uint64_t a, uint64_t b) {
    return static_cast<uint64_t>(static_cast<__uint128_t>(a) * b % kPrime);
  }
  uint64_t hash(int64_t at, int64_t length) const {
    return (prefixes[at + length] + kPrime -
            times(prefixes[at], powers[length])) %
           kPrime;
  }

  std::vector<uint64_t> prefixes = {0}, powers = {1};
};

/// The greatest length up to `most` that passes `test`, as all below it do.
template <typename Test>
int64_t longest(int64_t most, Test test) {
  auto lengths = std::views::iota(int64_t{1}, most + 1);
  return std::ranges::partition_point(lengths, test) - lengths.begin();
}

} // namespace

std::vector<Run> findRuns(std::span<const uint64_t> tokens) {
  int64_t size = std::ssize(tokens);
  Substrings text(tokens);
  std::vector<Run> runs;
  std::set<std::pair<int64_t, int64_t>> known;
  // A run holds two neighbouring multiples of its period, and grows from them.
  for (int64_t period = 1; 2 * period <= size; ++period)
    for (int64_t at = 0; at + period < size; at += period) {
      int64_t next = at + period;
      if (tokens[at] != tokens[next])
        continue;
      int64_t before = longest(at, [&](int64_t length) {
        return text.areEqual(at - length, next - length, length);
      });
      int64_t after = longest(size - next, [&](int64_t length) {
        return text.areEqual(at, next, length);
      });
      Run run{at - before, next + after, period};
      if (run.repeats() >= 2 && known.emplace(run.begin, run.end).second)
        runs.push_back(run);
      at += (after - 1) / period * period;
    }
  return runs;
}

} // namespace kerf
