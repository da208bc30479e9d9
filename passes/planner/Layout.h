// The coarse choices of a plan, which `--layout` can pin.

#ifndef KERF_PASSES_PLANNER_LAYOUT_H
#define KERF_PASSES_PLANNER_LAYOUT_H

#include "dialects/layout/Mesh.h"
#include "passes/schedule/Timetable.h"

#include <nlohmann/json_fwd.hpp>

#include <optional>
#include <string_view>

namespace kerf::planner {

enum class Scheme : uint8_t {
  /// Every GEMM with a parameter is split by columns or by rows.
  OneD,
  /// Each op uses the tensor axis as it likes.
  Auto,
};

struct Layout {
  int64_t dp = 1, tp = 1, pp = 1, idle = 0;
  /// Rows in one micro-batch of one data-parallel replica.
  int64_t micro = 1;
  Scheme scheme = Scheme::OneD;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  /// Layers in each stage.
  std::vector<int64_t> stages;

  /// Tensor parallelism talks most, so it gets neighbouring devices.
  Mesh mesh() const {
    return {{{kStageAxis, 1, pp}, {kDataAxis, 1, dp}, {kTensorAxis, 1, tp}}};
  }
  bool operator==(const Layout &) const = default;
};

struct Pins {
  std::optional<int64_t> dp, tp, pp, idle, micro;
  std::optional<Scheme> scheme;
  std::optional<ScheduleKind> schedule;
  std::optional<std::vector<int64_t>> stages;
};

/// Reads `dp=4,tp=8`. Throws `InputError` for a key or value that is unknown,
/// repeated or not supported.
Pins parsePins(std::string_view text);
/// Reads the `layout` object of a plan.
Pins pinsFromJson(const nlohmann::ordered_json &json);
Pins pinAll(const Layout &layout);

/// The keys that matter to this layout, as `parsePins` reads them.
std::string toString(const Layout &layout);
/// Every key.
nlohmann::ordered_json toJson(const Layout &layout);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_LAYOUT_H
