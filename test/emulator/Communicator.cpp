#include "test/emulator/Communicator.h"

#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Streams.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace kerf::emulator {

void Communicator::send(int to, const std::string &topic,
                        std::string_view message) const {
  mail->send(members[to], name + " " + topic, message);
}

bool Communicator::collect(std::vector<Letter> &letters) {
  // In order, or a letter could take the message of an earlier one.
  bool isLost = false;
  for (auto &[from, topic, message] : letters)
    if (!message &&
        !(message = mail->take(members[from], name + " " + topic, isLost))) {
      hasLostRank = hasLostRank || isLost;
      return false;
    }
  return true;
}

bool Communicator::await(std::vector<Letter> &letters, std::string_view name) {
  runUntil([&] { return collect(letters) || hasLostRank; }, name);
  return !hasLostRank;
}

std::shared_ptr<Communicator> lookUpReady(ncclComm_t handle) {
  auto communicator = lookUp<Communicator>(handle);
  require(!communicator->pending, "a communicator is used while in progress");
  require(!communicator->isFinalized, "a finalized communicator is used");
  return communicator;
}

} // namespace kerf::emulator

using namespace kerf::emulator;

namespace {

void requireNonBlocking(const ncclConfig_t *config) {
  require(config && config->blocking == 0,
          "blocking communicators are not emulated");
}

/// Every rank's `message`, or none if a rank was lost.
std::vector<Letter> share(Communicator &communicator, const std::string &topic,
                          std::string_view message) {
  std::vector<Letter> letters;
  for (int rank = 0; rank < communicator.size(); ++rank) {
    communicator.send(rank, topic, message);
    letters.push_back({rank, topic, {}});
  }
  if (!communicator.await(letters, "all ranks to " + topic))
    letters.clear();
  return letters;
}

/// It stays in progress for as long as a rank is missing.
void meet(Communicator &world) {
  if (world.mail->meet())
    return;
  std::this_thread::sleep_for(std::chrono::milliseconds(5));
  world.pending = [&world] { meet(world); };
}

void split(Communicator &parent, int color, int key, ncclComm_t *handle) {
  std::string number = std::to_string(parent.splits++);
  std::string prefix = std::to_string(color) + " ";
  std::vector<std::pair<int, int>> keysAndRanks;
  for (const Letter &letter :
       share(parent, "split", prefix + std::to_string(key)))
    if (letter.message->starts_with(prefix))
      keysAndRanks.emplace_back(
          std::stoi(letter.message->substr(prefix.size())), letter.from);
  if (color == NCCL_SPLIT_NOCOLOR || keysAndRanks.empty())
    return;
  std::ranges::sort(keysAndRanks);
  auto child = create<Communicator>(handle);
  child->mail = parent.mail;
  child->name = parent.name + "/" + number;
  for (int rank : std::views::values(keysAndRanks)) {
    if (rank == parent.rank)
      child->rank = child->size();
    child->members.push_back(parent.members[rank]);
  }
  child->pending = [] {};
}

} // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
  const char *address = std::getenv("NCCL_COMM_ID");
  require(address, "without NCCL_COMM_ID, each rank would get another id");
  *id = {};
  std::string_view(address).copy(id->internal, sizeof id->internal - 1);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t *handle, int ranks,
                                    ncclUniqueId id, int rank,
                                    ncclConfig_t *config) {
  requireNonBlocking(config);
  require(rank >= 0 && rank < ranks, "a rank is outside its communicator");
  Communicator &world = *create<Communicator>(handle);
  world.rank = rank;
  while (world.size() < ranks)
    world.members.push_back(world.size());
  world.mail = std::make_shared<Mail>(id.internal, rank, ranks);
  world.pending = [&world] { meet(world); };
  return ncclInProgress;
}

ncclResult_t ncclCommSplit(ncclComm_t handle, int color, int key,
                           ncclComm_t *child, ncclConfig_t *config) {
  requireNonBlocking(config);
  require(color >= 0 || color == NCCL_SPLIT_NOCOLOR, "a color is negative");
  Communicator &parent = *lookUpReady(handle);
  *child = nullptr;
  parent.pending = [=, &parent] { split(parent, color, key, child); };
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t *state) {
  auto communicator = lookUp<Communicator>(handle);
  if (communicator->pending) {
    std::exchange(communicator->pending, {})();
    *state = ncclInProgress;
  } else {
    *state = communicator->hasLostRank ? ncclRemoteError : ncclSuccess;
  }
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t handle, int *count) {
  *count = lookUpReady(handle)->size();
  return ncclSuccess;
}

ncclResult_t ncclCommUserRank(ncclComm_t handle, int *rank) {
  *rank = lookUpReady(handle)->rank;
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  Communicator &communicator = *lookUpReady(handle);
  require(communicator.graphs.use_count() == 1,
          "a communicator ends before a graph that uses it");
  communicator.isFinalized = true;
  communicator.pending = [&communicator] {
    if (communicator.stream)
      cudaStreamSynchronize(communicator.stream);
    share(communicator, "finalize", "");
  };
  return ncclInProgress;
}

ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  auto communicator = destroy<Communicator>(handle);
  require(communicator->isFinalized && !communicator->pending,
          "a communicator is destroyed before it has been finalized");
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  auto communicator = destroy<Communicator>(handle);
  communicator->isAborted = true;
  wakeHost();
  for (int waits = 0; communicator->graphs.use_count() > 1; ++waits) {
    require(waits < 3000,
            "deadlock: an abort waits for a graph to be destroyed");
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return ncclSuccess;
}

const char *ncclGetLastError(ncclComm_t /*handle*/) { return ""; }

const char *ncclGetErrorString(ncclResult_t /*status*/) {
  return "a remote process has ended";
}
