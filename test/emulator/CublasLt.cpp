// cuBLASLt's stand-in: D = alpha · op(A) · op(B) + beta · C + bias, on
// column-major matrices. An algorithm suits only the problem that it was chosen
// for, and needs all the alignment and workspace that it was offered.

#include "test/emulator/Fault.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Memory.h"
#include "test/emulator/Streams.h"

#include <array>
#include <cstring>
#include <cublasLt.h>
#include <utility>
#include <vector>

using namespace kerf::emulator;

namespace {

struct CublasLibrary {};

struct MatrixLayout {
  cudaDataType type = CUDA_R_32F;
  uint64_t rows = 0, columns = 0;
  int64_t leading = 0;
  int32_t batch = 1;
  int64_t batchStride = 0;

  bool operator==(const MatrixLayout &) const = default;
  bool isBf16() const { return type == CUDA_R_16BF; }
  size_t elementBytes() const { return isBf16() ? 2 : 4; }
  size_t at(size_t matrix, size_t row, size_t column) const {
    return matrix * batchStride + column * leading + row;
  }
};

struct Product {
  int32_t transposeA = CUBLAS_OP_N, transposeB = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  bool operator==(const Product &) const = default;
};

struct MatmulDescriptor : Product {
  /// In D's type, with an element for each of its rows.
  const void *bias = nullptr;
};

/// The arrays in this file are of A, B, C and D.
struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductionSchemes = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignmentBytes = {256, 256, 256, 256};
};

struct Problem {
  Product op;
  std::array<MatrixLayout, 4> layouts;
  bool operator==(const Problem &) const = default;
};

struct Algorithm {
  Problem problem;
  Preference preference;
  bool isLoaded = false;
};

/// A `cublasLtMatmulAlgo_t` holds an index into this.
std::vector<Algorithm> algorithms;

