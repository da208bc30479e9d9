// Several ranks, each a forked process, that share whatever GPUs there are.

#include "runtime/Backend.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"

#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

namespace kerf::runtime {
namespace {

using format::Collective;
using Kind = Collective::Kind;
using Values = std::vector<float>;

/// A rank that hangs is ended by SIGALRM.
constexpr unsigned kPatienceSeconds = 40;

template <typename Body>
pid_t spawn(Body body) {
  std::fflush(nullptr);
  if (pid_t child = fork())
    return child;
  alarm(kPatienceSeconds);
  try {
    body();
  } catch (const std::exception &error) {
    ADD_FAILURE() << error.what();
  }
  std::fflush(nullptr);
  _exit(testing::Test::HasFailure());
}

int waitStatus(pid_t child) {
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}

int freePort() {
  int probe = socket(AF_INET, SOCK_STREAM, 0);
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  socklen_t size = sizeof address;
  EXPECT_EQ(bind(probe, reinterpret_cast<sockaddr *>(&address), size), 0);
  getsockname(probe, reinterpret_cast<sockaddr *>(&address), &size);
  close(probe);
  return ntohs(address.sin_port);
}

struct Rank {
  Rank(const World &world, double timeoutSeconds)
      : index(world.rank), size(world.size),
        backend(createCudaBackend(
            {.world = world, .timeoutSeconds = timeoutSeconds})) {
    backend->reserveTokens(2);
  }

  template <typename T>
  void *put(const std::vector<T> &values) const {
    auto bytes = static_cast<int64_t>(values.size() * sizeof(T));
    void *memory = backend->allocate(bytes);
    backend->upload(memory, values.data(), bytes);
    return memory;
  }

  template <typename T>
  std::vector<T> get(const void *memory, size_t count) const {
    std::vector<T> values(count);
    backend->download(values.data(), memory,
                      static_cast<int64_t>(count * sizeof(T)));
    return values;
  }

  template <typename T>
  std::vector<T> run(const Collective &collective, const std::vector<T> &source,
                     size_t resultCount) const {
    void *target = put(std::vector<T>(resultCount));
    backend->startCollective(collective, put(source), target,
                             Overlap::Possible);
    backend->wait(collective.token);
    return get<T>(target, resultCount);
  }

  int64_t index, size;
  std::unique_ptr<Backend> backend;
};

Collective describe(Kind kind, int64_t count, int64_t group = 0) {
  Collective collective;
  collective.kind = kind;
  collective.count = count;
  collective.group = group;
  return collective;
}

template <typename Formula>
Values tabulate(int64_t count, Formula formula) {
  Values values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = static_cast<float>(formula(i));
  return values;
}

class Nccl : public testing::Test {
protected:
  void SetUp() override {
    static const bool hasGpu = waitStatus(spawn([] {
                                 try {
                                   createCudaBackend({});
                                 } catch (const Failure &) {
                                   _exit(1);
                                 }
                               })) == 0;
    if (!hasGpu)
      GTEST_SKIP() << "no GPU";
    setenv("KERF_SHARE_GPU", "1", 1);
    setenv("NCCL_COMM_ID", ("127.0.0.1:" + std::to_string(freePort())).c_str(),
           1);
  }

