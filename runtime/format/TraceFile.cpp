#include "runtime/format/TraceFile.h"

#include <nlohmann/json.hpp>

#include <cmath>

using std::to_string;

namespace kerf::format {

/// From whole nanoseconds, so that rounding cannot push an event out of the one
/// around it.
static std::string microseconds(int64_t nanoseconds) {
  return to_string(nanoseconds / 1000) + "." +
         to_string(1000 + nanoseconds % 1000).substr(1);
}

std::string toTrack(TraceSource source, int64_t stage,
                    const std::vector<TraceEvent> &events) {
  // Where two files are joined, a stage's two tracks lie next to each other.
  bool isMeasured = source == TraceSource::Measured;
  std::string id = to_string(2 * stage + 1 + isMeasured);
  std::string place = R"(,"pid":)" + id + R"(,"tid":)" + id;
  std::string text = R"({"ph":"M","name":"process_name")" + place +
                     R"(,"args":{"name":"stage )" + to_string(stage) +
                     (isMeasured ? ", measured" : ", predicted") + R"("}})";

  std::map<std::string_view, std::string> known;
  auto quoted = [&](const std::string &word) -> const std::string & {
    auto [entry, isNew] = known.try_emplace(word);
    if (isNew)
      entry->second = nlohmann::json(word).dump(
          -1, ' ', false, nlohmann::json::error_handler_t::replace);
    return entry->second;
  };
  for (const TraceEvent &event : events) {
    int64_t begin = std::llround(1e9 * event.beginSeconds),
            end = std::llround(1e9 * event.endSeconds);
    text += ",\n"
            R"({"ph":"X","cat":)" +
            quoted(event.category) + R"(,"name":)" + quoted(event.name) +
            place + R"(,"ts":)" + microseconds(begin) + R"(,"dur":)" +
            microseconds(end - begin);
    text += event.micro < 0
                ? "}"
                : R"(,"args":{"micro":)" + to_string(event.micro) + "}}";
  }
  return text;
}

std::string joinTracks(const std::vector<std::string> &tracks) {
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)";
  for (const std::string &track : tracks)
    text.append(&track == tracks.data() ? "\n" : ",\n").append(track);
  return text + "\n]}\n";
}

} // namespace kerf::format
