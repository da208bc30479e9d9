// What the CUDA backend decides before it touches a GPU.

#include "runtime/cuda/Progress.h"
#include "runtime/cuda/Rendezvous.h"
#include "runtime/cuda/TiledAttention.h"
#include "runtime/format/Error.h"

#include <dlfcn.h>
#include <gtest/gtest.h>

namespace kerf::runtime::cuda {
namespace {

class CudaSetup : public testing::Test {
  void SetUp() override {
    for (const char *name :
         {"NCCL_COMM_ID", "MASTER_ADDR", "MASTER_PORT", "KERF_SHARE_GPU",
          "SLURM_GPUS_PER_TASK", "CUDA_MODULE_LOADING", "NCCL_SOCKET_RETRY_CNT",
          "NCCL_GRAPH_REGISTER"})
      unsetenv(name);
  }
  void TearDown() override { SetUp(); }
};

template <typename Error, typename Action>
testing::AssertionResult fails(std::string_view words, Action action) {
  try {
    action();
  } catch (const Error &error) {
    if (std::string_view(error.what()).find(words) != std::string_view::npos)
      return testing::AssertionSuccess();
    return testing::AssertionFailure() << "it said: " << error.what();
  }
  return testing::AssertionFailure() << "it did not fail";
}

TEST_F(CudaSetup, SaysThatThereIsNoDriver) {
  if (dlopen("libcuda.so.1", RTLD_LAZY))
    GTEST_SKIP() << "this host has a driver";
  EXPECT_TRUE(
      fails<Failure>("no NVIDIA driver", [] { createCudaBackend({}); }));
}

TEST_F(CudaSetup, GivesEachLocalRankAGpu) {
  World world{.rank = 11, .size = 16, .localRank = 3, .localSize = 8};
  EXPECT_EQ(chooseGpu(world, 8), 3);
  EXPECT_TRUE(
      fails<Failure>("no GPU is visible", [&] { chooseGpu(world, 0); }));
  // Rank 3 has a GPU, but it would wait for ever for rank 4.
  EXPECT_TRUE(
      fails<Failure>("8 ranks on this host need a GPU each, but it shows 4",
                     [&] { chooseGpu(world, 4); }));
}

TEST_F(CudaSetup, SharesGpusWhenAsked) {
  setenv("KERF_SHARE_GPU", "1", 1);
  EXPECT_EQ(chooseGpu({3, 4, 3, 4}, 2), 1);
}

TEST_F(CudaSetup, TakesTheGpuThatSlurmBound) {
  setenv("SLURM_GPUS_PER_TASK", "1", 1);
  EXPECT_EQ(chooseGpu({3, 4, 3, 4}, 1), 0);
}

TEST_F(CudaSetup, MeetsBesideTorchrunUnlessToldWhere) {
  EXPECT_TRUE(fails<InputError>("set NCCL_COMM_ID", meetingAddress));
  setenv("MASTER_ADDR", "localhost", 1);
  setenv("MASTER_PORT", "29500", 1);
  EXPECT_EQ(meetingAddress(), "localhost:29501");
  setenv("MASTER_ADDR", "::1", 1);
  EXPECT_EQ(meetingAddress(), "[::1]:29501");
  setenv("NCCL_COMM_ID", "127.0.0.1:4000", 1);
  EXPECT_EQ(meetingAddress(), "127.0.0.1:4000");
}

TEST_F(CudaSetup, NcclTriesToConnectForAsLongAsTheTimeout) {
  setenv("NCCL_COMM_ID", "127.0.0.1:4000", 1);
  setenv("CUDA_MODULE_LOADING", "LAZY", 1);
  configureLibraries({.world = {0, 2, 0, 2}, .timeoutSeconds = 600});
  // 0.1 s + 0.2 s + … + 11 s is 610.5 s.
  EXPECT_STREQ(std::getenv("NCCL_SOCKET_RETRY_CNT"), "110");
  EXPECT_STREQ(std::getenv("CUDA_MODULE_LOADING"), "LAZY")
      << "the user's choice stands";
}

TEST_F(CudaSetup, RefusesABadAddress) {
  setenv("MASTER_ADDR", "localhost", 1);
  for (const char *port : {"", "0", "65535", "70000", "-1", "80x"}) {
    setenv("MASTER_PORT", port, 1);
    EXPECT_TRUE(fails<InputError>("MASTER_PORT is", meetingAddress)) << port;
  }
  for (const char *address : {"", "localhost", "localhost:", ":4000"}) {
    setenv("NCCL_COMM_ID", address, 1);
    EXPECT_TRUE(fails<InputError>("NCCL_COMM_ID is", meetingAddress))
        << address;
  }
}

TEST_F(CudaSetup, CompilesTheAttentionKernels) {
  format::Attention op;
  op.queries = op.keys = 100;
  op.headSize = 20;
  op.scale = 0.25F;
  EXPECT_TRUE(
      compileTiledAttention(op, format::queryPositions(op, 0), false, 80)
          .starts_with("\177ELF"));
  // Every option, and the widest slices, which take the most shared memory.
  op.type = format::DType::BF16;
  op.causal = true;
  op.headSize = 256, op.otherValueSize = 128, op.window = 30, op.softcap = 50;
  op.seeds = format::Ref{}, op.dropout = 0.1F;
  EXPECT_NE(compileTiledAttention(op, format::queryPositions(op, 0), true, 90)
                .find("attentionKeyGrad"),
            std::string::npos);
}

TEST(CudaProgress, TheKernelThatCountsCompiles) {
  EXPECT_TRUE(compileCount(80).starts_with("\177ELF"));
}

} // namespace
} // namespace kerf::runtime::cuda
