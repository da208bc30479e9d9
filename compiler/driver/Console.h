// Where a command's results and remarks go.

#ifndef KERF_COMPILER_DRIVER_CONSOLE_H
#define KERF_COMPILER_DRIVER_CONSOLE_H

#include <nlohmann/json_fwd.hpp>

#include <string>

namespace kerf::driver {

/// To standard output. Throws `Failure` if that cannot be written.
void print(const std::string &text);

// One line on standard error.
void printNote(const std::string &message);
void printError(const std::string &message);

/// The file appears whole or not at all.
void writeTextFile(const std::string &path, const std::string &text);

/// With a line for each member of the object, and for each of their members.
std::string toText(const nlohmann::ordered_json &json);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_CONSOLE_H
