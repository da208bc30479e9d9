#include "test/emulator/Mail.h"

#include "test/emulator/Fault.h"
#include "test/emulator/Streams.h"

#include <algorithm>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>
#include <utility>

namespace kerf::emulator {
namespace {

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

int openSocket(int flags = 0) {
  return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0);
}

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

Mail::Mail(std::string name, int rank, int ranks)
    : name(std::move(name)), rank(rank), listener(openSocket(SOCK_NONBLOCK)),
      peers(ranks) {
  require(bind(listener, Address(this->name, rank).get(), sizeof(Address)) ==
                  0 &&
              listen(listener, ranks) == 0,
          "two processes have one rank");
}

bool Mail::meet() {
  for (int earlier = 0; earlier < rank; ++earlier) {
    if (peers[earlier].socket >= 0)
      continue;
    int socket = openSocket();
    if (connect(socket, Address(name, earlier).get(), sizeof(Address)) != 0) {
      close(socket);
      return false;
    }
    writeText(socket, std::to_string(rank));
    peers[earlier].socket = socket;
  }
  while (std::ranges::count(peers, -1, &Peer::socket) > 1) {
    int socket = accept4(listener, nullptr, nullptr, SOCK_CLOEXEC);
    if (socket < 0)
      return false;
    std::string later;
    require(readText(socket, later), "a rank ended while the ranks met");
    peers.at(std::stoi(later)).socket = socket;
  }
  for (Peer &peer : peers)
    if (peer.socket >= 0)
      peer.reader = std::thread([this, &peer] { read(peer); });
  return true;
}

Mail::~Mail() {
  close(listener);
  for (Peer &peer : peers)
    if (peer.socket >= 0) {
      shutdown(peer.socket, SHUT_RDWR);
      if (peer.reader.joinable())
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
