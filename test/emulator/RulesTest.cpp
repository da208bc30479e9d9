// The emulator is of use only if it notices mistakes, so these make some.

#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>
#include <nccl.h>
#include <unistd.h>

namespace {

class EmulatorRules : public testing::Test {
protected:
  EmulatorRules() {
    for (cudaStream_t *each : {&stream, &otherStream})
      cudaStreamCreateWithPriority(each, cudaStreamNonBlocking, 0);
    cudaMalloc(reinterpret_cast<void **>(&memory), kCount * sizeof(float));
  }
  ~EmulatorRules() override {
    cudaFree(memory);
    cudaStreamDestroy(stream);
    cudaStreamDestroy(otherStream);
  }

  /// A 2 × 3 matrix times a 3 × `columns` one, into 2 × 4.
  void multiply(const float *a, uint64_t columns) {
    cublasLtHandle_t library;
    cublasLtMatmulDesc_t product;
    cublasLtMatmulPreference_t limits;
    cublasLtMatrixLayout_t left, right, result;
    cublasLtCreate(&library);
    cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&limits);
    cublasLtMatrixLayoutCreate(&left, CUDA_R_32F, 2, 3, 2);
    cublasLtMatrixLayoutCreate(&right, CUDA_R_32F, 3, columns, 3);
    cublasLtMatrixLayoutCreate(&result, CUDA_R_32F, 2, 4, 2);
    cublasLtMatmulHeuristicResult_t choice;
    int found;
    cublasLtMatmulAlgoGetHeuristic(library, product, left, right, result,
                                   result, limits, 1, &choice, &found);
    float one = 1, *c = memory + 128;
    cublasLtMatmul(library, product, &one, a, left, memory + 64, right, &one, c,
                   result, c, result, &choice.algo, memory, 0, stream);
  }

  static void await(ncclComm_t communicator) {
    for (ncclResult_t state = ncclInProgress; state == ncclInProgress;)
      ncclCommGetAsyncError(communicator, &state);
  }

  static ncclComm_t startAlone() {
    setenv("NCCL_COMM_ID", ("test:" + std::to_string(getpid())).c_str(), 1);
    ncclUniqueId id;
    ncclGetUniqueId(&id);
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    ncclComm_t communicator;
    ncclCommInitRankConfig(&communicator, 1, id, 0, &config);
    await(communicator);
    return communicator;
  }

  static constexpr size_t kCount = 256;
  cudaStream_t stream = nullptr, otherStream = nullptr;
  float *memory = nullptr, host[4] = {};
};

TEST_F(EmulatorRules, DeviceMemoryIsApartAndHasBounds) {
  EXPECT_DEATH(*static_cast<volatile float *>(memory) = 0, "");
  EXPECT_DEATH(cudaMemsetAsync(host, 0, 4, stream), "not device memory");
  EXPECT_DEATH(cudaMemsetAsync(memory + kCount - 1, 0, 5, stream), "runs past");
  EXPECT_DEATH(
      cudaMemcpyAsync(memory + 1, memory, 8, cudaMemcpyDefault, stream),
      "overlaps itself");
}

TEST_F(EmulatorRules, OnlyAnEventOrdersStreams) {
  cudaEvent_t event;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  auto countStaleReads = [&](bool waits) {
    int stale = 0;
    for (int round = 1; round <= 20; ++round) {
      cudaMemsetAsync(memory, round, 1, stream);
      cudaEventRecord(event, stream);
      if (waits)
        cudaStreamWaitEvent(otherStream, event);
      char seen = 0;
      cudaMemcpyAsync(&seen, memory, 1, cudaMemcpyDefault, otherStream);
      EXPECT_EQ(seen, 0);
      cudaDeviceSynchronize();
      stale += seen != round;
    }
    return stale;
  };
  EXPECT_EQ(countStaleReads(true), 0);
  EXPECT_GT(countStaleReads(false), 0);
  cudaEventDestroy(event);
  EXPECT_DEATH(cudaEventRecord(event, stream), "Event is null, destroyed");
}

TEST_F(EmulatorRules, AGraphRunsOnlyWhenLaunchedAndInAnyOrderThatItAllows) {
  cudaEvent_t event;
  cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  auto order = [&](cudaStream_t earlier, cudaStream_t later) {
    cudaEventRecord(event, earlier);
    cudaStreamWaitEvent(later, event);
  };
  auto countStaleReads = [&](bool waits) {
    cudaGraph_t graph;
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    cudaMemsetAsync(memory, 0, 1, stream);
    order(stream, otherStream);
    cudaMemsetAsync(memory, 1, 1, otherStream);
    if (waits)
      order(otherStream, stream);
    cudaMemcpyAsync(memory + 1, memory, 1, cudaMemcpyDefault, stream);
    order(otherStream, stream);
    EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    cudaGraphExec_t executable;
    cudaGraphInstantiate(&executable, graph);
    cudaGraphDestroy(graph);
    int stale = 0;
    for (int round = 0; round < 20; ++round) {
      char seen = 0;
      cudaMemsetAsync(memory + 1, 0, 1, stream);
      cudaGraphLaunch(executable, stream);
      cudaMemcpyAsync(&seen, memory + 1, 1, cudaMemcpyDefault, stream);
      cudaStreamSynchronize(stream);
      stale += seen != 1;
    }
    cudaGraphExecDestroy(executable);
    return stale;
  };
  EXPECT_EQ(countStaleReads(true), 0);
  EXPECT_GT(countStaleReads(false), 0);
  cudaEventDestroy(event);
}

