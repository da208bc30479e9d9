// A local socket from each rank to the `kerf run` that started it, directly or
// through mpirun. The system closes a socket however its process ends, so the
// launcher learns which rank died first, and no rank outlives the launcher.

#ifndef KERF_RUNTIME_LIFELINE_H
#define KERF_RUNTIME_LIFELINE_H

#include "runtime/format/FileDescriptor.h"

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <vector>

namespace kerf::runtime::lifeline {

/// Holds the name of the launcher's socket.
inline constexpr const char *kVariable = "KERF_LIFELINE";

//===-- A rank's end. Under another launcher these do nothing.
//-------------===//

/// From here on, standard error is the launcher's, and the process ends when
/// the launcher hangs up.
void connect(int64_t rank);
void removeOnFailure(const std::filesystem::path &path);
void reportSuccess();
/// Returns only if there is no launcher to print the message.
void reportFailure(int status, const std::string &message);

//===-- The launcher's end.
//------------------------------------------------===//

/// The first thing that went wrong.
struct Fault {
  int64_t rank = 0;
  int status = 1;
  /// Empty if the rank died without a word.
  std::string message;
};

class Listener {
public:
  Listener();

  const std::string &name() const { return socketName; }

  /// Handles what has happened, waiting a moment if nothing has.
  std::optional<Fault> poll();
  bool hasConnected(int64_t rank) const { return connected.contains(rank); }
  int64_t successCount() const { return successes; }

  /// Ends every rank, and any that has yet to connect.
  void hangUp();
  /// Once the ranks have ended.
  void removePartialFiles() const;

private:
  struct Connection {
    format::FileDescriptor socket;
    std::optional<int64_t> rank;
  };

  void watch(int socket) const;
  void accept();
  std::optional<Fault> receive(int socket);

  format::FileDescriptor listening, events;
  std::string socketName;
  std::map<int, Connection> connections;
  std::set<int64_t> connected;
  int64_t successes = 0;
  std::vector<std::filesystem::path> partialFiles;
};

} // namespace kerf::runtime::lifeline

#endif // KERF_RUNTIME_LIFELINE_H
