// What only the CUDA backend does, on one GPU. The op suite has the rest.

#include "runtime/cuda/CudnnAttention.h"
#include "runtime/cuda/TiledAttention.h"
#include "runtime/format/BFloat16.h"
#include "runtime/format/Error.h"

#include <algorithm>
#include <cmath>
#include <gtest/gtest.h>
#include <random>

namespace kerf::runtime::cuda {
namespace {

using format::DType;

class CudaDevice : public testing::Test {
protected:
  void SetUp() override {
    int gpus = 0;
    if (cudaGetDeviceCount(&gpus) != cudaSuccess || gpus == 0)
      GTEST_SKIP() << "no GPU";
    backend = createCudaBackend({});
  }

  /// Small integers, whose products and sums are exact.
  std::vector<float> draw(int64_t count) {
    std::vector<float> values(count);
    for (float &value : values)
      value = static_cast<float>(random() % 5) - 2;
    return values;
  }

  void *put(const std::vector<float> &values, DType type) {
    std::vector<uint16_t> halves(values.size());
    std::ranges::transform(values, halves.begin(), format::toBFloat16);
    auto bytes = type == DType::F32 ? std::as_bytes(std::span(values))
                                    : std::as_bytes(std::span(halves));
    void *memory = backend->allocate(std::ssize(bytes));
    backend->upload(memory, bytes.data(), std::ssize(bytes));
    return memory;
  }

  std::vector<float> get(const void *memory, int64_t count, DType type) {
    std::vector<float> values(count);
    if (type == DType::F32) {
      backend->download(values.data(), memory, count * 4);
      return values;
    }
    std::vector<uint16_t> halves(count);
    backend->download(halves.data(), memory, count * 2);
    std::ranges::transform(halves, values.begin(), format::fromBFloat16);
    return values;
  }

  std::unique_ptr<Backend> backend;
  std::mt19937 random{1};
};

/// out[i] = in[i] + i, with i counted over a grid of 2 blocks of 32 threads.
constexpr std::string_view kAddIndex = R"(
.version 7.0
.target sm_80
.address_size 64
.visible .entry add_index(.param .u64 source, .param .u64 target) {
  .reg .u32 %block, %i;
  .reg .u64 %from, %to;
  .reg .f32 %x, %y;
  mov.u32 %block, %ctaid.y;
  mov.u32 %i, %tid.x;
  mad.lo.u32 %i, %block, 32, %i;
  ld.param.u64 %from, [source];
  ld.param.u64 %to, [target];
  mad.wide.u32 %from, %i, 4, %from;
  mad.wide.u32 %to, %i, 4, %to;
  ld.f32 %x, [%from];
  cvt.rn.f32.u32 %y, %i;
  add.f32 %x, %x, %y;
  st.f32 [%to], %x;
  ret;
})";
const format::Kernel kKernels[] = {{"add_index", {1, 2, 1}, {32, 1, 1}}};

TEST_F(CudaDevice, LaunchesPtx) {
  backend->loadKernels(kAddIndex, kKernels, std::array{std::string("sm_80")});
  std::vector<float> values = draw(64);
  std::array arguments = {put(values, DType::F32), put(draw(64), DType::F32)};
  backend->launch(0, arguments);
  for (int i = 0; i < 64; ++i)
    values[i] += static_cast<float>(i);
  EXPECT_EQ(get(arguments[1], 64, DType::F32), values);
}

TEST_F(CudaDevice, RefusesCodeThatItCannotRun) {
  for (const char *requirement : {"sm_9990", "avx2"})
    EXPECT_THROW(backend->loadKernels(kAddIndex, kKernels,
                                      std::array{std::string(requirement)}),
                 InputError);
  EXPECT_THROW(backend->loadKernels(kAddIndex.substr(0, 200), kKernels, {}),
               InputError);
  EXPECT_THROW(
      backend->loadKernels(kAddIndex, std::array{format::Kernel{"other"}}, {}),
      InputError);
}

TEST_F(CudaDevice, RefusesMoreMemoryThanItHas) {
  EXPECT_THROW(backend->allocate(int64_t{1} << 44), Failure);
}

TEST_F(CudaDevice, KeepsEveryBitOfAnF32) {
  // TF32 would drop the low bits; the size is one that tensor cores would take.
  constexpr int64_t kSize = 256;
  std::vector<float> a(kSize * kSize, 1 + 0x1p-20F), identity(a.size());
  for (int64_t i = 0; i < kSize; ++i)
    identity[i * kSize + i] = 1;
  format::Gemm gemm;
  gemm.m = gemm.n = gemm.k = kSize;
  void *c = put(identity, DType::F32);
  backend->prepare(gemm)({put(a, DType::F32), put(identity, DType::F32), c});
  EXPECT_EQ(get(c, kSize * kSize, DType::F32), a);
}

// A vocabulary is n in the head's forward pass, and k and m in its backward.
TEST_F(CudaDevice, MultipliesByAnOddVocabulary) {
  const std::array<int64_t, 4> shapes[] = {{1, 8, 50257, 16},
                                           {1, 8, 16, 50257},
                                           {1, 50257, 16, 8},
                                           {70000, 3, 11, 5}};
  const std::pair<DType, DType> types[] = {{DType::F32, DType::F32},
                                           {DType::BF16, DType::F32},
                                           {DType::BF16, DType::BF16}};
  for (auto [batch, m, n, k] : shapes)
    for (int transposes = 0; transposes < 4; ++transposes) {
      format::Gemm gemm;
      gemm.batch = batch, gemm.m = m, gemm.n = n, gemm.k = k;
      gemm.transposeA = transposes & 1, gemm.transposeB = transposes & 2;
      gemm.accumulate = true;
      auto a = draw(batch * m * k), b = draw(batch * k * n);
      auto c = draw(batch * m * n), want = c;
      for (int64_t e = 0; e < batch * m * n; ++e) {
        int64_t s = e / n / m, i = e / n % m, j = e % n;
        for (int64_t x = 0; x < k; ++x)
          want[e] += a[s * m * k + (gemm.transposeA ? x * m + i : i * k + x)] *
                     b[s * k * n + (gemm.transposeB ? j * k + x : x * n + j)];
      }
      for (auto [input, output] : types) {
        gemm.inputType = input, gemm.outputType = output;
        if (output == DType::BF16)
          for (float &value : want)
            value = format::fromBFloat16(format::toBFloat16(value));
        void *result = put(c, output);
        backend->prepare(gemm)({put(a, input), put(b, input), result});
        EXPECT_TRUE(get(result, std::ssize(c), output) == want)
            << batch << " of " << m << " x " << n << " x " << k
            << ", transposes " << transposes << ", types " << int(input)
            << int(output);
      }
    }
}

double relativeError(const std::vector<float> &got,
                     const std::vector<float> &want) {
  double error = 0, size = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    error += std::pow(got[i] - want[i], 2);
    size += std::pow(want[i], 2);
  }
  return std::sqrt(error / size);
}

