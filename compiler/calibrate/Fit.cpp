#include "compiler/calibrate/Fit.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace kerf::calibrate {

/// Just enough to choose among values that fit equally well.
static constexpr double kPullToStart = 1e-4;

static double errorOf(const Sample &sample) {
  return std::log(sample.predict() / sample.measured);
}

/// One constant at a time, by factors, since the model has minima and maxima
/// and so no gradient. A step grows while it helps, and else turns back and
/// shrinks; one that has shrunk to nothing starts again.
static void descend(std::span<const Constant> constants, int sweeps,
                    const std::function<double()> &loss) {
  std::vector<double> steps(constants.size(), 0.1);
  double best = loss();
  for (int sweep = 0; sweep < sweeps; ++sweep)
    for (size_t i = 0; i < constants.size(); ++i) {
      auto [value, least, most] = constants[i];
      double before = *value, &step = steps[i];
      *value = std::clamp(before * std::exp(step), least, most);
      if (double now = loss(); now < best) {
        best = now;
        step = std::clamp(2 * step, -0.5, 0.5);
      } else {
        *value = before;
        step = std::abs(step) < 1e-4 ? std::copysign(2.0, step) : -0.6 * step;
      }
    }
}

double fit(const std::vector<Constant> &constants,
           const std::vector<Sample> &samples) {
  std::vector<double> starts;
  starts.reserve(constants.size());
  for (auto [value, least, most] : constants)
    starts.push_back(*value = std::clamp(*value, least, most));
  // It grows as the square of an error up to `usualError`, and then in
  // proportion.
  auto lossAt = [&](double usualError) {
    return [&, usualError] {
      double sum = 0;
      for (const Sample &sample : samples)
        sum += std::hypot(errorOf(sample), usualError);
      for (size_t i = 0; i < constants.size(); ++i)
        sum +=
            kPullToStart * std::abs(std::log(*constants[i].value / starts[i]));
      return sum;
    };
  };
  // The constants join in one by one, lest a minor one take on a major one's
  // work. A smooth loss finds the valley, and a sharp one discounts outliers.
  for (size_t count = 1; count <= constants.size(); ++count)
    descend(std::span(constants).first(count), 60, lossAt(0.2));
  descend(constants, 600, lossAt(0.02));

  std::vector<double> errors;
  errors.reserve(samples.size());
  for (const Sample &sample : samples)
    errors.push_back(std::abs(std::expm1(errorOf(sample))));
  std::ranges::sort(errors);
  return errors.empty() ? 0 : errors[errors.size() / 2];
}

} // namespace kerf::calibrate
