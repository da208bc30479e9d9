// oneDNN's matmul primitive takes batches and bf16, chooses its kernel ahead of
// time, and works in memory that we own. With AVX-512 it is as fast as
// `dnnl_sgemm`; with AVX2 it is slower, so plain f32 products go there instead.

#include "runtime/cpu/Gemm.h"

#include "runtime/format/Error.h"

#include <oneapi/dnnl/dnnl.hpp>

namespace kerf::runtime::cpu {
namespace {

using format::DType;

const dnnl::engine &engine() {
  static const dnnl::engine kEngine(dnnl::engine::kind::cpu, 0);
  return kEngine;
}

dnnl::memory::desc describeMatrices(DType type, int64_t batch, int64_t rows,
                                    int64_t columns, bool transposed) {
  using enum dnnl::memory::data_type;
  using Tag = dnnl::memory::format_tag;
  return {{batch, rows, columns},
          type == DType::BF16 ? bf16 : f32,
          transposed ? Tag::acb : Tag::abc};
}

/// Empty if oneDNN has nothing for these types on this processor.
dnnl::matmul::primitive_desc chooseKernel(const format::Gemm &op) {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  attributes.set_deterministic(true);
  if (op.accumulate) {
    dnnl::post_ops addOldResult;
    addOldResult.append_sum();
    attributes.set_post_ops(addOldResult);
  }
  return {engine(),
          describeMatrices(op.inputType, op.batch, op.m, op.k, op.transposeA),
          describeMatrices(op.inputType, op.batch, op.k, op.n, op.transposeB),
          describeMatrices(op.outputType, op.batch, op.m, op.n, false),
          attributes,
          /*allow_empty=*/true};
}

/// Its temporary memory starts `offset` bytes into the scratch.
Prepared<GemmOperands> prepareKernel(const dnnl::matmul::primitive_desc &kernel,
                                     Scratch &scratch, int64_t offset) {
  scratch.reserve(offset +
                  static_cast<int64_t>(kernel.scratchpad_desc().get_size()));
  auto unbound = [](const dnnl::memory::desc &layout) {
    return dnnl::memory(layout, engine(), DNNL_MEMORY_NONE);
  };
  std::unordered_map<int, dnnl::memory> arguments = {
      {DNNL_ARG_SRC, unbound(kernel.src_desc())},
      {DNNL_ARG_WEIGHTS, unbound(kernel.weights_desc())},
      {DNNL_ARG_DST, unbound(kernel.dst_desc())},
      {DNNL_ARG_SCRATCHPAD, unbound(kernel.scratchpad_desc())}};
  return [arguments, offset, &scratch, matmul = dnnl::matmul(kernel),
          stream = dnnl::stream(engine())](const GemmOperands &at) mutable {
    arguments.at(DNNL_ARG_SRC).set_data_handle(const_cast<void *>(at.a));
    arguments.at(DNNL_ARG_WEIGHTS).set_data_handle(const_cast<void *>(at.b));
    arguments.at(DNNL_ARG_DST).set_data_handle(at.c);
    arguments.at(DNNL_ARG_SCRATCHPAD).set_data_handle(scratch.data() + offset);
    matmul.execute(stream, arguments);
    stream.wait();
  };
}

/// One f32 product, whose sizes need not be known ahead.
void runSgemm(const format::Gemm &op, const GemmOperands &at) {
  if (dnnl_sgemm(op.transposeA ? 'T' : 'N', op.transposeB ? 'T' : 'N', op.m,
                 op.n, op.k, 1, static_cast<const float *>(at.a),
                 op.transposeA ? op.m : op.k, static_cast<const float *>(at.b),
                 op.transposeB ? op.k : op.n, op.accumulate ? 1 : 0,
                 static_cast<float *>(at.c), op.n) != dnnl_success)
    throw Failure("oneDNN could not run a matrix product");
}

Prepared<GemmOperands> prepareF32(const format::Gemm &op, Scratch &scratch,
                                  int64_t offset) {
  dnnl::matmul::primitive_desc kernel = chooseKernel(op);
  if (!kernel)
    throw Failure("oneDNN has no f32 matrix product for this processor");
  if (op.batch > 1 ||
      !std::string_view(kernel.impl_info_str()).ends_with("avx2"))
    return prepareKernel(kernel, scratch, offset);
  return [op](const GemmOperands &at) { runSgemm(op, at); };
}

/// Runs the product in f32, on copies of its bf16 operands.
Prepared<GemmOperands> prepareWidened(const format::Gemm &op,
                                      Scratch &scratch) {
  format::Gemm wide = op;
  wide.inputType = wide.outputType = DType::F32;

  struct Copy {
    int64_t offset, count;
    float *in(const Scratch &scratch) const {
      return reinterpret_cast<float *>(scratch.data() + offset);
    }
  };
  int64_t end = 0;
  auto reserve = [&](DType type, int64_t count) {
    Copy copy{end, type == DType::BF16 ? op.batch * count : 0};
    end +=
        roundUp(copy.count * int64_t{sizeof(float)}, format::kBufferAlignment);
    return copy;
  };
  Copy a = reserve(op.inputType, op.m * op.k);
  Copy b = reserve(op.inputType, op.k * op.n);
  Copy c = reserve(op.outputType, op.m * op.n);
  scratch.reserve(end);

  return [a, b, c, &scratch,
          multiply = prepareF32(wide, scratch, end)](const GemmOperands &at) {
    widen(a.in(scratch), at.a, a.count);
    widen(b.in(scratch), at.b, b.count);

    multiply({a.count ? a.in(scratch) : at.a, b.count ? b.in(scratch) : at.b,
              c.count ? c.in(scratch) : at.c});
    narrow(at.c, c.in(scratch), c.count);
  };
}

/// One group of a ragged batch. Operands in bf16 are widened, a slab of rows at
/// a time.
Prepared<GemmOperands> prepareGroup(const format::Gemm &op, Scratch &scratch) {
  constexpr int64_t kSlabRows = 1024;
  bool sumsRows = op.transposeA, isNarrowIn = op.inputType == DType::BF16,
       isNarrowOut = op.outputType == DType::BF16;
  int64_t width = sumsRows ? op.m : op.k,
          bElements = (sumsRows ? kSlabRows : op.k) * op.n;
  if (isNarrowIn || isNarrowOut)
    scratch.reserve((kSlabRows * (width + op.n) + bElements) *
                    int64_t{sizeof(float)});
  return [=, &scratch](const GemmOperands &at) {
    format::Gemm slab = op;
    int64_t &rows = sumsRows ? slab.k : slab.m;
    slab.accumulate = at.accumulate;
    rows = at.rows;
    if (!isNarrowIn && !isNarrowOut)
      return runSgemm(slab, at);

    auto *wideA = reinterpret_cast<float *>(scratch.data());
    float *wideB = wideA + kSlabRows * width, *wideC = wideB + bElements;
    auto read = [&](const void *from, int64_t first, int64_t count,
                    float *wide) -> const float * {
      if (!isNarrowIn)
        return static_cast<const float *>(from) + first;
      widen(wide, static_cast<const uint16_t *>(from) + first, count);
      return wide;
    };
    const float *matrix = sumsRows ? nullptr : read(at.b, 0, bElements, wideB);
    for (int64_t first = 0; first < at.rows; first += kSlabRows) {
      rows = std::min(kSlabRows, at.rows - first);
      const float *a = read(at.a, first * width, rows * width, wideA);
      if (sumsRows) {
        runSgemm(slab, {a, read(at.b, first * op.n, rows * op.n, wideB), at.c});
        slab.accumulate = true;
      } else if (isNarrowOut) {
        runSgemm(slab, {a, matrix, wideC});
        narrow(static_cast<uint16_t *>(at.c) + first * op.n, wideC,
               rows * op.n);
      } else {
        runSgemm(slab, {a, matrix, static_cast<float *>(at.c) + first * op.n});
      }
    }
  };
}

} // namespace

Prepared<GemmOperands> prepareGemm(const format::Gemm &gemm, Scratch &scratch) {
  if (gemm.groups)
    return prepareGroup(gemm, scratch);
  if (gemm.inputType == DType::F32 && gemm.outputType == DType::F32)
    return prepareF32(gemm, scratch, 0);
  // oneDNN's reference kernels are far slower than converting the operands.
  dnnl::matmul::primitive_desc kernel = chooseKernel(gemm);
  if (kernel && !std::string_view(kernel.impl_info_str()).starts_with("ref"))
    return prepareKernel(kernel, scratch, 0);
  return prepareWidened(gemm, scratch);
}

} // namespace kerf::runtime::cpu
