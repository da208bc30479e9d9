// The only file that includes cudnn-frontend, which is slow to compile.

#include "runtime/cuda/CudnnAttention.h"

#include "runtime/format/Error.h"

#include <cudnn_frontend.h>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace frontend = cudnn_frontend;

namespace kerf::runtime::cuda {
namespace {

enum Operand : uint8_t { Q = 1, K, V, Out, LogSumExp, DOut, DQ, DK, DV };

using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Failure(std::string("cannot start cuDNN: ") +
                  cudnnGetErrorString(status));
}

/// cuDNN masks only the end of a row of keys, and `keyMask` may hide any.
/// Single rows are for its decoding kernels, which do not train.
bool suitsCudnn(const format::Attention &op) {
  return op.type == format::DType::BF16 && !op.keyMask &&
         op.headSize % 8 == 0 && op.queries > 1 && op.keys > 1;
}

std::string spell(const format::Attention &op, bool backward) {
  std::ostringstream text;
  text << (backward ? "the gradient of " : "") << (op.causal ? "causal " : "")
       << "attention with batch " << op.batch << ", " << op.queries
       << " queries, " << op.keys << " keys, " << op.kvHeads << " x "
       << op.group << " heads of size " << op.headSize << " and scale "
       << std::setprecision(9) << op.scale;
  return text.str();
}

/// cuDNN names dimensions as [batch, heads, rows, columns], whatever their
/// order in memory.
void describe(const Tensor &tensor, Operand operand,
              const format::Attention &op) {
  bool ofKeys = operand == K || operand == V || operand == DK || operand == DV;
  int64_t heads = ofKeys ? op.kvHeads : op.kvHeads * op.group;
  int64_t rows = ofKeys ? op.keys : op.queries, size = op.headSize;
  tensor->set_uid(operand).set_is_virtual(false);
  if (operand == LogSumExp)
    tensor->set_data_type(frontend::DataType_t::FLOAT)
        .set_dim({op.batch, heads, rows, 1})
        .set_stride({heads * rows, rows, 1, 1});
  else
    tensor->set_data_type(frontend::DataType_t::BFLOAT16)
        .set_dim({op.batch, heads, rows, size})
        .set_stride({rows * heads * size, size, heads * size, 1});
}

} // namespace

class CudnnAttention::Plan {
public:
  Plan(const format::Attention &op, bool backward) : name(spell(op, backward)) {
    graph.set_io_data_type(frontend::DataType_t::BFLOAT16)
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    auto input = [&](Operand operand) {
      Tensor tensor = graph.tensor({});
      describe(tensor, operand, op);
      return tensor;
    };
    if (backward) {
      auto [dq, dk, dv] =
          graph.sdpa_backward(input(Q), input(K), input(V), input(Out),
                              input(DOut), input(LogSumExp),
                              frontend::graph::SDPA_backward_attributes()
                                  .set_attn_scale(op.scale)
                                  .set_causal_mask(op.causal));
      describe(dq, DQ, op);
      describe(dk, DK, op);
      describe(dv, DV, op);
    } else {
      auto [out, logSumExp] = graph.sdpa(input(Q), input(K), input(V),
                                         frontend::graph::SDPA_attributes()
                                             .set_generate_stats(true)
                                             .set_attn_scale(op.scale)
                                             .set_causal_mask(op.causal));
      describe(out, Out, op);
      describe(logSumExp, LogSumExp, op);
    }
  }

  bool build(cudnnHandle_t library, Device &device) {
    frontend::error_t status = graph.build(library, {frontend::HeurMode_t::A});
    int64_t workspaceBytes = 0;
    if (status.is_good())
      status = graph.get_workspace_size(workspaceBytes);
    if (status.is_bad()) {
      std::string reason = status.get_message();
      std::cerr << "note: " + name +
                       " runs without tensor cores; cuDNN says: " +
                       reason.substr(0, reason.find('\n')) + "\n";
      return false;
    }
    device.reserveWorkspace(workspaceBytes);
    return true;
  }

  void bind(Operand operand, const void *address) {
    addresses[operand] = const_cast<void *>(address);
  }

  void run(const AttentionOperands &at, cudnnHandle_t library,
           void *workspace) {
    bind(Q, at.q);
    bind(K, at.k);
    bind(V, at.v);
    bind(Out, at.out);
    bind(LogSumExp, at.logSumExp);
    frontend::error_t status = graph.execute(library, addresses, workspace);
    if (status.is_bad())
      throw Failure("cannot run " + name + ": " + status.get_message());
  }

private:
  std::string name;
  frontend::graph::Graph graph;
  std::unordered_map<int64_t, void *> addresses;
};

CudnnAttention::Plan *CudnnAttention::plan(const format::Attention &op,
                                           bool backward) {
  if (!suitsCudnn(op))
    return nullptr;
  if (!library) {
    check(cudnnCreate(library.out()));
    check(cudnnSetStream(library, device.compute()));
  }
  auto [entry, isNew] = plans.try_emplace(spell(op, backward));
  if (isNew) {
    auto made = std::make_shared<Plan>(op, backward);
    if (made->build(library, device))
      entry->second = std::move(made);
  }
  return entry->second.get();
}

Prepared<AttentionOperands>
CudnnAttention::prepare(const format::Attention &attention,
                        const format::Segments &positions) {
  Plan *forward = plan(attention, /*backward=*/false);
  if (!forward || positions != format::Segments{{0, 0, attention.queries}})
    return {};
  return [this, forward](const AttentionOperands &at) {
    forward->run(at, library, device.workspace());
  };
}

Prepared<AttentionGradOperands>
CudnnAttention::prepare(const format::AttentionGrad &gradient,
                        const format::Segments &positions) {
  Plan *backward = plan(gradient.forward, /*backward=*/true);
  if (!backward ||
      positions != format::Segments{{0, 0, gradient.forward.queries}})
    return {};
  return [this, backward](const AttentionGradOperands &at) {
    backward->bind(DOut, at.dOut);
    backward->bind(DQ, at.dq);
    backward->bind(DK, at.dk);
    backward->bind(DV, at.dv);
    backward->run(at.forward, library, device.workspace());
  };
}

} // namespace kerf::runtime::cuda