TEST_F(EmulatorRules, ACaptureIsClosedToTheHostAndToOtherEvents) {
  cudaEvent_t outside, inside;
  for (cudaEvent_t *event : {&outside, &inside})
    cudaEventCreateWithFlags(event, cudaEventDisableTiming);
  cudaEventRecord(outside, otherStream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
  void *more;
  EXPECT_DEATH(cudaMalloc(&more, 4), "allocated during a capture");
  EXPECT_DEATH(cudaStreamSynchronize(stream), "during a capture");
  EXPECT_DEATH(cudaMemcpyAsync(host, memory, 4, cudaMemcpyDefault, stream),
               "not pinned");
  EXPECT_DEATH(cudaStreamWaitEvent(stream, outside), "from outside it");

  cudaEventRecord(inside, stream);
  cudaStreamWaitEvent(otherStream, inside);
  cudaMemsetAsync(memory, 0, 4, otherStream);
  cudaGraph_t graph;
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph),
            cudaErrorStreamCaptureUnjoined);
  EXPECT_DEATH(cudaStreamWaitEvent(stream, inside), "outside the capture");
  cudaEventDestroy(outside);
  cudaEventDestroy(inside);
}

TEST_F(EmulatorRules, AGraphDoesNotStageTheHostsMemory) {
  auto changeAfterCapture = [&] {
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    cudaMemcpyAsync(memory, host, 4, cudaMemcpyDefault, stream);
    cudaGraph_t graph;
    cudaStreamEndCapture(stream, &graph);
    cudaGraphExec_t executable;
    cudaGraphInstantiate(&executable, graph);
    host[0] = 1;
    cudaGraphLaunch(executable, stream);
    cudaStreamSynchronize(stream);
  };
  EXPECT_DEATH(changeAfterCapture(), "changed since its capture");
}

TEST_F(EmulatorRules, AGraphMustEndBeforeItsCommunicator) {
  auto finalizeFirst = [&] {
    ncclComm_t alone = startAlone();
    cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal);
    ncclAllReduce(memory, memory, 4, ncclFloat32, ncclSum, alone, stream);
    await(alone);
    cudaGraph_t graph;
    cudaStreamEndCapture(stream, &graph);
    ncclCommFinalize(alone);
  };
  EXPECT_DEATH(finalizeFirst(), "before a graph that uses it");
}

TEST_F(EmulatorRules, PinnedMemoryIsReadWhenACopyRuns) {
  void *pinned;
  cudaHostAlloc(&pinned, sizeof(float), cudaHostAllocMapped);
  *static_cast<float *>(pinned) = 1;
  cudaMemcpyAsync(memory, pinned, sizeof(float), cudaMemcpyDefault, stream);
  *static_cast<float *>(pinned) = 2;
  cudaMemcpyAsync(host, memory, sizeof(float), cudaMemcpyDefault, stream);
  cudaFreeHost(pinned);
  EXPECT_EQ(host[0], 2);
}

TEST_F(EmulatorRules, HandlesMustBeDestroyed) {
  EXPECT_DEATH(std::exit(0), "Stream was never destroyed");
}

TEST_F(EmulatorRules, AGemmIsHeldToItsLayoutsAndPromises) {
  cublasLtMatrixLayout_t rowMajor;
  EXPECT_DEATH(cublasLtMatrixLayoutCreate(&rowMajor, CUDA_R_32F, 5, 3, 3),
               "columns overlap");
  EXPECT_DEATH(multiply(memory, 5), "do not agree");
  EXPECT_DEATH(multiply(memory + 4, 4), "not aligned to 256");
  EXPECT_DEATH(multiply(memory + 128, 4), "overlaps an operand");
}

TEST_F(EmulatorRules, MessagesMustMatch) {
  auto exchange = [&](size_t received) {
    ncclComm_t alone = startAlone();
    ncclGroupStart();
    ncclSend(memory, 4, ncclFloat32, 0, alone, stream);
    ncclRecv(memory + 64, received, ncclFloat32, 0, alone, stream);
    ncclGroupEnd();
    await(alone);
    cudaStreamSynchronize(stream);
  };
  EXPECT_DEATH(exchange(3), "a message of 4 .* meets a message of 3");
}

TEST_F(EmulatorRules, ACollectiveNeedsAReadyCommunicatorAndSeparateBuffers) {
  auto reduceTwice = [&](float *target) {
    ncclComm_t alone = startAlone();
    for (int i = 0; i < 2; ++i)
      ncclAllReduce(memory, target, 4, ncclFloat32, ncclSum, alone, stream);
  };
  EXPECT_DEATH(reduceTwice(memory), "used while in progress");
  EXPECT_DEATH(reduceTwice(memory + 1), "not as in place");
}

} // namespace
