#include "runtime/cuda/CudnnAttention.h"

#include "runtime/cuda/Nvrtc.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <bit>

namespace kerf::runtime::cuda {
namespace {

constexpr const char *kAddRowsSource =
#include "AddRows.cu.inc"
    ;

constexpr int64_t kElementBytes = 2, kStatisticBytes = 4;

void checkCudnn(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Failure(std::string("cannot start cuDNN: ") +
                  cudnnGetErrorString(status));
}

int64_t aligned(int64_t bytes) {
  constexpr int64_t kUnit = format::kBufferAlignment;
  return (bytes + kUnit - 1) / kUnit * kUnit;
}

void *advance(const void *address, int64_t bytes) {
  return static_cast<std::byte *>(const_cast<void *>(address)) + bytes;
}

} // namespace

std::vector<CudnnCall> cutIntoCudnnCalls(const format::Attention &op,
                                         const format::Segments &positions) {
  using enum CudnnCall::Mask;
  // cuDNN masks only the end of a row of keys, and `keyMask` may hide any. Its
  // dropout has another generator.
  if (op.type != format::DType::BF16 || op.keyMask || op.seeds ||
      op.softcap > 0 || op.headSize % 8 != 0 || op.valueSize() % 8 != 0)
    return {};

  std::vector<CudnnCall> calls;
  for (auto [position, first, count] : positions) {
    // A window hangs on the diagonal, which ends at the last key.
    if (op.window > 0 && position + count > op.keys)
      return {};
    if (count == op.queries && position == 0) {
      calls.push_back({0, count, op.keys, op.causal ? TopLeft : None});
      continue;
    }
    // Padding runs past the last key. From that key's position on, a query
    // sees them all.
    int64_t masked = position + count <= op.keys
                         ? count
                         : std::max<int64_t>(op.keys - 1 - position, 0);
    if (masked > 0)
      calls.push_back({first, masked, position + masked, BottomRight});
    if (masked < count)
      calls.push_back({first + masked, count - masked, op.keys, None});
  }
  std::ranges::reverse(calls);
  for (CudnnCall &call : calls) {
    // Single rows are for cuDNN's decoding kernels, which do not train.
    if (call.queries == 1 || call.keys == 1)
      return {};
    call.gradientKeys = &call == calls.data() ? op.keys : call.keys;
  }
  return calls;
}

std::string compileAddRows(int architecture) {
  return compileCubin("AddRows.cu", kAddRowsSource, {}, architecture);
}

const CudnnPlan &CudnnAttention::plan(const format::Attention &op,
                                      const CudnnCall &call, bool backward) {
  if (!library) {
    checkCudnn(cudnnCreate(library.out()));
    checkCudnn(cudnnSetStream(library, device.compute()));
  }
  auto [entry, isNew] = plans.try_emplace(spell(op, call, backward));
  if (isNew)
    entry->second = planCudnnCall(library, op, call, backward);
  return entry->second;
}

/// The first call of a backward pass overwrites `dk` and `dv`, and each later
/// one `adds` to them.
Prepared<AttentionGradOperands>
CudnnAttention::prepare(const format::Attention &op, CudnnCall call,
                        bool backward, bool adds) {
  format::Strides strides = op.complete(op.strides),
                  gradients = op.complete(call.gradientStrides);
  if (adds)
    call.gradientStrides.k = call.gradientStrides.v = 0;
  const CudnnPlan &planned = plan(op, call, backward);
  if (!planned.run)
    return {};
  if (adds && !addRows)
    addRows.emplace(
        compileAddRows(device.architecture()),
        std::array{format::Kernel{"addRows", {1024, 1, 1}, {256, 1, 1}}});
  Kernels *adder = adds ? &*addRows : nullptr;

  // The workspace holds this call's statistics, which cuDNN before 9.26 reads
  // only when dense, then its dk and dv, and then cuDNN's own.
  int64_t heads = op.kvHeads * op.group;
  int64_t keyElements = op.kvHeads * op.headSize,
          valueElements = op.kvHeads * op.valueSize();
  bool isPart = call.queries < op.queries;
  int64_t statisticsBytes =
      isPart ? aligned(op.batch * heads * call.queries * kStatisticBytes) : 0;
  int64_t gradientBytes =
      adds ? aligned(op.batch * call.keys *
                     std::max(keyElements, valueElements) * kElementBytes)
           : 0;
  int64_t ownBytes = statisticsBytes + 2 * gradientBytes;
  device.reserveWorkspace(ownBytes + planned.workspaceBytes);

  return [=, this, &planned](const AttentionGradOperands &whole) {
    cudaStream_t stream = device.compute();
    void *workspace = device.workspace();
    auto fromFirstQuery = [&](const void *address, int64_t stride) {
      return advance(address, call.firstQuery * stride * kElementBytes);
    };
    void *statistics =
        advance(whole.forward.logSumExp, call.firstQuery * kStatisticBytes);
    auto copyStatistics = [&](void *target, int64_t targetQueries,
                              const void *source, int64_t sourceQueries) {
      check(cudaMemcpy2DAsync(target, targetQueries * kStatisticBytes, source,
                              sourceQueries * kStatisticBytes,
                              call.queries * kStatisticBytes, op.batch * heads,
                              cudaMemcpyDeviceToDevice, stream),
            "copy memory");
    };

    AttentionGradOperands at = whole;
    at.forward.q = fromFirstQuery(whole.forward.q, strides.q);
    at.forward.out = fromFirstQuery(whole.forward.out, heads * op.valueSize());
    at.forward.logSumExp = isPart ? workspace : statistics;
    if (!backward) {
      planned.run(at, advance(workspace, ownBytes));
      if (isPart)
        copyStatistics(statistics, op.queries, workspace, call.queries);
      return;
    }

    at.dOut = fromFirstQuery(whole.dOut, heads * op.valueSize());
    at.dq = fromFirstQuery(whole.dq, gradients.q);
    if (isPart)
      copyStatistics(workspace, call.queries, statistics, op.queries);
    if (adds) {
      at.dk = advance(workspace, statisticsBytes);
      at.dv = advance(at.dk, gradientBytes);
    } else if (call.keys < op.keys) {
      for (auto [gradient, elements, stride] :
           {std::tuple{at.dk, keyElements, gradients.k},
            {at.dv, valueElements, gradients.v}})
        check(cudaMemset2DAsync(gradient, stride * kElementBytes, 0,
                                elements * kElementBytes, op.batch * op.keys,
                                stream),
              "zero memory");
    }
    planned.run(at, advance(workspace, ownBytes));
    if (!adds)
      return;
    // A kernel's arguments are all of a pointer's size.
    auto size = [](int64_t value) { return std::bit_cast<void *>(value); };
    for (auto [sum, part, elements, stride] :
         {std::tuple{whole.dk, at.dk, keyElements, gradients.k},
          {whole.dv, at.dv, valueElements, gradients.v}})
      adder->launch(0,
                    std::array{sum, part, size(op.batch), size(call.keys),
                               size(elements), size(op.keys), size(stride)},
                    stream);
  };
}

Prepared<AttentionGradOperands>
CudnnAttention::prepare(const format::Attention &op,
                        const format::Segments &positions, bool backward,
                        const format::Strides &gradients) {
  std::vector<Prepared<AttentionGradOperands>> calls;
  for (CudnnCall &call : cutIntoCudnnCalls(op, positions)) {
    call.gradientStrides = gradients;
    call.isDeterministic = isDeterministic;
    calls.push_back(prepare(op, call, backward, backward && !calls.empty()));
    if (!calls.back())
      return {};
  }
  if (calls.empty())
    return {};
  return [calls = std::move(calls)](const AttentionGradOperands &at) {
    for (const auto &call : calls)
      call(at);
  };
}

Prepared<AttentionOperands>
CudnnAttention::prepare(const format::Attention &attention,
                        const format::Segments &positions) {
  auto forward = prepare(attention, positions, /*backward=*/false);
  if (!forward)
    return {};
  return [forward = std::move(forward)](const AttentionOperands &at) {
    forward({at});
  };
}

Prepared<AttentionGradOperands>
CudnnAttention::prepare(const format::AttentionGrad &gradient,
                        const format::Segments &positions) {
  return prepare(gradient.forward, positions, /*backward=*/true,
                 gradient.strides);
}

} // namespace kerf::runtime::cuda
