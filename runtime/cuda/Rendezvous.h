// How the ranks of a run find each other, with no need of MPI.

#ifndef KERF_RUNTIME_CUDA_RENDEZVOUS_H
#define KERF_RUNTIME_CUDA_RENDEZVOUS_H

#include "runtime/Backend.h"

#include <string>

namespace kerf::runtime::cuda {

/// The `host:port` at which rank 0 listens: `NCCL_COMM_ID`, or else
/// `MASTER_ADDR` and the port after `MASTER_PORT`, which torchrun itself holds.
/// Throws `InputError` if the environment has neither.
std::string meetingAddress();

/// Sets the variables that CUDA and NCCL read, for a run of several ranks. Call
/// it before they or any thread start.
void configureLibraries(const BackendOptions &options);

} // namespace kerf::runtime::cuda

#endif // KERF_RUNTIME_CUDA_RENDEZVOUS_H
