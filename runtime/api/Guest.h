// What the runtime must mind in a process that is not its own, and that may
// also run PyTorch, other models and MPI.

#ifndef KERF_RUNTIME_API_GUEST_H
#define KERF_RUNTIME_API_GUEST_H

namespace kerf::runtime {

/// MPI starts only once in a process, so it must outlive any one model. Unless
/// the program has started it, it runs from here until a successful exit.
void keepMpiRunning();

/// OpenMP has one number of threads, which PyTorch sets too. This scope has the
/// model's, and notes a change to it.
class OwnThreads {
public:
  /// With 0, it starts with the program's number.
  explicit OwnThreads(int &threads);
  OwnThreads(const OwnThreads &) = delete;
  OwnThreads &operator=(const OwnThreads &) = delete;
  ~OwnThreads();

private:
  int &own;
  int outside;
};

} // namespace kerf::runtime

#endif // KERF_RUNTIME_API_GUEST_H
