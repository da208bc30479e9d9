// Writes values so that a shell, Python or YAML reads them back as they are.

#ifndef KERF_COMPILER_EXPORT_SYNTAX_H
#define KERF_COMPILER_EXPORT_SYNTAX_H

#include "passes/planner/input/JsonObject.h"

namespace kerf::exporter {

std::string quoteForShell(const std::string &word);

/// An array for Bash, with a line for each flag and its value.
std::string toShellArray(const std::string &name, const Words &arguments);

/// `PREFIXsection.key = value`, for each key of each section.
std::string toPythonAssignments(const std::string &prefix,
                                const Json &sections);

/// For sections of plain values.
std::string toYaml(const Json &sections);

} // namespace kerf::exporter

#endif // KERF_COMPILER_EXPORT_SYNTAX_H
