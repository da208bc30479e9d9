// JSON text that a person may have written: it may have comments, and a key
// twice is an error.

#ifndef KERF_PASSES_PLANNER_INPUT_JSONTEXT_H
#define KERF_PASSES_PLANNER_INPUT_JSONTEXT_H

#include "passes/planner/input/JsonObject.h"

namespace kerf {

/// Throws `InputError`, which names `source`.
Json parseJson(const std::string &text, const std::string &source);

/// A value, short enough for one line of an error.
std::string show(const Json &value);

} // namespace kerf

#endif // KERF_PASSES_PLANNER_INPUT_JSONTEXT_H
