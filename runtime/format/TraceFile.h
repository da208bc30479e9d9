// A step's timeline in Chrome's trace format, which Perfetto opens. The planner
// and the runtime write it alike.

#ifndef KERF_RUNTIME_FORMAT_TRACEFILE_H
#define KERF_RUNTIME_FORMAT_TRACEFILE_H

#include <cstdint>
#include <string>
#include <vector>

namespace kerf::format {

enum class TraceSource : uint8_t { Predicted, Measured };

struct TraceEvent {
  std::string category, name;
  /// From the start of the step.
  double beginSeconds = 0, endSeconds = 0;
  /// Negative if it belongs to no one micro-batch.
  int64_t micro = -1;
};

/// One device of a stage. Events nest, and each comes before those within it.
std::string toTrack(TraceSource source, int64_t stage,
                    const std::vector<TraceEvent> &events);

/// The whole file.
std::string joinTracks(const std::vector<std::string> &tracks);

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_TRACEFILE_H
