// The only file that includes cudnn-frontend, which is slow to compile.

#include "runtime/cuda/CudnnPlan.h"

#include "runtime/format/Error.h"

#include <cudnn_frontend.h>
#include <iomanip>
#include <iostream>
#include <sstream>

namespace frontend = cudnn_frontend;

namespace kerf::runtime::cuda {
namespace {

enum Operand : uint8_t { Q = 1, K, V, Out, LogSumExp, DOut, DQ, DK, DV };

using frontend::graph::Graph;
using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

/// cuDNN names dimensions as [batch, heads, rows, columns], whatever their
/// order in memory.
void describe(const Tensor &tensor, Operand operand,
              const format::Attention &op, const CudnnCall &call) {
  int64_t heads = op.kvHeads * op.group;
  bool holdsValues =
      operand == V || operand == DV || operand == Out || operand == DOut;
  int64_t size = holdsValues ? op.valueSize() : op.headSize;
  int64_t rows = call.queries, storedRows = op.queries;
  if (operand == K || operand == V || operand == DK || operand == DV) {
    heads = op.kvHeads;
    rows = call.keys;
    storedRows = operand == K || operand == V ? op.keys : call.gradientKeys;
  }
  format::Strides strides =
      op.complete(operand >= DQ ? call.gradientStrides : op.strides);
  int64_t stride = operand == Q || operand == DQ   ? strides.q
                   : operand == K || operand == DK ? strides.k
                   : operand == V || operand == DV ? strides.v
                                                   : heads * size;
  tensor->set_uid(operand).set_is_virtual(false);
  if (operand == LogSumExp)
    tensor->set_data_type(frontend::DataType_t::FLOAT)
        .set_dim({op.batch, heads, rows, 1})
        .set_stride({heads * rows, rows, 1, 1});
  else
    tensor->set_data_type(frontend::DataType_t::BFLOAT16)
        .set_dim({op.batch, heads, rows, size})
        .set_stride({storedRows * stride, size, stride, 1});
}

std::shared_ptr<Graph> makeGraph(const format::Attention &op,
                                 const CudnnCall &call, bool backward) {
  auto graph = std::make_shared<Graph>();
  graph->set_io_data_type(frontend::DataType_t::BFLOAT16)
      .set_intermediate_data_type(frontend::DataType_t::FLOAT)
      .set_compute_data_type(frontend::DataType_t::FLOAT);
  auto input = [&](Operand operand) {
    Tensor tensor = graph->tensor({});
    describe(tensor, operand, op, call);
    return tensor;
  };
  auto configure = [&](auto attributes) {
    attributes.set_attn_scale(op.scale)
        .set_causal_mask(call.mask == CudnnCall::Mask::TopLeft)
        .set_causal_mask_bottom_right(call.mask ==
                                      CudnnCall::Mask::BottomRight);
    // Like the window, this bound counts the key on the diagonal.
    if (op.window > 0)
      attributes.set_diagonal_band_left_bound(static_cast<int>(op.window));
    return attributes;
  };
  if (backward) {
    auto [dq, dk, dv] = graph->sdpa_backward(
        input(Q), input(K), input(V), input(Out), input(DOut), input(LogSumExp),
        configure(frontend::graph::SDPA_backward_attributes())
            .set_deterministic_algorithm(call.isDeterministic));
    describe(dq, DQ, op, call);
    describe(dk, DK, op, call);
    describe(dv, DV, op, call);
  } else {
    auto [out, logSumExp] = graph->sdpa(
        input(Q), input(K), input(V),
        configure(frontend::graph::SDPA_attributes()).set_generate_stats(true));
    describe(out, Out, op, call);
    describe(logSumExp, LogSumExp, op, call);
  }
  return graph;
}

} // namespace

std::string spell(const format::Attention &op, const CudnnCall &call,
                  bool backward) {
  constexpr std::array kMasks = {"", "causal ", "bottom-right causal "};
  std::ostringstream text;
  text << (backward ? "the gradient of " : "")
       << kMasks[static_cast<size_t>(call.mask)] << "attention with batch "
       << op.batch << ", " << call.queries << " of " << op.queries
       << " queries, " << call.keys << " of " << op.keys << " keys, "
       << op.kvHeads << " x " << op.group << " heads of size " << op.headSize
       << (op.otherValueSize
               ? ", values of size " + std::to_string(op.valueSize())
               : "")
       << (op.window > 0 ? ", window " + std::to_string(op.window) : "")
       << " and scale " << std::setprecision(9) << op.scale
       << (backward && call.gradientKeys != op.keys ? ", into scratch" : "");
  for (auto [name, strides] : {std::pair{", strides ", op.strides},
                               {", gradients' strides ", call.gradientStrides}})
    if (strides != format::Strides())
      text << name << strides.q << "/" << strides.k << "/" << strides.v;
  return text.str();
}

CudnnPlan planCudnnCall(cudnnHandle_t library, const format::Attention &op,
                        const CudnnCall &call, bool backward) {
  std::string name = spell(op, call, backward);
  std::shared_ptr<Graph> graph = makeGraph(op, call, backward);
  CudnnPlan plan;
  frontend::error_t status = graph->build(library, {frontend::HeurMode_t::A});
  if (status.is_good())
    status = graph->get_workspace_size(plan.workspaceBytes);
  if (status.is_bad()) {
    std::string reason = status.get_message();
    std::cerr << "note: " + name + " runs without tensor cores; cuDNN says: " +
                     reason.substr(0, reason.find('\n')) + "\n";
    return plan;
  }

  plan.run = [library, graph, name, backward,
              addresses = std::unordered_map<int64_t, void *>()](
                 const AttentionGradOperands &at, void *workspace) mutable {
    auto bind = [&](Operand operand, const void *address) {
      addresses[operand] = const_cast<void *>(address);
    };
    bind(Q, at.forward.q);
    bind(K, at.forward.k);
    bind(V, at.forward.v);
    bind(Out, at.forward.out);
    bind(LogSumExp, at.forward.logSumExp);
    if (backward) {
      bind(DOut, at.dOut);
      bind(DQ, at.dq);
      bind(DK, at.dk);
      bind(DV, at.dv);
    }
    frontend::error_t status = graph->execute(library, addresses, workspace);
    if (status.is_bad())
      throw Failure("cannot run " + name + ": " + status.get_message());
  };
  return plan;
}

} // namespace kerf::runtime::cuda
