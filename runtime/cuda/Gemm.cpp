// cuBLASLt is column-major, and a row-major matrix read that way is its own
// transpose. So c = a · b is asked for as cᵀ = bᵀ · aᵀ, and nothing moves.

#include "runtime/cuda/Gemm.h"

#include "runtime/format/Error.h"

#include <limits>
#include <numeric>

namespace kerf::runtime::cuda {
namespace {

/// What NVIDIA recommends for Hopper's kernels.
constexpr size_t kWorkspaceBytes = 32 << 20;

void check(cublasStatus_t status, std::string_view action) {
  if (status != CUBLAS_STATUS_SUCCESS)
    throw Failure("cannot " + std::string(action) + ": " +
                  cublasLtGetStatusString(status));
}

/// cuBLASLt's three kinds of descriptor take their attributes alike.
template <typename Setter, typename Descriptor, typename Key, typename Value>
void set(Setter setter, const Descriptor &descriptor, Key key, Value value) {
  check(
      setter(descriptor, key, static_cast<const void *>(&value), sizeof value),
      "describe a GEMM");
}

struct Matrices {
  Handle<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy> layout;
  /// Holds for every matrix of the batch.
  uint32_t alignmentBytes = format::kBufferAlignment;
};

/// A dense, row-major [batch, rows, columns], or [batch, columns, rows] if
/// `transposed`.
Matrices describe(format::DType type, int64_t batch, int64_t rows,
                  int64_t columns, bool transposed) {
  if (transposed)
    std::swap(rows, columns);
  bool isBf16 = type == format::DType::BF16;
  Matrices matrices;
  check(cublasLtMatrixLayoutCreate(matrices.layout.out(),
                                   isBf16 ? CUDA_R_16BF : CUDA_R_32F,
                                   /*rows=*/columns, /*cols=*/rows, columns),
        "describe a GEMM");
  if (batch > 1) {
    set(cublasLtMatrixLayoutSetAttribute, matrices.layout,
        CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(batch));
    set(cublasLtMatrixLayoutSetAttribute, matrices.layout,
        CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, rows * columns);
    matrices.alignmentBytes =
        std::gcd(format::kBufferAlignment, rows * columns * (isBf16 ? 2 : 4));
  }
  return matrices;
}

std::string spell(const format::Gemm &gemm) {
  return "the GEMM with batch " + std::to_string(gemm.batch) + ", m " +
         std::to_string(gemm.m) + ", n " + std::to_string(gemm.n) + " and k " +
         std::to_string(gemm.k);
}

struct Plan {
  /// Each operand's address is a multiple of `alignmentBytes`.
  Plan(cublasLtHandle_t library, const format::Gemm &gemm,
       uint32_t alignmentBytes = format::kBufferAlignment);

  Matrices a, b, c;
  Handle<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product;
  cublasLtMatmulHeuristicResult_t choice = {};
  float alpha = 1, beta;
  std::string action;
};

Plan::Plan(cublasLtHandle_t library, const format::Gemm &gemm,
           uint32_t alignmentBytes)
    : a(describe(gemm.inputType, gemm.batch, gemm.m, gemm.k, gemm.transposeA)),
      b(describe(gemm.inputType, gemm.batch, gemm.k, gemm.n, gemm.transposeB)),
      c(describe(gemm.outputType, gemm.batch, gemm.m, gemm.n, false)),
      beta(gemm.accumulate || gemm.addend ? 1 : 0),
      action("run " + spell(gemm)) {
  // Unlike its FAST_TF32 variant, this compute type keeps all of an f32's bits.
  check(cublasLtMatmulDescCreate(product.out(), CUBLAS_COMPUTE_32F, CUDA_R_32F),
        action);
  set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA,
      gemm.transposeB ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSB,
      gemm.transposeA ? CUBLAS_OP_T : CUBLAS_OP_N);
  // It is added to each column of cᵀ, and has c's type.
  if (gemm.bias) {
    set(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_EPILOGUE,
        CUBLASLT_EPILOGUE_BIAS);
    // The heuristic sees the bias's address, and each call sets its own. No
    // preference states its alignment, so this stands for it.
    set(cublasLtMatmulDescSetAttribute, product,
        CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{alignmentBytes});
  }

  Handle<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> limits;
  check(cublasLtMatmulPreferenceCreate(limits.out()), action);
  auto limit = [&](cublasLtMatmulPreferenceAttributes_t key, auto value) {
    set(cublasLtMatmulPreferenceSetAttribute, limits, key, value);
  };
  for (Matrices *matrices : {&a, &b, &c})
    matrices->alignmentBytes =
        std::gcd(matrices->alignmentBytes, alignmentBytes);
  limit(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, b.alignmentBytes);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, a.alignmentBytes);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, c.alignmentBytes);
  limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, c.alignmentBytes);
  // The other ways to split k would round each part's sum to bf16.
  if (gemm.outputType == format::DType::BF16)
    limit(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
          uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});

  int found = 0;
  check(cublasLtMatmulAlgoGetHeuristic(library, product, b.layout, a.layout,
                                       c.layout, c.layout, limits, 1, &choice,
                                       &found),
        action);
  if (found == 0)
    throw Failure("cuBLASLt has no algorithm on this GPU for " + spell(gemm));
}

} // namespace

Prepared<GemmOperands> Gemms::prepare(const format::Gemm &gemm) {
  if (gemm.batch > std::numeric_limits<int32_t>::max())
    throw Failure("cuBLASLt cannot count the matrices of " + spell(gemm));
  if (!library)
    check(cublasLtCreate(library.out()), "start cuBLASLt");
  device.reserveWorkspace(kWorkspaceBytes);
  auto run = [this](const Plan &plan, const GemmOperands &operands) {
    if (operands.bias)
      set(cublasLtMatmulDescSetAttribute, plan.product,
          CUBLASLT_MATMUL_DESC_BIAS_POINTER, operands.bias);
    const void *addend = operands.addend ? operands.addend : operands.c;
    check(cublasLtMatmul(library, plan.product, &plan.alpha, operands.b,
                         plan.b.layout, operands.a, plan.a.layout, &plan.beta,
                         addend, plan.c.layout, operands.c, plan.c.layout,
                         &plan.choice.algo, device.workspace(), kWorkspaceBytes,
                         device.compute()),
          plan.action);
  };
  if (!gemm.groups)
    return [run, plan = std::make_shared<const Plan>(library, gemm)](
               const GemmOperands &operands) { run(*plan, operands); };

  // A group's algorithm can only be chosen once its rows are known. cuBLASLt
  // keeps a cache of its choices.
  return [this, run, gemm](const GemmOperands &operands) {
    format::Gemm one = gemm;
    one.batch = 1;
    (gemm.transposeA ? one.k : one.m) = operands.rows;
    one.accumulate = operands.accumulate;
    uintptr_t alignmentBytes = format::kBufferAlignment;
    for (const void *address :
         {operands.a, operands.b, static_cast<const void *>(operands.c)})
      alignmentBytes =
          std::gcd(alignmentBytes, reinterpret_cast<uintptr_t>(address));
    run(Plan(library, one, static_cast<uint32_t>(alignmentBytes)), operands);
  };
}

} // namespace kerf::runtime::cuda
