#include "runtime/cuda/Rendezvous.h"

#include "runtime/cuda/Device.h"
#include "runtime/format/Error.h"

#include <charconv>
#include <cmath>
#include <cstdlib>

namespace kerf::runtime::cuda {

/// 0 if `text` is not a port.
static uint16_t parsePort(const std::string &text) {
  uint16_t port = 0;
  const char *end = text.data() + text.size();
  return std::from_chars(text.data(), end, port).ptr == end ? port : 0;
}

std::string meetingAddress() {
  if (const char *given = std::getenv("NCCL_COMM_ID")) {
    std::string address = given;
    size_t colon = address.rfind(':');
    if (colon == 0 || colon == std::string::npos ||
        !parsePort(address.substr(colon + 1)))
      throw InputError("NCCL_COMM_ID is '" + address +
                       "'; it must be rank 0's host and a free port, as in "
                       "node0:29600");
    return address;
  }

  const char *master = std::getenv("MASTER_ADDR");
  const char *masterPort = std::getenv("MASTER_PORT");
  if (!master || !masterPort)
    throw InputError("the ranks have nowhere to meet; set NCCL_COMM_ID to rank "
                     "0's host and a free port, as in node0:29600, or start "
                     "them with kerf run or torchrun");
  int port = parsePort(masterPort);
  if (port == 0 || port == UINT16_MAX)
    throw InputError("MASTER_PORT is '" + std::string(masterPort) +
                     "'; it must be from 1 to 65534");
  std::string host = master;
  if (host.find(':') != std::string::npos && !host.starts_with('['))
    host = "[" + host + "]";
  return host + ":" + std::to_string(port + 1);
}

void configureLibraries(const BackendOptions &options) {
  const World &world = options.world;
  setenv("NCCL_COMM_ID", meetingAddress().c_str(), /*replace=*/1);
  // To load a GEMM's kernel at its first use, CUDA waits for the running ones.
  // One of those may be the receive of a message that needs that GEMM.
  setenv("CUDA_MODULE_LOADING", "EAGER", /*replace=*/0);
  // Or NCCL gives up on a late rank 0 after a minute. It sleeps n tenths of a
  // second before its nth try, so n tries take n² / 20 seconds.
  auto tries = static_cast<int>(std::sqrt(20 * options.timeoutSeconds)) + 1;
  setenv("NCCL_SOCKET_RETRY_CNT", std::to_string(tries).c_str(), /*replace=*/0);
  // A replay then takes the paths that the first step took, and NCCL does not
  // map the whole arena into other ranks and network cards.
  setenv("NCCL_GRAPH_REGISTER", "0", /*replace=*/0);
  if (!ranksShareGpus())
    return;
  // NCCL refuses two ranks on one GPU of one host. So each rank poses as a host
  // of its own, and reaches the others through sockets.
  setenv("NCCL_HOSTID", ("kerf-rank-" + std::to_string(world.rank)).c_str(), 1);
  setenv("NCCL_NET", "Socket", 1);
  setenv("NCCL_NVLS_ENABLE", "0", 1);
  for (const char *variable :
       {"NCCL_IB_DISABLE", "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE"})
    setenv(variable, "1", 1);
  if (world.localSize == world.size)
    setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
}

} // namespace kerf::runtime::cuda
