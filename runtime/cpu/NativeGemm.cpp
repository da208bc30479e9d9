#include "runtime/cpu/NativeGemm.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace kerf::runtime::cpu {
namespace {

using format::DType;

constexpr int kAddend = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1;

const dnnl::engine &engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

dnnl::memory::desc describeMatrices(DType type, int64_t batch, int64_t rows,
                                    int64_t columns, bool transposed = false) {
  using enum dnnl::memory::data_type;
  using Tag = dnnl::memory::format_tag;
  return {{batch, rows, columns},
          type == DType::BF16 ? bf16 : f32,
          transposed ? Tag::acb : Tag::abc};
}

/// Empty if oneDNN has nothing for these types on this processor.
dnnl::matmul::primitive_desc chooseKernel(const format::Gemm &op) {
  dnnl::memory::desc result =
      describeMatrices(op.outputType, op.batch, op.m, op.n);
  dnnl::post_ops epilogue;
  if (op.accumulate)
    epilogue.append_sum();
  if (op.addend)
    epilogue.append_binary(dnnl::algorithm::binary_add, result);
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  attributes.set_post_ops(epilogue);
  return {engine(),
          describeMatrices(op.inputType, op.batch, op.m, op.k, op.transposeA),
          describeMatrices(op.inputType, op.batch, op.k, op.n, op.transposeB),
          op.bias ? describeMatrices(op.outputType, 1, 1, op.n)
                  : dnnl::memory::desc(),
          result,
          attributes,
          /*allow_empty=*/true};
}

} // namespace

bool hasBFloat16Instructions() {
  // An instruction set's number has the bits of those that it includes.
  constexpr int kWanted = dnnl_cpu_isa_avx512_core_bf16;
  return (dnnl_get_effective_cpu_isa() & kWanted) == kWanted;
}

Prepared<GemmOperands> prepareNativeGemm(const format::Gemm &gemm,
                                         Scratch &scratch) {
  if (gemm.groups)
    return {};
  dnnl::matmul::primitive_desc kernel = chooseKernel(gemm);
  if (!kernel || std::string_view(kernel.impl_info_str()).starts_with("ref"))
    return {};

  scratch.reserve(static_cast<int64_t>(kernel.scratchpad_desc().get_size()));
  auto unbound = [](const dnnl::memory::desc &layout) {
    return dnnl::memory(layout, engine(), DNNL_MEMORY_NONE);
  };
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, unbound(kernel.src_desc())},
      {DNNL_ARG_WEIGHTS, unbound(kernel.weights_desc())},
      {DNNL_ARG_DST, unbound(kernel.dst_desc())},
      {DNNL_ARG_SCRATCHPAD, unbound(kernel.scratchpad_desc())}};
  if (gemm.bias)
    arguments.emplace(DNNL_ARG_BIAS, unbound(kernel.bias_desc()));
  if (gemm.addend)
    arguments.emplace(kAddend, unbound(kernel.dst_desc()));

  return [arguments, &scratch, matmul = dnnl::matmul(kernel),
          stream = dnnl::stream(engine())](const GemmOperands &at) mutable {
    auto bind = [&](int argument, const void *address) {
      if (address)
        arguments.at(argument).set_data_handle(const_cast<void *>(address));
    };
    bind(DNNL_ARG_SRC, at.a);
    bind(DNNL_ARG_WEIGHTS, at.b);
    bind(DNNL_ARG_DST, at.c);
    bind(DNNL_ARG_BIAS, at.bias);
    bind(kAddend, at.addend);
    bind(DNNL_ARG_SCRATCHPAD, scratch.data());
    matmul.execute(stream, arguments);
    stream.wait();
  };
}

} // namespace kerf::runtime::cpu
