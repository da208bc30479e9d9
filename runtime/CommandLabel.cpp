#include "runtime/CommandLabel.h"

#include "runtime/format/ManifestSchema.h"

using std::to_string;

namespace kerf::runtime {
namespace {

using namespace format;

template <typename Enum>
std::string nameOf(Enum value) {
  return std::string(schema::names(value)[static_cast<size_t>(value)]);
}

std::string describe(const Gemm &op) {
  return nameOf(op.inputType) +
         (op.outputType == op.inputType ? "" : ">" + nameOf(op.outputType)) +
         " " + (op.transposeA ? "t" : "n") + (op.transposeB ? "t" : "n") +
         (op.batch == 1 ? "" : " batch=" + to_string(op.batch)) +
         " m=" + to_string(op.m) + " n=" + to_string(op.n) +
         " k=" + to_string(op.k) + (op.accumulate ? " accumulate" : "") +
         (op.bias ? " bias" : "") + (op.addend ? " addend" : "");
}

std::string describe(const Strides &strides, const std::string &name) {
  return strides == Strides()
             ? ""
             : " " + name + "=" + toString({strides.q, strides.k, strides.v});
}

std::string describe(const Attention &op, const Segments &positions) {
  Shape starts;
  for (const Segment &segment : positions)
    starts.push_back(segment.start);
  return nameOf(op.type) + " " +
         toString({op.batch, op.queries, op.kvHeads, op.group, op.headSize}) +
         " keys=" + to_string(op.keys) +
         (op.otherValueSize ? " values=" + to_string(op.valueSize()) : "") +
         (op.causal ? " causal" : "") +
         (op.window > 0 ? " window=" + to_string(op.window) : "") +
         (starts == Shape{0} ? "" : " from " + toString(starts)) +
         (op.keyMask ? " masked" : "") + (op.softcap > 0 ? " capped" : "") +
         (op.seeds ? " dropout" : "") + describe(op.strides, "strides");
}

double flops(const Shape &sizes) {
  double product = 2;
  for (int64_t size : sizes)
    product *= static_cast<double>(size);
  return product;
}

/// Of attention's products: so many over the keys' size, and over the values'.
double flops(const Attention &op, int64_t ofKeys, int64_t ofValues) {
  double reach = static_cast<double>(
                     op.window > 0 ? std::min(op.window, op.keys) : op.keys) /
                 static_cast<double>(op.keys);
  return flops({op.batch, op.kvHeads, op.group, op.queries, op.keys,
                ofKeys * op.headSize + ofValues * op.valueSize()}) *
         (op.causal ? reach - reach * reach / 2 : 1);
}

} // namespace

CommandLabel labelOf(const Kernel &kernel) {
  return {"kernel", kernel.name, 0, kernel.movedBytes};
}

CommandLabel labelOf(const Gemm &op) {
  if (op.groups)
    return {"grouped gemm", describe(op),
            flops({op.groups->runs, op.m, op.n, op.k}) * op.groups->load};
  return {"gemm", describe(op), flops({op.batch, op.m, op.n, op.k})};
}

CommandLabel labelOf(const Attention &op, const Segments &positions) {
  return {"attention", describe(op, positions), flops(op, 1, 1)};
}

CommandLabel labelOf(const AttentionGrad &op, const Segments &positions) {
  return {"attention gradient",
          describe(op.forward, positions) +
              describe(op.strides, "gradient_strides"),
          flops(op.forward, 3, 2)};
}

CommandLabel labelOf(const Zero &op) { return {"zero", "", 0, op.bytes}; }

CommandLabel labelOf(const Copy &op) { return {"copy", "", 0, 2 * op.bytes}; }

CommandLabel labelOf(const Collective &op, const Group &group) {
  std::string axes = group.stages.empty() ? "" : kStageAxis;
  for (const AxisPart &part : group.axes)
    axes += (axes.empty() ? "" : ",") + part.axis;
  return {.kind = "collective",
          .name = (op.used ? "rows" : nameOf(op.kind)) + " " + nameOf(op.type) +
                  " count=" + to_string(op.count) +
                  (axes.empty() ? "" : " over " + axes),
          .token = op.token};
}

CommandLabel labelOf(const Exchange &op, const Place &place) {
  std::string name;
  for (const Message &message : op.messages) {
    std::string part = (message.send ? "to rank " : "from rank ") +
                       to_string(place.peer(message.stage));
    if (!name.ends_with(part))
      name += (name.empty() ? "" : ", ") + part;
  }
  return {.kind = "exchange", .name = name, .token = op.token};
}

CommandLabel labelOf(const Wait &op) {
  return {.kind = "wait", .name = "", .token = op.token};
}

} // namespace kerf::runtime
