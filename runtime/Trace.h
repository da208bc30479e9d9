// The measured timeline of a step, for `--trace`.

#ifndef KERF_RUNTIME_TRACE_H
#define KERF_RUNTIME_TRACE_H

#include "runtime/Backend.h"
#include "runtime/Profile.h"

#include <filesystem>

namespace kerf::runtime {

/// All ranks call it together, each with its spans of the same step. The first
/// rank of each stage gets a track, and rank 0 writes the file.
void writeTrace(Backend &backend, const format::Place &place,
                const std::vector<Profile::Span> &spans,
                const std::filesystem::path &path);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_TRACE_H
