#include "runtime/cuda/Lanes.h"

namespace kerf::runtime::cuda {

constexpr std::string_view kAction = "order the streams";

void Lanes::reserveTokens(int64_t count) {
  while (std::ssize(tokens) < count)
    tokens.push_back({device.createEvent()});
}

void Lanes::order(cudaStream_t earlier, cudaStream_t later) {
  check(cudaEventRecord(reached, earlier), kAction);
  check(cudaStreamWaitEvent(later, reached), kAction);
}

void Lanes::fork(Lane lane) {
  order(device.compute(), device.communication(lane));
  isForked[static_cast<size_t>(lane)] = true;
}

void Lanes::signal(Lane lane, int64_t token) {
  check(cudaEventRecord(tokens[token].event, device.communication(lane)),
        kAction);
  tokens[token].isPending = true;
}

void Lanes::wait(int64_t token) {
  if (std::exchange(tokens[token].isPending, false))
    check(cudaStreamWaitEvent(device.compute(), tokens[token].event), kAction);
}

void Lanes::join() {
  for (size_t lane = 0; lane < kLaneCount; ++lane)
    if (std::exchange(isForked[lane], false))
      order(device.communication(static_cast<Lane>(lane)), device.compute());
  for (Token &token : tokens)
    token.isPending = false;
}

} // namespace kerf::runtime::cuda
