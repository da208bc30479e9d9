#include "runtime/Lifeline.h"

#include "runtime/format/Error.h"

#include <array>
#include <csignal>
#include <cstring>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>

namespace kerf::runtime::lifeline {
namespace {

using format::FileDescriptor;

/// A rank's packet is one of these, then text. The launcher's are two open
/// files, and then the numbers of signals.
enum class Kind : char {
  Rank = 'r',
  Beat = 'b',
  PartialFile = 'p',
  Success = '0',
  Failure = '1',
  InputError = '2',
};

constexpr size_t kPacketBytes = 8192;
constexpr int kPollMilliseconds = 20;
/// An abstract socket's name follows a zero byte, and leaves no file behind.
constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;

/// Stays open until the process ends.
int rankSocket = -1;

void send(Kind kind, const std::string &text = "") {
  std::string packet = static_cast<char>(kind) + text;
  if (rankSocket >= 0)
    ::send(rankSocket, packet.data(), std::min(packet.size(), kPacketBytes),
           MSG_NOSIGNAL);
}

[[noreturn]] void attendToLauncher() {
  pollfd launcher{rankSocket, POLLIN, 0};
  while (true) {
    char signal = 0;
    if (poll(&launcher, 1, static_cast<int>(kBeatPeriod.count() * 1000)) <= 0) {
      // A launcher that is stopped misses nothing by losing beats.
      Kind beat = Kind::Beat;
      ::send(rankSocket, &beat, 1, MSG_NOSIGNAL | MSG_DONTWAIT);
    } else if (recv(rankSocket, &signal, 1, 0) > 0) {
      kill(getpid(), signal);
    } else {
      _exit(Failure::kExitStatus);
    }
  }
}

/// One byte, and an open file that travels with it.
class FileMessage {
public:
  FileMessage() {
    header.msg_iov = &body;
    header.msg_iovlen = 1;
    header.msg_control = control.data();
    header.msg_controllen = control.size();
  }

  void send(int socket, int file) {
    cmsghdr *rights = CMSG_FIRSTHDR(&header);
    rights->cmsg_len = CMSG_LEN(sizeof file);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), &file, sizeof file);
    sendmsg(socket, &header, MSG_NOSIGNAL);
  }

  FileDescriptor receive(int socket) {
    int file = -1;
    if (recvmsg(socket, &header, 0) > 0 && CMSG_FIRSTHDR(&header))
      std::memcpy(&file, CMSG_DATA(CMSG_FIRSTHDR(&header)), sizeof file);
    return FileDescriptor(file);
  }

private:
  char byte = 0;
  iovec body{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control = {};
  msghdr header = {};
};

void check(bool succeeded) {
  if (!succeeded)
    throw Failure("cannot listen to the ranks: " + format::systemError());
}

} // namespace

bool connect(int64_t rank) {
  const char *name = std::getenv(kVariable);
  if (!name)
    return false;
  sockaddr_un address{AF_UNIX, {}};
  size_t length = std::string_view(name).copy(address.sun_path + 1,
                                              sizeof address.sun_path - 1);
  rankSocket = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
  // If nobody listens, the launcher has given up on this run, and has said why.
  if (::connect(rankSocket, reinterpret_cast<sockaddr *>(&address),
                kNameOffset + length) != 0)
    _exit(Failure::kExitStatus);
  send(Kind::Rank, std::to_string(rank));
  // Through mpirun, the last lines of a run that fails would be lost.
  for (int stream : {STDOUT_FILENO, STDERR_FILENO})
    if (FileDescriptor file = FileMessage().receive(rankSocket))
      dup2(file.get(), stream);
  std::thread(attendToLauncher).detach();
  return true;
}

void removeOnFailure(const std::filesystem::path &path) {
  send(Kind::PartialFile, std::filesystem::absolute(path));
}

void reportSuccess() { send(Kind::Success); }

void reportFailure(int status, const std::string &message) {
  if (rankSocket < 0)
    return;
  send(status == InputError::kExitStatus ? Kind::InputError : Kind::Failure,
       message);
  // Until the launcher hangs up.
  while (true)
    pause();
}

