#include "runtime/Progress.h"

#include "runtime/NumberText.h"
#include "runtime/Tokens.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace kerf::runtime {
namespace {

/// The same fields as JSON, and for people.
struct Line {
  /// `text` prints `shown`, as for `printf`.
  void add(const char *key, double value, const char *text, double shown) {
    auto narrow = static_cast<float>(value);
    // JSON has no NaN or infinity.
    addJson(key, std::isfinite(narrow) ? toText(narrow) : "null");
    std::array<char, 64> field = {};
    std::snprintf(field.data(), field.size(), text, shown);
    words += std::string("  ") + field.data();
  }
  void add(const char *key, double value, const char *text) {
    add(key, value, text, value);
  }
  void addJson(const std::string &key, const std::string &value) {
    json += ",\"" + key + "\":" + value;
  }

  std::string json, words;
};

/// `3:07:25`
std::string toClock(double seconds) {
  long long whole = std::llround(seconds);
  std::array<char, 32> text = {};
  std::snprintf(text.data(), text.size(), "%lld:%02lld:%02lld", whole / 3600,
                whole / 60 % 60, whole % 60);
  return text.data();
}

} // namespace

Progress::Progress(const format::Executable &executable, int64_t lastStep,
                   bool json)
    : lastStep(lastStep), json(json) {
  if (const format::Input *ids = findTokenInput(executable.manifest))
    tokens = format::elementCount(ids->shape);
  nlohmann::json plan = nlohmann::json::parse(executable.plan, nullptr, false);
  auto number = [&](const char *key) {
    auto found = plan.find(key);
    return found != plan.end() && found->is_number() ? found->get<double>() : 0;
  };
  plannedSeconds = number("step_seconds");
  plannedBytes = number("peak_bytes");
  peakSeconds = number("utilisation") * plannedSeconds;
  for (const format::Stage &stage : executable.manifest.stages)
    arenaBytes = std::max(arenaBytes, stage.arenaBytes);
}

void Progress::keepTime(const Report &report) {
  constexpr size_t kMostKept = 1000;
  if ((first && report.step == first->first + 1) ||
      stepSeconds.size() == kMostKept)
    stepSeconds.pop_front();
  stepSeconds.push_back(report.seconds);
}

double Progress::secondsLeftAfter(const Report &report) {
  Instant now = Instant::clock::now();
  double each = report.seconds;
  if (first)
    each = std::chrono::duration<double>(now - first->second).count() /
           static_cast<double>(report.step - first->first);
  else
    first = {report.step, now};
  return each * static_cast<double>(lastStep - report.step);
}

void Progress::print(const Report &report) {
  Line line{"{\"step\":" + toText(report.step), "step " + toText(report.step)};
  if (const std::optional<StepResult> &result = report.result) {
    if (result->loss)
      line.add("loss", *result->loss, "loss %.6g");
    if (result->gradientNorm) {
      line.add("gradient_norm", *result->gradientNorm, "norm %.3g");
      line.add("lr", report.learningRate, "lr %.3g");
    }
    line.add("seconds", report.seconds, "%.3f s");
    line.addJson("sent_bytes", toText(result->sentBytes));
    if (tokens > 0)
      line.add("tokens_per_second",
               static_cast<double>(tokens) / report.seconds, "%.0f tokens/s");
    if (double share = peakSeconds / report.seconds; share > 0)
      line.add("utilisation", share, "MFU %.1f%%", 100 * share);
    keepTime(report);
    double left = secondsLeftAfter(report);
    line.addJson("seconds_left", toText(static_cast<float>(left)));
    line.words += "  " + toClock(left) + " left";
  }
  if (report.evaluationLoss)
    line.add("eval_loss", *report.evaluationLoss, "eval %.6g");
  if (report.isSaved) {
    line.addJson("saved", "true");
    line.words += "  saved";
  }
  std::puts((json ? line.json + "}" : line.words).c_str());
  std::fflush(stdout);
}

void Progress::compareWithPlan(int64_t usedBytes) const {
  if (plannedSeconds <= 0)
    return;
  std::vector<double> sorted(stepSeconds.begin(), stepSeconds.end());
  std::ranges::sort(sorted);
  size_t count = sorted.size();
  double median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  std::string source =
      count == 1 ? "one step" : "the median of " + toText(count) + " steps";
  constexpr double kMib = 1 << 20;
  std::fprintf(stderr,
               "time:   %.3f ms predicted, %.3f ms measured (%s)\n"
               "memory: %.1f MiB predicted, %.1f MiB measured (the fullest "
               "rank, with an arena of %.1f MiB)\n",
               1e3 * plannedSeconds, 1e3 * median, source.c_str(),
               plannedBytes / kMib, static_cast<double>(usedBytes) / kMib,
               static_cast<double>(arenaBytes) / kMib);
}

} // namespace kerf::runtime
