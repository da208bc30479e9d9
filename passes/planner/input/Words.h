// Takes apart what a user typed, and words the answer when it is wrong.

#ifndef KERF_PASSES_PLANNER_INPUT_WORDS_H
#define KERF_PASSES_PLANNER_INPUT_WORDS_H

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kerf {

using Words = std::vector<std::string>;

std::string trim(std::string_view text);
std::string lowercase(std::string_view text);
/// The pieces between separators, trimmed. Empty pieces are kept.
Words split(std::string_view text, char separator);
std::string joinWords(const Words &words, std::string_view separator);
/// `a, b or c`
std::string either(const Words &choices);
/// `1 layer`, `2 layers`
std::string counted(int64_t count, const std::string &noun);

/// Nothing, unless all of `text` is a whole number.
std::optional<int64_t> parseInteger(std::string_view text);

/// `did you mean 'micro'?` if a choice is close to `word`, else `use a, b or
/// c`.
std::string suggest(std::string_view word, const Words &choices);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_WORDS_H