Listener::Listener(int standardOutput)
    : standardOutput(standardOutput),
      listening(
          socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      events(epoll_create1(EPOLL_CLOEXEC)) {
  check(listening && events);
  // Binding to no name has the system choose a free one.
  sockaddr_un address{AF_UNIX, {}};
  auto *generic = reinterpret_cast<sockaddr *>(&address);
  socklen_t length = sizeof address;
  check(bind(listening.get(), generic, sizeof address.sun_family) == 0 &&
        listen(listening.get(), SOMAXCONN) == 0 &&
        getsockname(listening.get(), generic, &length) == 0);
  socketName.assign(address.sun_path + 1, length - kNameOffset);
  watch(listening.get());
}

void Listener::watch(int socket) const {
  epoll_event event{EPOLLIN, {}};
  event.data.fd = socket;
  check(epoll_ctl(events.get(), EPOLL_CTL_ADD, socket, &event) == 0);
}

void Listener::accept() {
  FileDescriptor socket(
      accept4(listening.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  // Any user of the machine can connect to an abstract socket.
  ucred peer = {};
  socklen_t length = sizeof peer;
  if (!socket ||
      getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0 ||
      peer.uid != geteuid())
    return;
  int number = socket.get();
  watch(number);
  connections[number] = {std::move(socket), std::nullopt};
}

std::optional<Fault> Listener::receive(int socket) {
  Connection &connection = connections.at(socket);
  connection.heardAt = now;
  std::optional<int64_t> &rank = connection.rank;
  std::array<char, kPacketBytes> packet;
  ssize_t bytes;
  while ((bytes = recv(socket, packet.data(), packet.size(), 0)) > 0) {
    std::string text(&packet[1], bytes - 1);
    switch (static_cast<Kind>(packet[0])) {
    case Kind::Rank:
      connected.insert(rank.emplace(std::strtoll(text.c_str(), nullptr, 10)));
      arrivedAt = now;
      for (int file : {standardOutput, STDERR_FILENO})
        FileMessage().send(socket, file);
      if (forwardedSignal)
        ::send(socket, &forwardedSignal, 1, MSG_NOSIGNAL);
      break;
    case Kind::Beat:
      break;
    case Kind::PartialFile:
      partialFiles.emplace_back(text);
      break;
    case Kind::Success:
      // The socket stays open, since hanging up would cut the rank's exit
      // short.
      epoll_ctl(events.get(), EPOLL_CTL_DEL, socket, nullptr);
      connection.hasFinished = true;
      ++successes;
      return std::nullopt;
    case Kind::Failure:
      return Fault{Fault::Kind::Failure, rank, text};
    case Kind::InputError:
      return Fault{Fault::Kind::InputError, rank, text};
    }
  }
  // A rank that ends with a signal unread causes one reset, ahead of its
  // packets.
  if (bytes < 0 && (errno == EAGAIN || errno == EINTR || errno == ECONNRESET))
    return std::nullopt;
  if (rank)
    return Fault{Fault::Kind::Death, rank};
  connections.erase(socket);
  return std::nullopt;
}

std::optional<Fault> Listener::poll() {
  // epoll reports sockets in the order in which they became ready, which tells
  // the rank that died from those that its death brought down.
  epoll_event event;
  now = clock.seconds();
  for (int wait = kPollMilliseconds;
       epoll_wait(events.get(), &event, 1, wait) == 1; wait = 0) {
    if (event.data.fd == listening.get())
      accept();
    else if (std::optional<Fault> fault = receive(event.data.fd))
      return fault;
  }
  return std::nullopt;
}

std::optional<int64_t> Listener::findSilentRank(double timeoutSeconds) const {
  for (const auto &[socket, connection] : connections)
    if (connection.rank && !connection.hasFinished &&
        now - connection.heardAt > timeoutSeconds)
      return connection.rank;
  return std::nullopt;
}

void Listener::forwardSignal(int number) {
  forwardedSignal = static_cast<char>(number);
  for (const auto &[socket, connection] : connections)
    if (connection.rank && !connection.hasFinished)
      ::send(socket, &forwardedSignal, 1, MSG_NOSIGNAL);
}

void Listener::hangUp() {
  listening = FileDescriptor();
  connections.clear();
}

void Listener::removePartialFiles() const {
  for (const std::filesystem::path &path : partialFiles)
    unlink(path.c_str());
}

} // namespace kerf::runtime::lifeline