  template <typename Body>
  static void onRanks(int64_t size, Body body,
                      double timeoutSeconds = kPatienceSeconds) {
    std::vector<pid_t> children(size);
    for (int64_t index = 0; index < size; ++index)
      children[index] = spawn(
          [&] { body(Rank({index, size, index, size}, timeoutSeconds)); });
    for (int64_t index = 0; index < size; ++index)
      EXPECT_EQ(waitStatus(children[index]), 0) << "rank " << index;
  }
};

void checkCollectives(const Rank &rank) {
  constexpr int64_t kCount = 1001;
  int64_t me = rank.index, ranks = rank.size, whole = ranks * kCount;
  rank.backend->addGroup(0, me, Lane::Background);
  // Element i of rank r is i + 10000 r.
  auto mine = [&](int64_t count) {
    return tabulate(count, [&](int64_t i) { return i + 10000 * me; });
  };
  auto sum = [&](int64_t i) { return ranks * i + 5000 * ranks * (ranks - 1); };

  Collective allReduce = describe(Kind::AllReduce, kCount);
  EXPECT_EQ(rank.run(allReduce, mine(kCount), kCount), tabulate(kCount, sum));
  EXPECT_EQ(rank.run(describe(Kind::AllGather, kCount), mine(kCount), whole),
            tabulate(whole, [](int64_t i) {
              return i % kCount + i / kCount * 10000;
            }));
  EXPECT_EQ(
      rank.run(describe(Kind::ReduceScatter, kCount), mine(whole), kCount),
      tabulate(kCount, [&](int64_t i) { return sum(me * kCount + i); }));
  EXPECT_EQ(rank.run(describe(Kind::AllToAll, kCount), mine(whole), whole),
            tabulate(whole, [&](int64_t i) {
              return me * kCount + i % kCount + i / kCount * 10000;
            }));

  Collective small = describe(Kind::AllReduce, 1);
  small.type = format::DType::BF16;
  EXPECT_EQ(rank.run(small, std::vector{format::toBFloat16(1.5F)}, 1)[0],
            format::toBFloat16(1.5F * static_cast<float>(ranks)));
  small.type = format::DType::I32;
  small.reduction = Collective::Reduction::Max;
  EXPECT_EQ(rank.run(small, std::vector{static_cast<int32_t>(me) - 1}, 1)[0],
            ranks - 2);

  // In place, and beside an exchange with both neighbours.
  void *shared = rank.put(mine(kCount)), *received = rank.put(Values(kCount));
  int64_t next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
  Transfer transfers[] = {{true, next, rank.put(mine(kCount)), kCount * 4},
                          {false, previous, received, kCount * 4}};
  rank.backend->startCollective(allReduce, shared, shared, Overlap::Possible);
  rank.backend->startExchange(transfers, 1);
  rank.backend->wait(0);
  EXPECT_EQ(rank.get<float>(shared, kCount), tabulate(kCount, sum));
  rank.backend->wait(1);
  EXPECT_EQ(rank.get<float>(received, kCount),
            tabulate(kCount, [&](int64_t i) { return i + 10000 * previous; }));

  EXPECT_EQ(rank.backend->minimum(-me), 1 - ranks);
  // Longer than the buffer that it passes through.
  Values message = mine(300000);
  rank.backend->broadcast(std::as_writable_bytes(std::span(message)),
                          ranks - 1);
  EXPECT_EQ(message, tabulate(300000, [&](int64_t i) {
              return i + 10000 * (ranks - 1);
            }));
}

TEST_F(Nccl, OneRankOnlyCopies) { onRanks(1, checkCollectives); }
TEST_F(Nccl, TwoRanksRunEveryCollective) { onRanks(2, checkCollectives); }

TEST_F(Nccl, GroupsFollowColorAndKey) {
  onRanks(3, [](const Rank &rank) {
    // Ranks 2 and 0, in that order; then each rank by itself.
    rank.backend->addGroup(rank.index == 1 ? -1 : 0, rank.index == 0,
                           Lane::Foreground);
    rank.backend->addGroup(rank.index, 0, Lane::Foreground);
    Values mine = {static_cast<float>(rank.index)};
    if (rank.index != 1) {
      EXPECT_EQ(rank.run(describe(Kind::AllGather, 1, 0), mine, 2),
                (Values{2, 0}));
    }
    EXPECT_EQ(rank.run(describe(Kind::AllReduce, 1, 1), mine, 1), mine);
    rank.backend->minimum(0);
  });
}

TEST_F(Nccl, ARecordingReplaysBothLanesAndTokensCrossItsEdges) {
  onRanks(2, [](const Rank &rank) {
    Backend &backend = *rank.backend;
    backend.addGroup(0, rank.index, Lane::Foreground);
    backend.addGroup(0, rank.index, Lane::Background);
    Collective front = describe(Kind::AllReduce, 1),
               back = describe(Kind::AllReduce, 1, 1);
    back.token = 1;
    void *x = rank.put(Values{0}), *y = rank.put(Values{0});
    int issued = 0;
    std::function<void()> commands = backend.record([&] {
      ++issued;
      backend.wait(back.token);
      backend.startCollective(front, x, x, Overlap::None);
      backend.wait(front.token);
      backend.startCollective(back, x, y, Overlap::Possible);
    });
    for (float value : {1.F, 2.F, 3.F, 4.F}) {
      backend.upload(x, &value, sizeof value);
      backend.startCollective(back, x, x, Overlap::Possible);
      commands();
      backend.wait(back.token);
      EXPECT_EQ(rank.get<float>(y, 1), Values{8 * value});
    }
    EXPECT_EQ(issued, 2);
  });
}

// As in a pipeline, whose receives start ahead of the work that leads to them.
TEST_F(Nccl, AGemmFirstRunsWhileAReceiveWaitsForIt) {
  onRanks(2, [](const Rank &rank) {
    Backend &backend = *rank.backend;
    backend.addGroup(0, rank.index, Lane::Foreground);
    Prepared<GemmOperands> multiply = backend.prepare(format::Gemm{});
    void *x = rank.put(Values{3}), *square = rank.put(Values{0}),
         *message = rank.put(Values{0});
    auto exchange = [&] {
      Transfer transfer = rank.index == 0 ? Transfer{false, 1, message, 4}
                                          : Transfer{true, 0, square, 4};
      backend.startExchange({&transfer, 1}, 1);
    };
    auto sum = [&] {
      backend.startCollective(describe(Kind::AllReduce, 1), square, square,
                              Overlap::None);
      backend.wait(0);
    };
    // These connect the ranks.
    sum();
    exchange();
    backend.wait(1);

    if (rank.index == 0)
      exchange();
    multiply({x, x, square});
    sum();
    if (rank.index == 1)
      exchange();
    backend.wait(1);
    EXPECT_EQ(rank.get<float>(rank.index == 0 ? message : square, 1),
              Values{18});
  });
}

TEST_F(Nccl, ARankThatNeverArrivesIsTimedOut) {
  for (int64_t present : {0, 1})
    EXPECT_EQ(waitStatus(spawn([&] {
                std::string message;
                try {
                  Rank({present, 2, present, 2}, /*timeoutSeconds=*/1);
                } catch (const Failure &failure) {
                  message = failure.what();
                }
                EXPECT_TRUE(message.starts_with(
                    "cannot meet the other ranks at 127.0.0.1:"))
                    << message;
              })),
              0)
        << "rank " << present;
}

TEST_F(Nccl, UploadsOutlastTheirStagingBuffers) {
  onRanks(1, [](const Rank &rank) {
    Values values = tabulate(3500000, [](int64_t i) { return i; });
    EXPECT_TRUE(rank.get<float>(rank.put(values), values.size()) == values);
  });
}

// Rank 1 is silent, but its connections stay open, so NCCL sees no error.
TEST_F(Nccl, ATimeoutInAGraphNamesTheCollectiveThatWaited) {
  std::array<int, 2> release = {};
  ASSERT_EQ(pipe(release.data()), 0);
  auto body = [&](const Rank &rank) {
    Backend &backend = *rank.backend;
    backend.addGroup(rank.index, 0, Lane::Foreground);
    backend.addGroup(0, rank.index, Lane::Background);
    void *x = rank.put(Values{0});
    const std::array<std::string, 3> names = {"alone", "together", "again"};
    std::function<void()> commands = backend.record([&] {
      for (int i = 0; i < 3; ++i) {
        NamedRange range(backend, names[i]);
        backend.startCollective(describe(Kind::AllReduce, 1, i % 2), x, x,
                                Overlap::None);
        backend.wait(0);
      }
    });
    for (int step = 0; step < 3; ++step)
      commands();
    backend.minimum(0);
    char byte = 0;
    if (rank.index == 1)
      _exit(read(release[0], &byte, 1) != 1);
    std::string message;
    try {
      commands();
      backend.synchronize();
    } catch (const Failure &failure) {
      message = failure.what();
    }
    EXPECT_TRUE(message.starts_with("waited for together for 8 s")) << message;
    EXPECT_EQ(write(release[1], &byte, 1), 1);
  };
  // Long enough for NCCL to connect the ranks of a busy host.
  onRanks(2, body, /*timeoutSeconds=*/8);
  for (int end : release)
    close(end);
}

TEST_F(Nccl, ALostRankFailsTheOthers) {
  onRanks(2, [](const Rank &rank) {
    rank.backend->addGroup(0, rank.index, Lane::Foreground);
    Collective allReduce = describe(Kind::AllReduce, 1);
    rank.run(allReduce, Values{1}, 1);
    void *buffer = rank.put(Values{1});
    auto step = [&] {
      rank.backend->minimum(0);
      if (rank.index == 1)
        _exit(0);
      rank.backend->startCollective(allReduce, buffer, buffer,
                                    Overlap::Possible);
      rank.backend->wait(0);
      // More work than CUDA queues, so the host blocks before it synchronizes.
      for (int i = 0; i < 10000; ++i)
        rank.backend->zero(buffer, 4);
      rank.backend->synchronize();
    };
    EXPECT_THROW(step(), Failure);
  });
}

} // namespace
} // namespace kerf::runtime
