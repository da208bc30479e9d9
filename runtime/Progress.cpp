#include "runtime/Progress.h"

#include "runtime/NumberText.h"
#include "runtime/Tokens.h"

#include <nlohmann/json.hpp>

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
  peakSeconds = number("utilisation") * number("step_seconds");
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

} // namespace kerf::runtime
