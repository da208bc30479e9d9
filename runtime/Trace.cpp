#include "runtime/Trace.h"

#include "runtime/ShareText.h"
#include "runtime/format/PendingFile.h"
#include "runtime/format/TraceFile.h"

#include <algorithm>

namespace kerf::runtime {

using namespace format;

static std::string titleOf(const Profile::Span &span) {
  if (span.kind == "routine" || span.kind == "kernel")
    return span.name;
  return span.kind + (span.name.empty() ? "" : " " + span.name);
}

/// Ranks start a step at a barrier, so each may count from its own first span.
static std::vector<TraceEvent>
eventsOf(const std::vector<Profile::Span> &spans) {
  if (spans.empty())
    return {};
  Instant start = std::ranges::min(spans, {}, &Profile::Span::begin).begin;
  auto seconds = [&](Instant time) {
    return std::chrono::duration<double>(time - start).count();
  };
  std::vector<TraceEvent> events;
  std::map<int64_t, std::string> started;
  for (const Profile::Span &span : spans) {
    std::string title = titleOf(span);
    if (span.kind == "wait")
      title += " for " + started[span.token];
    else if (span.token >= 0)
      started[span.token] = title;
    events.push_back(
        {span.kind, title, seconds(span.begin), seconds(span.end), span.micro});
  }
  // A routine ends after its commands, and must come before them even where a
  // coarse clock gives them the same times.
  std::ranges::reverse(events);
  std::ranges::stable_sort(events, {}, [](const TraceEvent &event) {
    return std::pair(event.beginSeconds, -event.endSeconds);
  });
  // The outermost routines serve all micro-batches.
  double end = 0;
  for (TraceEvent &event : events)
    if (event.endSeconds > end) {
      end = event.endSeconds;
      event.micro = -1;
    }
  return events;
}

void writeTrace(Backend &backend, const Place &place,
                const std::vector<Profile::Span> &spans,
                const std::filesystem::path &path) {
  std::vector<std::string> tracks;
  for (int64_t stage = 0; stage < std::ssize(place.manifest.stages); ++stage) {
    int64_t first = Place{place.manifest}.peer(stage);
    std::string track;
    if (place.rank == first)
      track = toTrack(TraceSource::Measured, stage, eventsOf(spans));
    track = shareText(backend, std::move(track), first);
    if (place.rank == 0)
      tracks.push_back(std::move(track));
  }
  if (place.rank != 0)
    return;
  std::string text = joinTracks(tracks);
  PendingFile file(path);
  file.write(0, std::as_bytes(std::span(text)));
  file.commit();
}

} // namespace kerf::runtime