template <typename T>
cublasStatus_t assign(T &field, const void *value, size_t bytes) {
  require(bytes == sizeof field, "a cuBLASLt attribute has the wrong size");
  std::memcpy(static_cast<void *>(&field), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

Problem readProblem(cublasLtHandle_t library, cublasLtMatmulDesc_t descriptor,
                    std::array<cublasLtMatrixLayout_t, 4> layouts) {
  lookUp<CublasLibrary>(library);
  Problem problem{
      static_cast<const Product &>(*lookUp<MatmulDescriptor>(descriptor)), {}};
  require(problem.op.epilogue == CUBLASLT_EPILOGUE_DEFAULT ||
              problem.op.epilogue == CUBLASLT_EPILOGUE_BIAS,
          "this epilogue is not emulated");
  for (size_t i = 0; i < layouts.size(); ++i)
    problem.layouts[i] = *lookUp<MatrixLayout>(layouts[i]);
  auto [a, b, c, d] = problem.layouts;
  if (problem.op.transposeA != CUBLAS_OP_N)
    std::swap(a.rows, a.columns);
  if (problem.op.transposeB != CUBLAS_OP_N)
    std::swap(b.rows, b.columns);
  require(a.rows == d.rows && a.columns == b.rows && b.columns == d.columns &&
              a.batch == d.batch && b.batch == d.batch && d.batch > 0 && c == d,
          "the shapes of a GEMM do not agree");
  require(a.type == b.type && (a.isBf16() || !d.isBf16()),
          "cuBLASLt has no GEMM of these types");
  require(d.batch == 1 || d.at(1, 0, 0) > d.at(0, d.rows - 1, d.columns - 1),
          "the results of a batch overlap");
  return problem;
}

void multiply(const Problem &problem, const std::array<Bytes, 4> &data,
              Bytes bias, float alpha, float beta) {
  const auto &[a, b, c, d] = problem.layouts;
  auto load = [&](size_t operand, int32_t transpose, size_t matrix, size_t row,
                  size_t column) {
    const MatrixLayout &layout = problem.layouts[operand];
    if (transpose != CUBLAS_OP_N)
      std::swap(row, column);
    return loadFloat(data[operand], layout.at(matrix, row, column),
                     layout.isBf16());
  };
  size_t m = d.rows;
  size_t k = problem.op.transposeA == CUBLAS_OP_N ? a.columns : a.rows;
  std::vector<float> left(m * k), sums;
  for (int32_t matrix = 0; matrix < d.batch; ++matrix) {
    for (size_t l = 0; l < k; ++l)
      for (size_t i = 0; i < m; ++i)
        left[l * m + i] = load(0, problem.op.transposeA, matrix, i, l);
    for (size_t j = 0; j < d.columns; ++j) {
      sums.assign(m, 0);
      for (size_t l = 0; l < k; ++l) {
        float right = load(1, problem.op.transposeB, matrix, l, j);
        for (size_t i = 0; i < m; ++i)
          sums[i] += left[l * m + i] * right;
      }
      for (size_t i = 0; i < m; ++i) {
        float old = beta == 0 ? 0 : load(2, CUBLAS_OP_N, matrix, i, j);
        float added = bias.empty() ? 0 : loadFloat(bias, i, d.isBf16());
        storeFloat(data[3], d.at(matrix, i, j), d.isBf16(),
                   alpha * sums[i] + beta * old + added);
      }
    }
  }
}

} // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t *library) {
  create<CublasLibrary>(library);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t library) {
  finishAllStreams();
  destroy<CublasLibrary>(library);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t columns, int64_t leading) {
  require(type == CUDA_R_32F || type == CUDA_R_16BF,
          "only f32 and bf16 matrices are emulated");
  require(rows > 0 && columns > 0 && leading >= static_cast<int64_t>(rows),
          "a matrix is empty, or its columns overlap");
  *create<MatrixLayout>(layout) = {type, rows, columns, leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  destroy<MatrixLayout>(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                 cublasLtMatrixLayoutAttribute_t key,
                                 const void *value, size_t bytes) {
  if (key == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return assign(lookUp<MatrixLayout>(layout)->batch, value, bytes);
  if (key == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET)
    return assign(lookUp<MatrixLayout>(layout)->batchStride, value, bytes);
  fault("this attribute of a matrix is not emulated");
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *descriptor,
                                        cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
          "only f32 sums are emulated");
  create<MatmulDescriptor>(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t descriptor) {
  destroy<MatmulDescriptor>(descriptor);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t op,
                               cublasLtMatmulDescAttributes_t key,
                               const void *value, size_t bytes) {
  if (key == CUBLASLT_MATMUL_DESC_TRANSA)
    return assign(lookUp<MatmulDescriptor>(op)->transposeA, value, bytes);
  if (key == CUBLASLT_MATMUL_DESC_TRANSB)
    return assign(lookUp<MatmulDescriptor>(op)->transposeB, value, bytes);
  if (key == CUBLASLT_MATMUL_DESC_EPILOGUE)
    return assign(lookUp<MatmulDescriptor>(op)->epilogue, value, bytes);
  if (key == CUBLASLT_MATMUL_DESC_BIAS_POINTER)
    return assign(lookUp<MatmulDescriptor>(op)->bias, value, bytes);
  fault("this attribute of a GEMM is not emulated");
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
  create<Preference>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  destroy<Preference>(preference);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                     cublasLtMatmulPreferenceAttributes_t key,
                                     const void *value, size_t bytes) {
  auto preference = lookUp<Preference>(handle);
  if (key == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference->workspaceBytes, value, bytes);
  if (key == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference->reductionSchemes, value, bytes);
  int operand = key - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES;
  require(operand >= 0 && operand < 4, "this preference is not emulated");
  return assign(preference->alignmentBytes[operand], value, bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t library, cublasLtMatmulDesc_t descriptor,
    cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
    cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t handle, int wanted,
    cublasLtMatmulHeuristicResult_t results[], int *found) {
  require(wanted > 0, "no algorithm is asked for");
  auto preference = lookUp<Preference>(handle);
  results[0] = {.algo = {{algorithms.size()}},
                .workspaceSize = preference->workspaceBytes};
  algorithms.push_back(
      {readProblem(library, descriptor, {a, b, c, d}), *preference});
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t library, cublasLtMatmulDesc_t descriptor,
               const void *alpha, const void *a, cublasLtMatrixLayout_t aLayout,
               const void *b, cublasLtMatrixLayout_t bLayout, const void *beta,
               const void *c, cublasLtMatrixLayout_t cLayout, void *d,
               cublasLtMatrixLayout_t dLayout,
               const cublasLtMatmulAlgo_t *algorithm, void *workspace,
               size_t workspaceBytes, cudaStream_t stream) {
  Problem problem =
      readProblem(library, descriptor, {aLayout, bLayout, cLayout, dLayout});
  auto &[chosenFor, preference, isLoaded] = algorithms.at(algorithm->data[0]);
  require(problem == chosenFor, "a GEMM has another's algorithm");
  require(workspaceBytes >= preference.workspaceBytes,
          "a GEMM's workspace is smaller than was promised");
  Bytes scratch = resolve(workspace, workspaceBytes, 256, "a GEMM's workspace");

  std::array<const void *, 4> addresses = {a, b, c, d};
  std::array<Bytes, 4> data;
  for (size_t i = 0; i < data.size(); ++i) {
    const MatrixLayout &layout = problem.layouts[i];
    size_t last = layout.at(layout.batch - 1, layout.rows, layout.columns - 1);
    size_t alignmentBytes = preference.alignmentBytes[i];
    std::string name = std::string("matrix ") + "ABCD"[i] + " of a GEMM";
    require(alignmentBytes >= layout.elementBytes() &&
                layout.at(1, 0, 0) * layout.elementBytes() % alignmentBytes ==
                    0,
            name + " has a stride that breaks its alignment");
    data[i] = resolve(addresses[i], last * layout.elementBytes(),
                      alignmentBytes, name);
  }
  Bytes bias;
  if (const MatrixLayout &result = problem.layouts[3];
      problem.op.epilogue == CUBLASLT_EPILOGUE_BIAS)
    bias = resolve(lookUp<MatmulDescriptor>(descriptor)->bias,
                   result.rows * result.elementBytes(), 16, "a GEMM's bias");
  require(!overlap(data[3], bias) && !overlap(data[3], data[0]) &&
              !overlap(data[3], data[1]) &&
              (c == d || !overlap(data[3], data[2])),
          "a GEMM's result overlaps an operand");
  if (!std::exchange(isLoaded, true))
    loadKernel();
  enqueue(stream, [=, alpha = *static_cast<const float *>(alpha),
                   beta = *static_cast<const float *>(beta)] {
    poison(scratch.first(std::min<size_t>(scratch.size(), 4096)));
    multiply(problem, data, bias, alpha, beta);
  });
  return CUBLAS_STATUS_SUCCESS;
}

const char *cublasLtGetStatusString(cublasStatus_t /*status*/) {
  return "the emulator returns no errors";
}
