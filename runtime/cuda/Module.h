// The one entry of the shared module that holds the CUDA backend.

#ifndef KERF_RUNTIME_CUDA_MODULE_H
#define KERF_RUNTIME_CUDA_MODULE_H

#include "runtime/Backend.h"

/// The caller owns the result.
extern "C" [[gnu::visibility("default")]] kerf::runtime::Backend *
kerfCreateCudaBackend(const kerf::runtime::BackendOptions &options);

#endif // KERF_RUNTIME_CUDA_MODULE_H
