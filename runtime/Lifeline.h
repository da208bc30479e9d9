// A local socket from each rank to the `kerf run` that started it, directly or
// through mpirun. The system closes a socket however its process ends, so the
// launcher learns which rank died first, and no rank outlives the launcher. A
// thread of the rank sends beats over it, whatever the others are doing, so the
// launcher also tells a rank that is stopped from one that is slow.

#ifndef KERF_RUNTIME_LIFELINE_H
#define KERF_RUNTIME_LIFELINE_H

#include "runtime/AwakeClock.h"
#include "runtime/format/FileDescriptor.h"

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace kerf::runtime::lifeline {

/// Holds the name of the launcher's socket.
inline constexpr const char *kVariable = "KERF_LIFELINE";

// A rank's end. Under another launcher these do nothing.

/// From here on, standard output and standard error are the launcher's, and the
/// process ends when the launcher hangs up. False if there is no launcher.
bool connect(int64_t rank);
void removeOnFailure(const std::filesystem::path &path);
void reportSuccess();
/// Returns only if there is no launcher to print the message.
void reportFailure(int status, const std::string &message);

// The launcher's end.

/// The first thing that went wrong.
struct Fault {
  enum class Kind : uint8_t { InputError, Failure, Death, Silence } kind;
  /// None if it is mpirun's.
  std::optional<int64_t> rank;
  /// The rank's own words, for the first two kinds.
  std::string message = {};
};

class Listener {
public:
  explicit Listener(int standardOutput);

  const std::string &name() const { return socketName; }

  /// Handles what has happened, waiting a moment if nothing has.
  std::optional<Fault> poll();
  bool hasConnected(int64_t rank) const { return connected.contains(rank); }
  int64_t successCount() const { return successes; }

  /// By an `AwakeClock`, since the listener was made.
  double seconds() const { return now; }
  /// When the last rank so far connected.
  std::optional<double> lastArrival() const { return arrivedAt; }
  /// An unfinished rank that has been silent for longer than that.
  std::optional<int64_t> findSilentRank(double timeoutSeconds) const;

  /// Raises it in every rank, and in any that has yet to connect.
  void forwardSignal(int number);
  /// Ends every rank, and any that has yet to connect.
  void hangUp();
  /// Once the ranks have ended.
  void removePartialFiles() const;

private:
  struct Connection {
    format::FileDescriptor socket;
    std::optional<int64_t> rank;
    double heardAt = 0;
    bool hasFinished = false;
  };

  void watch(int socket) const;
  void accept();
  std::optional<Fault> receive(int socket);

  int standardOutput;
  format::FileDescriptor listening, events;
  std::string socketName;
  std::map<int, Connection> connections;
  std::set<int64_t> connected;
  int64_t successes = 0;
  AwakeClock clock;
  double now = 0;
  std::optional<double> arrivedAt;
  char forwardedSignal = 0;
  std::vector<std::filesystem::path> partialFiles;
};

} // namespace kerf::runtime::lifeline

#endif // KERF_RUNTIME_LIFELINE_H
