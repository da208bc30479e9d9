#include "test/compiler/codegen/Interpreter.h"
#include "test/compiler/codegen/Program.h"
#include "test/compiler/codegen/RandomKernels.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <gtest/gtest.h>

#include <cmath>
#include <fstream>
#include <random>

using namespace mlir;

namespace kerf::test {
namespace {

constexpr unsigned kRandomKernels = 100;
constexpr float kInfinity = INFINITY;

std::string readCorpus() {
  return llvm::MemoryBuffer::getFile(KERF_CORPUS).get()->getBuffer().str();
}

/// Integers are in [0, 10), and reals are too if `exact`, or else in [-2, 2).
std::vector<Buffer> drawBuffers(const Program &program, size_t kernel,
                                bool exact) {
  std::mt19937 random(kernel);
  std::vector<Buffer> buffers = program.allocate(kernel);
  for (Buffer &buffer : buffers) {
    bool whole = exact || buffer.element.isInteger();
    unsigned limit = buffer.element.isInteger(1) ? 2 : 10;
    for (int64_t i = 0; i < buffer.count; ++i)
      buffer.set(i, whole ? static_cast<double>(random() % limit)
                          : static_cast<double>(random()) * 0x1p-30 - 2);
  }
  return buffers;
}

/// With `rounded`, allows for f32 arithmetic on numbers of the buffer's typical
/// size, and for falling on the other side of a tie in bf16.
testing::AssertionResult agree(const Buffer &found, const Buffer &expected,
                               bool rounded) {
  double typical = 0;
  for (int64_t i = 0; i < expected.count; ++i)
    if (std::isfinite(expected.get(i)))
      typical +=
          std::abs(expected.get(i)) / static_cast<double>(expected.count);
  double relative = expected.element.isBF16() ? 0x1p-7 : 3e-6;
  for (int64_t i = 0; i < expected.count; ++i) {
    double x = found.get(i), y = expected.get(i);
    if (x == y || (std::isnan(x) && std::isnan(y)))
      continue;
    if (rounded && std::isfinite(y) &&
        std::abs(x - y) <= relative * std::abs(y) + 3e-6 * typical)
      continue;
    return testing::AssertionFailure()
           << "element " << i << " is " << x << ", not " << y;
  }
  return testing::AssertionSuccess();
}

void checkAgainstInterpreter(const Program &program, bool exact) {
  ASSERT_FALSE(program.kernels.empty());
  for (auto [position, kernel] : llvm::enumerate(program.kernels)) {
    std::vector<Buffer> expected = drawBuffers(program, position, exact),
                        forwards = drawBuffers(program, position, exact),
                        backwards = drawBuffers(program, position, exact);
    interpret(kernel, expected);
    program.run(position, forwards);
    program.run(position, backwards, /*backwards=*/true);
    std::string text;
    llvm::raw_string_ostream(text) << *kernel;
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(agree(forwards[i], expected[i], !exact))
          << "in argument " << i << " of " << text;
      EXPECT_TRUE(agree(backwards[i], forwards[i], false))
          << "in reverse order, in argument " << i << " of " << text;
    }
  }
}

class CodegenTest : public testing::TestWithParam<Target> {
protected:
  /// Applies `op` to each input, and stores the result as `element`.
  static Buffer map(StringRef op, StringRef element, ArrayRef<float> inputs) {
    Program program(llvm::formatv(R"(exec.kernel @map loops [{0}] {{
      ^bb0(%in: memref<{0}xf32>, %out: memref<{0}x{1}>):
        %x = exec.load %in [1] : memref<{0}xf32>
        %y = {2} %x : f32
        exec.store %y, %out [1] : memref<{0}x{1}>
      })",
                                  inputs.size(), element, op)
                        .str(),
                    GetParam());
    std::vector<Buffer> buffers = program.allocate(0);
    llvm::copy(inputs, static_cast<float *>(buffers[0].data()));
    program.run(0, buffers);
    return buffers[1];
  }

  /// Tries evenly spaced numbers in [low, high], and ones of every magnitude.
  static void expectUlps(StringRef op, double (*reference)(double), float low,
                         float high, double allowedUlps) {
    constexpr int kSamples = 20000;
    std::vector<float> inputs;
    inputs.reserve(2 * kSamples);
    std::mt19937 random(1);
    for (int i = 0; i < kSamples; ++i)
      inputs.push_back(std::lerp(low, high, static_cast<float>(i) / kSamples));
    for (int i = 0; i < kSamples; ++i) {
      auto x = std::bit_cast<float>(static_cast<uint32_t>(random()));
      if (x >= low && x <= high && std::abs(x) > 1e-37F)
        inputs.push_back(x);
    }
    Buffer results = map(op, "f32", inputs);
    double worst = 0, where = 0;
    for (int64_t i = 0; i < results.count; ++i) {
      double exact = reference(inputs[i]);
      double ulp = std::ldexp(1, std::max(std::ilogb(exact), -126) - 23);
      double error = std::abs(results.get(i) - exact) / ulp;
      if (std::isnan(error) || error > worst) {
        worst = error;
        where = inputs[i];
      }
    }
    EXPECT_LE(worst, allowedUlps) << op.str() << " of " << where;
  }

  static void expectResults(StringRef op, ArrayRef<float> inputs,
                            ArrayRef<float> expected) {
    Buffer results = map(op, "f32", inputs);
    for (int64_t i = 0; i < results.count; ++i)
      EXPECT_TRUE(results.get(i) == expected[i] ||
                  (std::isnan(results.get(i)) && std::isnan(expected[i])))
          << op.str() << " of " << inputs[i] << " is " << results.get(i);
  }
};

