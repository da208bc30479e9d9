// A loaded model whose batches and settings come from a caller, one step at a
// time. The C API is this class, with statuses for its exceptions.

#ifndef KERF_RUNTIME_API_SESSION_H
#define KERF_RUNTIME_API_SESSION_H

#include "runtime/Settings.h"

namespace kerf::runtime {

struct WholeOutput {
  std::string name, dtype;
  format::Shape shape;
  std::vector<std::byte> bytes;
};

/// Gives a caller's tensors, or throws `InputError`.
using BatchReader = std::function<format::TensorViews()>;

/// All ranks call each member together. If one of them is given bad input, or
/// other input than the rest, all throw `InputError`.
class Session {
public:
  /// It reads the executable, `weights`, `resume`, `seed` and `threads`.
  explicit Session(const RunOptions &options);

  StepResult step(const BatchReader &read, const StepSettings &chosen);
  float evaluate(const BatchReader &read);
  std::vector<WholeOutput> forward(const BatchReader &read);
  void save(const std::filesystem::path &folder);

  const format::Manifest &manifest() const { return executable.manifest; }
  int64_t rank() const { return loaded->place().rank; }
  int64_t stepsTaken() const { return loaded->stepsTaken(); }
  StepSettings defaults() const { return settings.at(stepsTaken() + 1); }

private:
  /// Compares among the ranks the digest that `check` returns, of `what`.
  void agree(const std::string &what, const std::function<uint64_t()> &check);
  Inputs accept(const std::string &call, format::Mode mode,
                const BatchReader &read, const StepSettings &chosen = {});

  std::string path;
  format::Executable executable;
  Settings settings;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<LoadedRank> loaded;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_API_SESSION_H
