// One model on its way through the phases. This is the driver's only contact
// with MLIR: a diagnostic leaves here as an `InputError`, and nothing is thrown
// through MLIR, which is built without exceptions.

#ifndef KERF_COMPILER_DRIVER_COMPILATION_H
#define KERF_COMPILER_DRIVER_COMPILATION_H

#include "compiler/Workload.h"
#include "compiler/codegen/Processor.h"
#include "compiler/import/Model.h"
#include "compiler/report/Weights.h"
#include "passes/planner/Plan.h"
#include "passes/planner/Program.h"
#include "runtime/format/Executable.h"

namespace kerf::driver {

enum class Phase : uint8_t { Import, Prepare, Plan, Partition, Stage, Lower };
inline const std::vector<std::string> kPhaseNames = {
    "import", "prepare", "plan", "partition", "stage", "lower"};

class Compilation {
public:
  /// Imports the model and, unless `last` is `Import`, prepares it.
  Compilation(const import::Model &model, const Workload &workload,
              Phase last = Phase::Prepare);
  ~Compilation();

  /// Whether the model has dropout, be it on or off.
  bool asksForDropout() const;

  // Of the prepared model.
  /// Another `ep` than the first prepares the model again, and keeps that too.
  const planner::Program &program(int64_t ep = 1) const;
  /// With the sizes that the model turned out to have.
  const Workload &workload() const;
  /// In the order of the program's, and not split.
  const std::vector<report::ParameterView> &parameters() const;

  /// Applies the plan, and runs the phases after that up to `last`.
  void lower(const planner::Plan &plan, Phase last = Phase::Lower);
  /// After `lower`. An empty `architecture` means `processor`.
  format::Executable emit(const std::string &architecture,
                          const Processor &processor);

  std::string printIr() const;

private:
  struct State;
  import::Model model;
  /// As it was given, for preparing again.
  Workload given;
  /// For ep=1, until `lower` takes the plan's.
  std::unique_ptr<State> state;
  mutable std::map<int64_t, std::unique_ptr<State>> others;
};

} // namespace kerf::driver

#endif // KERF_COMPILER_DRIVER_COMPILATION_H
