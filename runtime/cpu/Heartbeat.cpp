#include "runtime/cpu/Heartbeat.h"

#include "runtime/AwakeClock.h"
#include "runtime/cpu/Mpi.h"
#include "runtime/format/Error.h"

#include <condition_variable>
#include <unistd.h>

using namespace std::chrono_literals;
using std::to_string;

namespace kerf::runtime::cpu {
namespace {

/// The tag of a step's messages is 0.
constexpr int kTag = 1;
/// A rank that has the same news as another gives the launcher this long to end
/// it, so that the news is printed once.
constexpr auto kEchoDelay = 1s;

/// Until the next look at the clock, or a request to stop.
void nap(const std::stop_token &stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, 25ms,
                                         [] { return false; });
}

struct Beat {
  enum class Kind : uint8_t { Alive, Leaving, Lost } kind = Kind::Alive;
  /// The sender or, if `Lost`, the rank that is.
  int rank = 0;
  std::array<char, 64> host = {};
};

/// A beat on its way out or in.
struct Mail {
  bool isDone() {
    int done = 0;
    checkMpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  }
  void send(const Beat &news, int to) {
    beat = news;
    checkMpi(MPI_Isend(&beat, sizeof beat, MPI_BYTE, to, kTag, MPI_COMM_WORLD,
                       &request));
  }
  void expect(int from) {
    checkMpi(MPI_Irecv(&beat, sizeof beat, MPI_BYTE, from, kTag, MPI_COMM_WORLD,
                       &request));
  }

  Beat beat;
  MPI_Request request = MPI_REQUEST_NULL;
};

class Ring {
public:
  explicit Ring(const BackendOptions &options) : options(options) {
    const World &world = options.world;
    self.rank = static_cast<int>(world.rank);
    gethostname(self.host.data(), self.host.size() - 1);
    next = static_cast<int>((world.rank + 1) % world.size);
    previous.rank =
        static_cast<int>((world.rank + world.size - 1) % world.size);
  }

  /// Until this rank and the one before it have both said that they leave.
  void run(const std::stop_token &leave) {
    incoming.expect(previous.rank);
    while (!(outgoing.beat.kind == Beat::Kind::Leaving && outgoing.isDone() &&
             previous.kind == Beat::Kind::Leaving)) {
      double now = clock.seconds();
      speak(now, leave.stop_requested());
      listen(now);
      if (now - heardAt > options.timeoutSeconds)
        giveUp(previous, 0s);
      nap(leave);
    }
  }

private:
  void speak(double now, bool leaves) {
    if (self.kind == Beat::Kind::Leaving || !outgoing.isDone() ||
        (!leaves && now < nextBeatAt))
      return;
    self.kind = leaves ? Beat::Kind::Leaving : Beat::Kind::Alive;
    outgoing.send(self, next);
    nextBeatAt = now + kBeatPeriod.count();
  }

  void listen(double now) {
    while (previous.kind != Beat::Kind::Leaving && incoming.isDone()) {
      if (incoming.beat.kind == Beat::Kind::Lost)
        giveUp(incoming.beat, kEchoDelay);
      previous = incoming.beat;
      heardAt = now;
      if (previous.kind != Beat::Kind::Leaving)
        incoming.expect(previous.rank);
    }
  }

  /// The launcher cannot reach the ranks beyond a broken link, so the news goes
  /// round the ring too.
  void giveUp(Beat lost, std::chrono::seconds delay) {
    lost.kind = Beat::Kind::Lost;
    if (next != lost.rank) {
      lastWord.send(lost, next);
      lastWord.isDone();
    }
    std::this_thread::sleep_for(delay);
    std::string host = lost.host.data();
    throw Failure(
        "rank " + to_string(lost.rank) + (host.empty() ? "" : " on " + host) +
        " gave no sign of life for " + describeTimeout(options.timeoutSeconds) +
        "; it is stopped, dead or cut off");
  }

  const BackendOptions &options;
  Beat self, previous;
  int next = 0;
  Mail outgoing, incoming, lastWord;
  AwakeClock clock;
  double heardAt = 0, nextBeatAt = 0;
};

} // namespace

Deadline::Deadline(const BackendOptions &options, const std::string &call) {
  if (!options.abandon)
    return;
  thread = std::jthread([=](const std::stop_token &stop) {
    double seconds = options.timeoutSeconds +
                     (options.world.rank == 0 ? 0 : kEchoDelay / 1.0s);
    for (AwakeClock clock; !stop.stop_requested(); nap(stop))
      if (clock.seconds() > seconds)
        options.abandon("waited in " + call + " for " +
                        describeTimeout(options.timeoutSeconds) +
                        ", and not all " + to_string(options.world.size) +
                        " ranks came");
  });
}

Heartbeat::Heartbeat(const BackendOptions &options) {
  if (!options.abandon)
    return;
  thread = std::jthread([=](const std::stop_token &leave) {
    Ring ring(options);
    try {
      ring.run(leave);
    } catch (const Failure &failure) {
      options.abandon(failure.what());
    }
  });
}

Heartbeat::~Heartbeat() {
  // A rank that has finished goes on beating while others may still be at work.
  if (thread.joinable())
    MPI_Barrier(MPI_COMM_WORLD);
}

} // namespace kerf::runtime::cpu
