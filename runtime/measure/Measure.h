// `kerf-run --measure`: times GEMMs, attention, copies and collectives through
// a backend, for `kerf calibrate` to fit a cluster to.

#ifndef KERF_RUNTIME_MEASURE_MEASURE_H
#define KERF_RUNTIME_MEASURE_MEASURE_H

#include "runtime/Backend.h"

#include <string>

namespace kerf::runtime {

inline constexpr const char *kTimingsFormat = "kerf-timings";
inline constexpr int64_t kTimingsVersion = 1;
inline constexpr double kDefaultMeasureSeconds = 4, kMostMeasureSeconds = 3600;

/// The text of a timings file. All ranks call it together. Throws `InputError`
/// unless each host has the same number of consecutive ranks.
std::string measure(Backend &backend, format::Target target, const World &world,
                    double seconds);

} // namespace kerf::runtime

#endif // KERF_RUNTIME_MEASURE_MEASURE_H
