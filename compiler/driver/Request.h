// A command's flags, checked and with their defaults filled in.

#ifndef KERF_COMPILER_DRIVER_REQUEST_H
#define KERF_COMPILER_DRIVER_REQUEST_H

#include "compiler/Workload.h"
#include "compiler/codegen/Processor.h"
#include "compiler/driver/Flags.h"
#include "compiler/import/Model.h"
#include "passes/planner/Layout.h"
#include "passes/planner/cost/Cluster.h"

namespace kerf::driver {

inline constexpr int64_t kLongestDefaultSequence = 2048;

struct Request {
  import::Model model;
  Workload workload;
  planner::Cluster cluster;
  planner::Pins pins;
};

// These throw `InputError`.

Request readRequest(const Flags &flags);

planner::Pins readPins(const Flags &flags);
/// The one to generate code for, if `cluster` is of CPUs.
Processor readProcessor(const Flags &flags, const planner::Cluster &cluster);
/// With only those settings that change it.
std::string readFrameworkName(const Flags &flags);
/// For what is to be compiled. `subject` starts the error.
void requireKerf(const std::string &framework, const std::string &subject);
/// Checks `workload` against `model`, and gives it a default sequence length.
void completeWorkload(Workload &workload, const import::Model &model);

/// Says where a command that has succeeded did something other than a user
/// might expect. It comes last, so that bad input gets its one error and
/// nothing else.
void printNotes(const Flags &flags, const Request &request,
                bool asksForDropout);

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_REQUEST_H
