#include "test/emulator/Mail.h"

#include "test/emulator/Fault.h"
#include "test/emulator/Streams.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>

namespace kerf::emulator {
namespace {

constexpr std::chrono::milliseconds kRetryPeriod(5);
constexpr int kMostRetries = 12000;

/// In the abstract namespace, which leaves no file.
struct Address : sockaddr_un {
  Address(const std::string &name, int rank) : sockaddr_un{AF_UNIX, {}} {
    ("kerf-emulator " + std::to_string(rank) + " " + name)
        .copy(sun_path + 1, sizeof sun_path - 1);
  }
  const sockaddr *get() const {
    return reinterpret_cast<const sockaddr *>(this);
  }
};

int openSocket() { return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); }

/// If the peer has ended, the next read shows it.
void writeText(int socket, std::string_view text) {
  size_t size = text.size();
  ::send(socket, &size, sizeof size, MSG_NOSIGNAL);
  ::send(socket, text.data(), text.size(), MSG_NOSIGNAL);
}

bool readText(int socket, std::string &text) {
  ssize_t size = 0;
  if (recv(socket, &size, sizeof size, MSG_WAITALL) != sizeof size)
    return false;
  text.resize(size);
  return size == 0 || recv(socket, text.data(), size, MSG_WAITALL) == size;
}

} // namespace

Mail::Mail(const std::string &name, int rank, int ranks)
    : rank(rank), peers(ranks) {
  int listener = openSocket();
  require(bind(listener, Address(name, rank).get(), sizeof(Address)) == 0 &&
              listen(listener, ranks) == 0,
          "two processes have one rank");
  for (int other = 0; other < rank; ++other) {
    int socket = peers[other].socket = openSocket();
    for (int retries = 0;
         connect(socket, Address(name, other).get(), sizeof(Address)) != 0;
         ++retries) {
      require(retries < kMostRetries, "a rank has not arrived");
      std::this_thread::sleep_for(kRetryPeriod);
    }
    writeText(socket, std::to_string(rank));
  }
  for (int later = rank + 1; later < ranks; ++later) {
    int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    std::string other;
    require(readText(socket, other), "a rank ended while the ranks met");
    peers.at(std::stoi(other)).socket = socket;
  }
  close(listener);
  for (Peer &peer : peers)
    if (peer.socket >= 0)
      peer.reader = std::thread([this, &peer] { read(peer); });
}

Mail::~Mail() {
  for (Peer &peer : peers)
    if (peer.socket >= 0) {
      shutdown(peer.socket, SHUT_RDWR);
      peer.reader.join();
      close(peer.socket);
    }
}

void Mail::send(int to, const std::string &topic, std::string_view message) {
  if (to == rank)
    return deliver(peers[rank], topic, std::string(message));
  writeText(peers[to].socket, topic);
  writeText(peers[to].socket, message);
}

std::optional<std::string> Mail::take(int from, const std::string &topic,
                                      bool &isLost) {
  std::lock_guard lock(mutex);
  std::deque<std::string> &messages = peers[from].inbox[topic];
  if (messages.empty()) {
    isLost |= peers[from].hasEnded;
    return std::nullopt;
  }
  std::string message = std::move(messages.front());
  messages.pop_front();
  return message;
}

void Mail::deliver(Peer &from, const std::string &topic, std::string message) {
  std::lock_guard lock(mutex);
  from.inbox[topic].push_back(std::move(message));
  wakeHost();
}

void Mail::read(Peer &peer) {
  for (std::string topic, message;
       readText(peer.socket, topic) && readText(peer.socket, message);)
    deliver(peer, topic, std::exchange(message, {}));
  std::lock_guard lock(mutex);
  peer.hasEnded = true;
  wakeHost();
}

} // namespace kerf::emulator