// The op suite cannot tell which of the two ran.
TEST_F(CudaDevice, CudnnTakesCommonShapesAndAgreesWithTheTiledKernels) {
  Device device({});
  CudnnAttention cudnn(device);
  TiledAttention tiled(device);
  const std::array<int64_t, 8> shapes[] = {
      // queries, keys, kvHeads, group, size, causal, chunks, index
      {1024, 1024, 2, 4, 128, 1, 1, 0}, {200, 200, 3, 3, 64, 1, 1, 0},
      {77, 130, 2, 1, 32, 0, 1, 0},     {256, 1024, 2, 4, 128, 1, 4, 1},
      {128, 256, 1, 2, 64, 1, 2, 1},    {67, 200, 3, 1, 64, 1, 3, 0}};
  for (auto [queries, keys, kvHeads, group, headSize, causal, chunks, index] :
       shapes) {
    SCOPED_TRACE(queries);
    format::AttentionGrad gradient;
    format::Attention &op = gradient.forward;
    op.type = DType::BF16, op.batch = 2, op.queries = queries, op.keys = keys;
    op.kvHeads = kvHeads, op.group = group, op.headSize = headSize;
    op.scale = 1 / std::sqrt(static_cast<float>(headSize)), op.causal = causal;
    op.queryAxis = {"cp", 1, chunks, true};
    format::Segments positions = format::queryPositions(op, index);
    int64_t rows = op.batch * queries * kvHeads * group;
    int64_t qSize = rows * headSize,
            kSize = op.batch * keys * kvHeads * headSize;
    auto fresh = [&](int64_t count) { return put(draw(count), op.type); };
    void *q = fresh(qSize), *k = fresh(kSize), *v = fresh(kSize);
    void *dOut = fresh(qSize);

    auto run = [&](auto &implementation) {
      AttentionGradOperands at{
          {q, k, v, fresh(qSize), put(draw(rows), DType::F32)},
          dOut,
          fresh(qSize),
          fresh(kSize),
          fresh(kSize)};
      backend->synchronize();
      // If cuDNN declines, calling the empty function throws.
      implementation.prepare(op, positions)(at.forward);
      implementation.prepare(gradient, positions)(at);
      check(cudaStreamSynchronize(device.compute()), "run attention");
      return std::array{get(at.forward.logSumExp, rows, DType::F32),
                        get(at.forward.out, qSize, op.type),
                        get(at.dq, qSize, op.type), get(at.dk, kSize, op.type),
                        get(at.dv, kSize, op.type)};
    };
    auto want = run(tiled), got = run(cudnn);
    EXPECT_TRUE(run(tiled) == want)
        << "the tiled kernels are not deterministic";
    EXPECT_LT(relativeError(got[0], want[0]), 1e-5);
    // A few roundings to bf16, of 2^-9 each.
    for (size_t i = 1; i < want.size(); ++i)
      EXPECT_LT(relativeError(got[i], want[i]), 0x1p-7) << "result " << i;
  }
}

} // namespace
} // namespace kerf::runtime::cuda
