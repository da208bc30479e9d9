// The coarse choices of a plan, which `--layout` can pin.

#ifndef KERF_PASSES_PLANNER_LAYOUT_H
#define KERF_PASSES_PLANNER_LAYOUT_H

#include "dialects/layout/Mesh.h"
#include "passes/schedule/Timetable.h"

#include <nlohmann/json_fwd.hpp>

#include <array>
#include <optional>
#include <string_view>

namespace kerf::planner {

/// How the tensor axis splits each GEMM with a parameter.
enum class Scheme : uint8_t {
  /// By columns or by rows.
  OneD,
  /// By SUMMA on q×q devices.
  TwoD,
  /// By SUMMA in each of `depth` layers of q×q.
  TwoAndAHalfD,
  /// Along m, k and n, on q×q×q.
  ThreeD,
  /// Each op uses the axis as it likes.
  Auto,
};

enum class Recompute : uint8_t {
  None,
  /// What needs no GEMM, attention or reduction, and all-gathers.
  Selective,
  /// The whole layer, from its arguments.
  Full,
};

std::string nameOf(Scheme scheme);
std::string nameOf(Recompute recompute);

inline bool hasGrid(Scheme scheme) {
  return scheme != Scheme::OneD && scheme != Scheme::Auto;
}

/// The n-th root of `number`, rounded down.
int64_t rootOf(int64_t number, int n);

enum class Axis : uint8_t { Stage, Data, Context, Tensor };
/// The mesh's axes, from the farthest links to the fastest.
using AxisOrder = std::array<Axis, 4>;

inline constexpr int64_t kMostThrift = 3;

struct Layout {
  int64_t dp = 1, tp = 1, pp = 1, cp = 1, idle = 0;
  /// Rows in one micro-batch of one data-parallel replica.
  int64_t micro = 1;
  Scheme scheme = Scheme::OneD;
  int64_t depth = 1;
  /// Whether activations are split between one tensor-parallel region and the
  /// next.
  bool sp = false;
  int64_t zero = 0;
  /// The copies that are left of what ZeRO splits. More than one is HSDP.
  int64_t replicas = 1;
  Recompute recompute = Recompute::None;
  /// The last so many layers of each part of the pipeline are not recomputed.
  int64_t kept = 0;
  ScheduleKind schedule = ScheduleKind::OneFOneB;
  /// The parts of the pipeline that each stage runs.
  int64_t chunks = 1;
  /// Layers in each part.
  std::vector<int64_t> stages;
  /// The neighbouring replicas that share out the experts.
  int64_t ep = 1;
  /// At first, the axes that talk most get neighbouring devices.
  AxisOrder order = {Axis::Stage, Axis::Data, Axis::Context, Axis::Tensor};
  /// How much time the placement of ops gives up to save memory.
  int64_t thrift = 0;
  /// Unless 0, the tensor axis's collectives run beside GEMMs, which are cut
  /// into at most so many pieces for that.
  int64_t overlap = 0;

  int64_t sizeOf(Axis axis) const {
    return std::array{pp, dp, cp, tp}[static_cast<size_t>(axis)];
  }
  Mesh mesh() const;
  int64_t devicesPerStage() const { return dp * cp * tp; }
  int64_t devices() const { return pp * devicesPerStage(); }
  int64_t parts() const { return pp * chunks; }
  /// The axes over which ZeRO splits, if any.
  Axes zeroAxes() const;
  /// The part of `dp` that splits the experts, if any.
  Axes expertAxes() const;

  bool operator==(const Layout &) const = default;
};

struct Pins {
  std::optional<int64_t> dp, tp, pp, cp, idle, micro;
  std::optional<Scheme> scheme;
  std::optional<int64_t> depth;
  std::optional<bool> sp;
  std::optional<int64_t> zero, replicas;
  std::optional<Recompute> recompute;
  std::optional<int64_t> kept;
  std::optional<ScheduleKind> schedule;
  std::optional<int64_t> chunks;
  std::optional<std::vector<int64_t>> stages;
  std::optional<int64_t> ep;
  std::optional<AxisOrder> order;
  std::optional<int64_t> thrift, overlap;

  bool operator==(const Pins &) const = default;
};

/// Reads `dp=4,tp=8`. Throws `InputError` for a key or value that is unknown,
/// repeated or not supported.
Pins parsePins(std::string_view text);
/// Reads the `layout` object of a plan.
Pins pinsFromJson(const nlohmann::ordered_json &json);
Pins pinAll(const Layout &layout);
/// Each key that is not pinned takes its first value.
Layout layoutOf(const Pins &pins);
/// Whether `pins` has each key that `given` has, with the same value.
bool includes(const Pins &pins, const Pins &given);

/// The keys that matter to this layout, as `parsePins` reads them.
std::string toString(const Layout &layout);
/// Every key.
nlohmann::ordered_json toJson(const Layout &layout);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_LAYOUT_H
