#include "passes/planner/input/Words.h"

#include <algorithm>
#include <cctype>
#include <charconv>

namespace kerf {

std::string trim(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos)
    return {};
  return std::string(
      text.substr(first, text.find_last_not_of(kSpace) - first + 1));
}

std::string lowercase(std::string_view text) {
  std::string lower(text);
  for (char &letter : lower)
    letter =
        static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

Words split(std::string_view text, char separator) {
  Words pieces;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

std::string joinWords(const Words &words, std::string_view separator) {
  std::string text;
  for (size_t i = 0; i < words.size(); ++i)
    text.append(i ? separator : "").append(words[i]);
  return text;
}

std::string either(const Words &choices) {
  if (choices.size() < 2)
    return joinWords(choices, "");
  return joinWords({choices.begin(), choices.end() - 1}, ", ") + " or " +
         choices.back();
}

std::string counted(int64_t count, const std::string &noun) {
  std::string plural = noun.ends_with("ch") ? "es" : "s";
  return std::to_string(count) + " " + noun + (count == 1 ? "" : plural);
}

std::optional<int64_t> parseInteger(std::string_view text) {
  int64_t value = 0;
  auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size())
    return std::nullopt;
  return value;
}

/// Insertions, deletions, replacements and swaps of neighbours.
static size_t editDistance(const std::string &a, const std::string &b) {
  std::vector cost(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i)
    for (size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = i + j;
        continue;
      }
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] != b[j - 1])});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
    }
  return cost[a.size()][b.size()];
}

std::string suggest(std::string_view word, const Words &choices) {
  constexpr size_t kMostEdits = 3, kShortestStem = 4;
  std::string typed = lowercase(word);
  size_t least = std::clamp<size_t>(word.size() / 3, 1, kMostEdits);
  Words closest;
  for (const std::string &choice : choices) {
    if (typed.size() > choice.size() + kMostEdits)
      continue;
    size_t distance = editDistance(typed, lowercase(choice));
    if (distance < least)
      closest.clear();
    if (distance <= least) {
      least = distance;
      closest.push_back("'" + choice + "'");
    }
  }
  // `microbatch` for `micro`, and `num_devices` for `devices`.
  std::string stem;
  for (const std::string &choice : choices)
    if (choice.size() >= std::max(kShortestStem, stem.size() + 1) &&
        typed.find(lowercase(choice)) != std::string::npos)
      stem = choice;
  if (closest.empty() && !stem.empty())
    closest.push_back("'" + stem + "'");
  if (closest.empty())
    return "use " + either(choices);
  return "did you mean " + either(closest) + "?";
}

} // namespace kerf
