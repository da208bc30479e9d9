// Times Kerf's f32 GEMM against oneDNN's and against BLAS libraries, on the
// products of a training step, and prints GFLOP/s.
//
//   ./dev exec ninja -C build kerf-gemm-bench
//   OMP_NUM_THREADS=1 build/bin/kerf-gemm-bench [libopenblas.so[:sgemm_]]...
//
// The contenders take turns. As in a step, operands are not in the cache.

#include "runtime/cpu/BlockedGemm.h"

#include <oneapi/dnnl/dnnl.hpp>

#include <chrono>
#include <cstdio>
#include <dlfcn.h>
#include <filesystem>
#include <random>

using namespace kerf::runtime;
using kerf::format::Gemm;

namespace {

using Multiply = std::function<void(float *a, float *b, float *c)>;

struct Contender {
  std::string name;
  std::function<Multiply(const Gemm &)> prepare;
  double seconds = 0;
};

constexpr int kRounds = 5;

/// Random numbers, handed out in a circle.
class Pool {
public:
  Pool() : pages(cpu::allocatePages(kFloats * sizeof(float))) {
    std::minstd_rand random;
    std::generate_n(take(kFloats), kFloats, [&] {
      return std::uniform_real_distribution<float>(-1, 1)(random);
    });
  }
  float *take(int64_t count) {
    next = (next + count > kFloats ? 0 : next) + count;
    return reinterpret_cast<float *>(pages.get()) + next - count;
  }

private:
  static constexpr int64_t kFloats = int64_t{48} << 20;
  std::shared_ptr<std::byte> pages;
  int64_t next = 0;
};

Multiply prepareKerf(const Gemm &op) {
  static cpu::Scratch scratch;
  return [run = cpu::prepareBlockedGemm(op, scratch)](
             float *a, float *b, float *c) { run({a, b, c}); };
}

/// Weights change in every step, so packing them counts.
Multiply prepareMatmul(bool packs, const Gemm &op) {
  using Tag = dnnl::memory::format_tag;
  static dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  auto describe = [](int64_t rows, int64_t columns, Tag tag) {
    return dnnl::memory::desc({rows, columns}, dnnl::memory::data_type::f32,
                              tag);
  };
  dnnl::memory::desc plain =
      describe(op.k, op.n, op.transposeB ? Tag::ba : Tag::ab);
  dnnl::post_ops epilogue;
  if (op.accumulate)
    epilogue.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(epilogue);
  dnnl::matmul::primitive_desc kernel(
      engine, describe(op.m, op.k, op.transposeA ? Tag::ba : Tag::ab),
      packs ? describe(op.k, op.n, Tag::any) : plain,
      describe(op.m, op.n, Tag::ab), attributes);

  dnnl::memory weights(plain, engine, nullptr),
      packed(kernel.weights_desc(), engine);
  return [=, matmul = dnnl::matmul(kernel),
          pack = dnnl::reorder(weights, packed),
          stream = dnnl::stream(engine)](float *a, float *b, float *c) mutable {
    weights.set_data_handle(b);
    if (packs)
      pack.execute(stream, weights, packed);
    matmul.execute(stream, {{DNNL_ARG_SRC, {kernel.src_desc(), engine, a}},
                            {DNNL_ARG_WEIGHTS, packs ? packed : weights},
                            {DNNL_ARG_DST, {kernel.dst_desc(), engine, c}}});
  };
}

Multiply prepareSgemm(const Gemm &op) {
  return [op](float *a, float *b, float *c) {
    dnnl_sgemm(op.transposeA ? 'T' : 'N', op.transposeB ? 'T' : 'N', op.m, op.n,
               op.k, 1, a, op.transposeA ? op.m : op.k, b,
               op.transposeB ? op.k : op.n, op.accumulate ? 1 : 0, c, op.n);
  };
}

/// Fortran's matrices are the transposes of ours.
Multiply prepareBlas(void *symbol, const Gemm &op) {
  auto *sgemm = reinterpret_cast<void (*)(
      const char *, const char *, int *, int *, int *, float *, float *, int *,
      float *, int *, float *, float *, int *)>(symbol);
  return [=](float *a, float *b, float *c) {
    auto m = int(op.m), n = int(op.n), k = int(op.k);
    float one = 1, beta = op.accumulate ? 1 : 0;
    sgemm(op.transposeB ? "T" : "N", op.transposeA ? "T" : "N", &n, &m, &k,
          &one, b, op.transposeB ? &k : &n, a, op.transposeA ? &m : &k, &beta,
          c, &n);
  };
}

/// Prints each contender's best rate, and returns the product's GFLOP.
double compare(const Gemm &op, std::vector<Contender> &contenders) {
  static Pool inputs, outputs;
  std::vector<std::pair<Multiply, double>> runs;
  runs.reserve(contenders.size());
  for (const Contender &contender : contenders)
    runs.emplace_back(contender.prepare(op), 1e9);
  for (int round = 0; round < kRounds; ++round)
    for (auto &[multiply, least] : runs) {
      auto start = std::chrono::steady_clock::now();
      multiply(inputs.take(op.m * op.k), inputs.take(op.k * op.n),
               outputs.take(op.m * op.n));
      std::chrono::duration<double> time =
          std::chrono::steady_clock::now() - start;
      least = std::min(least, time.count());
    }

  double work = 2e-9 * double(op.m * op.n * op.k);
  std::printf("%c%c %5ld %5ld %5ld", op.transposeA ? 't' : 'n',
              op.transposeB ? 't' : 'n', op.m, op.n, op.k);
  for (size_t i = 0; i < runs.size(); ++i) {
    contenders[i].seconds += runs[i].second;
    std::printf("%14.1f", work / runs[i].second);
  }
  std::puts("");
  return work;
}

} // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): oneDNN's errors may end it.
int main(int count, char **arguments) {
  std::vector<Contender> contenders = {
      {"Kerf", prepareKerf},
      {"oneDNN", std::bind_front(prepareMatmul, false)},
      {"oneDNN packed", std::bind_front(prepareMatmul, true)},
      {"dnnl_sgemm", prepareSgemm}};
  for (std::string argument : std::span(arguments + 1, count - 1)) {
    size_t colon = argument.rfind(':');
    std::filesystem::path path = argument.substr(0, colon);
    std::string name =
        colon == std::string::npos ? "sgemm_" : argument.substr(colon + 1);
    void *library = dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
    void *symbol = library ? dlsym(library, name.c_str()) : nullptr;
    if (!symbol) {
      std::fprintf(stderr, "error: %s\n", dlerror());
      return 2;
    }
    contenders.push_back({path.stem(), std::bind_front(prepareBlas, symbol)});
  }

  std::printf("%8s%6s%6s", "m", "n", "k");
  for (const Contender &contender : contenders)
    std::printf("%14s", contender.name.c_str());
  std::puts("");
  // A linear layer's product, and the two of its backward pass.
  double work = 0;
  for (auto [rows, in, out] : {std::array{2048, 512, 512},
                               {2048, 512, 1376},
                               {2048, 1376, 512},
                               {512, 512, 8192}})
    for (const Gemm &op :
         {Gemm{.m = rows, .n = out, .k = in, .transposeB = true},
          Gemm{.m = rows, .n = in, .k = out},
          Gemm{.m = out,
               .n = in,
               .k = rows,
               .transposeA = true,
               .accumulate = true}})
      work += compare(op, contenders);
  std::printf("%-20s", "all");
  for (const Contender &contender : contenders)
    std::printf("%14.1f", work / contender.seconds);
  std::puts("");
}
