// Messages between the processes of a run, through local sockets.

#ifndef KERF_TEST_EMULATOR_MAIL_H
#define KERF_TEST_EMULATOR_MAIL_H

#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

namespace kerf::emulator {

/// Those from one rank on one topic arrive in order.
class Mail {
public:
  Mail(std::string name, int rank, int ranks);
  ~Mail();

  /// Whether all the ranks that give this `name` have now met. Call it until
  /// they have.
  bool meet();

  void send(int to, const std::string &topic, std::string_view message);
  /// Sets `isLost` if there is none, and its sender has ended.
  std::optional<std::string> take(int from, const std::string &topic,
                                  bool &isLost);

private:
  struct Peer {
    int socket = -1;
    bool hasEnded = false;
    std::map<std::string, std::deque<std::string>> inbox;
    std::thread reader;
  };

  void deliver(Peer &from, const std::string &topic, std::string message);
  void read(Peer &peer);

  std::string name;
  int rank, listener;
  std::mutex mutex;
  std::vector<Peer> peers;
};

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_MAIL_H