TEST_P(CodegenTest, CorpusMatchesInterpreter) {
  checkAgainstInterpreter(Program(readCorpus(), GetParam()), /*exact=*/false);
}

TEST_P(CodegenTest, RandomKernelsMatchInterpreter) {
  // Other kernels: KERF_TEST_SEED=1000 kerf-codegen-tests
  const char *seed = std::getenv("KERF_TEST_SEED");
  std::string text =
      writeRandomKernels(seed ? std::stoul(seed) : 0, kRandomKernels);
  checkAgainstInterpreter(Program(text, GetParam()), /*exact=*/true);
}

TEST_P(CodegenTest, MathIsAccurate) {
  expectUlps("math.exp", std::exp, -87.3F, 88.72F, 2);
  expectUlps("math.log", std::log, 1e-30F, 4, 2);
  expectUlps("math.log", std::log, 4, 3e38F, 2);
  expectUlps("math.tanh", std::tanh, -12, 12, 5);
  expectUlps("math.erf", std::erf, -6, 6, 4);
  expectUlps("math.sin", std::sin, -1e7, 1e7, 2);
  expectUlps("math.cos", std::cos, -1e7, 1e7, 2);
}

TEST_P(CodegenTest, MathHandlesSpecialValues) {
  expectResults("math.exp", {-kInfinity, -3e38F, -110, 0, 89, kInfinity, NAN},
                {0, 0, 0, 1, kInfinity, kInfinity, NAN});
  expectResults("math.log", {-1, 0, 1, kInfinity, NAN},
                {NAN, -kInfinity, 0, kInfinity, NAN});
  for (StringRef op : {"math.tanh", "math.erf"})
    expectResults(op, {-kInfinity, -20, 0, 20, kInfinity, NAN},
                  {-1, -1, 0, 1, 1, NAN});
  expectResults("math.sin", {0, kInfinity, NAN}, {0, NAN, NAN});
  expectResults("math.cos", {0, kInfinity, NAN}, {1, NAN, NAN});
}

TEST_P(CodegenTest, BF16RoundsToNearestEven) {
  std::vector<float> inputs;
  for (uint32_t high : {0x0000, 0x3f80, 0x3f81, 0x3fff, 0x7f7f, 0x7f80, 0x7fff})
    for (uint32_t low : {0, 1, 0x7fff, 0x8000, 0x8001, 0xffff})
      inputs.push_back(std::bit_cast<float>(high << 16 | low));
  Buffer found = map("arith.negf", "bf16", inputs);
  Buffer expected(MemRefType::get(found.count, found.element), 1);
  for (int64_t i = 0; i < found.count; ++i)
    expected.set(i, -inputs[i]);
  EXPECT_TRUE(agree(found, expected, false));
}

// Added one by one, even in 16 lanes, these would be off by a thousandth.
TEST_P(CodegenTest, LongSumStaysAccurate) {
  Program program(R"(exec.kernel @sum loops [4000000] reduce [0] {
    ^bb0(%in: memref<1xf32>, %out: memref<1xf32>):
      %x = exec.load %in [0] : memref<1xf32>
      %sum = exec.reduce sum %x : f32
      exec.store %sum, %out [0] : memref<1xf32>
    })",
                  GetParam());
  std::vector<Buffer> buffers = program.allocate(0);
  buffers[0].set(0, 0.1);
  program.run(0, buffers);
  EXPECT_NEAR(buffers[1].get(0), 400000, 1);
}

