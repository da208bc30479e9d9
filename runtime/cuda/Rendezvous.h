// How the ranks of a run find each other, with no need of MPI.

#ifndef KERF_RUNTIME_CUDA_RENDEZVOUS_H
#define KERF_RUNTIME_CUDA_RENDEZVOUS_H

#include "runtime/World.h"

#include <string>

namespace kerf::runtime::cuda {

/// The `host:port` at which rank 0 listens: `NCCL_COMM_ID`, or else
/// `MASTER_ADDR` and the port after `MASTER_PORT`, which torchrun itself holds.
/// Throws `InputError` if the environment has neither.
std::string meetingAddress();

/// Sets the variables that NCCL reads. Call it before NCCL or any thread
/// starts.
void configureNccl(const World &world);

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_RENDEZVOUS_H
