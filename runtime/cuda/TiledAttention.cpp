#include "runtime/cuda/TiledAttention.h"

#include "runtime/AttentionDropout.h"
#include "runtime/cuda/Nvrtc.h"

#include <algorithm>
#include <sstream>

namespace kerf::runtime::cuda {
namespace {

constexpr const char *kSource =
#include "TiledAttention.cu.inc"
    ;

// TiledAttention.cu says what these mean.
constexpr int64_t kSide = 16, kTile = 64, kWidestSlice = 128;

int64_t divideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

int64_t widestHead(const format::Attention &op) {
  return std::max(op.headSize, op.valueSize());
}

int64_t countSlices(const format::Attention &op) {
  return divideUp(widestHead(op), kWidestSlice);
}

std::vector<std::string> compilerOptions(const format::Attention &op,
                                         const format::Segments &positions,
                                         bool backward,
                                         const format::Strides &gradients) {
  std::vector<std::string> options;
  auto define = [&](const char *name, auto value) {
    std::ostringstream option;
    option << "-DKERF_" << name << '=' << std::hexfloat << value;
    options.push_back(option.str());
  };
  define("FORWARD", !backward);
  define("BACKWARD", backward);
  define("BF16", op.type == format::DType::BF16);
  define("QUERIES", op.queries);
  define("KEYS", op.keys);
  define("KV_HEADS", op.kvHeads);
  define("GROUP", op.group);
  define("HEAD_SIZE", op.headSize);
  define("VALUE_SIZE", op.valueSize());
  format::Strides own = op.complete(op.strides), grads = op.complete(gradients);
  define("Q_STRIDE", own.q);
  define("K_STRIDE", own.k);
  define("V_STRIDE", own.v);
  define("DQ_STRIDE", grads.q);
  define("DK_STRIDE", grads.k);
  define("DV_STRIDE", grads.v);
  define("SCALE", op.scale);
  define("CAUSAL", op.causal);
  define("WINDOW", op.window);
  define("SOFTCAP", op.softcap);
  AttentionDropout dropout(op.dropout);
  define("DROP_THRESHOLD", dropout.threshold);
  define("KEPT_SCALE", dropout.scale);
  define("FRONT_POSITION", positions.front().start);
  define("BACK_POSITION", positions.back().start);
  define("BACK", positions.back().localStart);
  define("SIDE", kSide);
  define("TILE", kTile);
  define("SLICE", divideUp(widestHead(op), countSlices(op) * kSide) * kSide);
  return options;
}

format::Kernel describe(const char *name, const format::Attention &op,
                        int64_t heads, int64_t rows) {
  return {name,
          {op.batch * heads * divideUp(rows, kTile), countSlices(op), 1},
          {kSide, kSide, 1}};
}

template <typename... Pointers>
std::array<void *, sizeof...(Pointers)> arguments(Pointers... pointers) {
  return {const_cast<void *>(pointers)...};
}

} // namespace

std::string compileTiledAttention(const format::Attention &attention,
                                  const format::Segments &positions,
                                  bool backward, int architecture,
                                  const format::Strides &gradients) {
  return compileCubin(
      "TiledAttention.cu", kSource,
      compilerOptions(attention, positions, backward, gradients), architecture);
}

Kernels &TiledAttention::load(const format::Attention &op,
                              const format::Segments &positions, bool backward,
                              const format::Strides &gradients) {
  auto key = compilerOptions(op, positions, backward, gradients);
  key.push_back(std::to_string(op.batch));
  if (auto found = loaded.find(key); found != loaded.end())
    return found->second;

  int64_t heads = op.kvHeads * op.group;
  std::vector<format::Kernel> kernels;
  if (backward)
    kernels = {describe("attentionQueryGrad", op, heads, op.queries),
               describe("attentionKeyGrad", op, op.kvHeads, op.keys)};
  else
    kernels = {describe("attention", op, heads, op.queries)};
  std::string cubin = compileTiledAttention(op, positions, backward,
                                            device.architecture(), gradients);
  return loaded.try_emplace(key, cubin, kernels).first->second;
}

Prepared<AttentionOperands>
TiledAttention::prepare(const format::Attention &attention,
                        const format::Segments &positions) {
  Kernels &kernels = load(attention, positions, /*backward=*/false);
  return [this, &kernels](const AttentionOperands &at) {
    kernels.launch(
        0,
        arguments(at.q, at.k, at.v, at.keyMask, at.seeds, at.out, at.logSumExp),
        device.compute());
  };
}

Prepared<AttentionGradOperands>
TiledAttention::prepare(const format::AttentionGrad &gradient,
                        const format::Segments &positions) {
  const format::Attention &op = gradient.forward;
  Kernels &kernels = load(op, positions, /*backward=*/true, gradient.strides);
  device.reserveWorkspace(op.batch * op.kvHeads * op.group * op.queries *
                          int64_t{sizeof(float)});
  return [this, &kernels](const AttentionGradOperands &grads) {
    const AttentionOperands &at = grads.forward;
    void *deltas = device.workspace();
    kernels.launch(0,
                   arguments(at.q, at.k, at.v, at.keyMask, at.seeds, at.out,
                             at.logSumExp, grads.dOut, deltas, grads.dq),
                   device.compute());
    kernels.launch(1,
                   arguments(at.q, at.k, at.v, at.keyMask, at.seeds,
                             at.logSumExp, grads.dOut, deltas, grads.dk,
                             grads.dv),
                   device.compute());
  };
}

} // namespace kerf::runtime::cuda