TEST_P(CodegenTest, AddressesPassFourBillion) {
  Program program(R"(!huge = memref<4400000040xi1>
    exec.kernel @far loops [3, 40] {
    ^bb0(%in: !huge, %out: !huge):
      %i = exec.index 0
      %x = exec.load %in [0, 1] row %i * 2200000000 : !huge
      exec.store %x, %out [2200000000, 1] : !huge
    })",
                  GetParam());
  std::vector<Buffer> buffers = program.allocate(0);
  for (int64_t position : {2200000001, 4400000039})
    buffers[0].set(position, 1);
  program.run(0, buffers);
  for (int64_t row : {0L, 2200000000, 4400000000})
    for (int64_t position = row; position < row + 40; ++position)
      EXPECT_EQ(buffers[1].get(position), buffers[0].get(position));
}

TEST_P(CodegenTest, ModuleMayHaveNoKernels) {
  EXPECT_TRUE(Program("", GetParam()).kernels.empty());
}

INSTANTIATE_TEST_SUITE_P(Targets, CodegenTest, testing::ValuesIn(getTargets()),
                         [](const auto &info) { return info.param.name; });

void expectAssembles(StringRef text, StringRef architecture) {
  FailureOr<KernelCode> ptx = generatePtx(*parseKernels(text), architecture);
  ASSERT_TRUE(succeeded(ptx));
  EXPECT_EQ(ptx->code.find(".extern"), std::string::npos);
  for (const format::Kernel &kernel : ptx->kernels)
    EXPECT_NE(ptx->code.find(".entry " + kernel.name + "("), std::string::npos);
  if (!llvm::sys::fs::can_execute(KERF_PTXAS))
    GTEST_SKIP() << "ptxas was not found, so the PTX is not assembled";

  SmallString<128> input, output;
  ASSERT_FALSE(llvm::sys::fs::createTemporaryFile("kerf-test", "ptx", input));
  ASSERT_FALSE(
      llvm::sys::fs::createTemporaryFile("kerf-test", "cubin", output));
  llvm::FileRemover removeInput(input), removeOutput(output);
  std::ofstream(input.c_str()) << ptx->code;
  EXPECT_EQ(llvm::sys::ExecuteAndWait(
                KERF_PTXAS, {KERF_PTXAS, "--warning-as-error", "-arch",
                             architecture, input, "-o", output}),
            0);
}

TEST(PtxTest, CorpusAssembles) {
  for (StringRef architecture : {"sm_75", "sm_80", "sm_90"})
    expectAssembles(readCorpus(), architecture);
}

TEST(PtxTest, RandomKernelsAssemble) {
  expectAssembles(writeRandomKernels(0, kRandomKernels), "sm_90");
}

// A 64-bit register is a pair of f32s. Storing its low half is no way to round
// them.
TEST(PtxTest, APairOfBf16IsRoundedBeforeItIsStored) {
  OwningOpRef<ModuleOp> module =
      parseKernels(R"(exec.kernel @pairs loops [3, 7, 2] {
    ^bb0(%in: memref<42xbf16>, %out: memref<42xbf16>):
      %x = exec.load %in [1, 6, 3] : memref<42xbf16>
      exec.store %x, %out [14, 2, 1] : memref<42xbf16>
    })");
  std::string ptx = generatePtx(*module, "sm_90")->code;
  EXPECT_TRUE(llvm::Regex("st.global").match(ptx));
  EXPECT_FALSE(llvm::Regex("st.global.b32[^;]*\\], %rd").match(ptx)) << ptx;
}

TEST(PtxTest, AKernelCountsEachElementOnceInEachDirection) {
  OwningOpRef<ModuleOp> module =
      parseKernels(R"(exec.kernel @count loops [5, 8] {
    ^bb0(%x: memref<80xbf16>, %ids: memref<5xi32>, %table: memref<800xf32>):
      %id = exec.load %ids [1, 0] : memref<5xi32>
      %shown = arith.constant true
      %a = exec.load %x [16, 1] : memref<80xbf16>
      %b = exec.load %x [16, 1] offset 1 if %shown : memref<80xbf16>
      %c = exec.load %table [0, 1] row %id * 8 : memref<800xf32>
      %d = arith.addf %a, %b : f32
      %e = arith.addf %c, %d : f32
      exec.store %e, %table [0, 1] row %id * 8 : memref<800xf32>
    })");
  EXPECT_EQ(generatePtx(*module, "sm_90")->kernels[0].movedBytes,
            5 * 4 + 40 * 2 + 2 * 40 * 4);
}

TEST(PtxTest, UnknownArchitectureIsOneError) {
  OwningOpRef<ModuleOp> module = parseKernels("");
  std::vector<std::string> errors;
  ScopedDiagnosticHandler handler(module->getContext(), [&](Diagnostic &error) {
    errors.push_back(error.str());
  });
  EXPECT_TRUE(failed(generatePtx(*module, "sm_12")));
  ASSERT_EQ(errors.size(), 1U);
  EXPECT_NE(errors[0].find("'sm_12'"), std::string::npos);
}

} // namespace
} // namespace kerf::test
