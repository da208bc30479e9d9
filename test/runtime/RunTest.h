// Runs manifests that are built by hand, through the launcher and real ranks.

#ifndef KERF_TEST_RUNTIME_RUNTEST_H
#define KERF_TEST_RUNTIME_RUNTEST_H

#include "runtime/Launcher.h"
#include "runtime/format/Executable.h"
#include "runtime/format/Placement.h"
#include "test/runtime/TestFiles.h"

#include <numeric>

namespace kerf::test {

using namespace format;
using Floats = std::vector<float>;

inline Floats counting(int64_t count, float first = 1) {
  Floats values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

inline Ref ref(const Buffer &buffer) {
  return {Ref::Base::Arena, 0, buffer.offset, buffer.slots, buffer.slotBytes};
}

class RunTest : public FolderTest {
protected:
  RunTest() {
    options.executable = at("m.kerf");
    options.json = true;
    executable.code = readText(KERF_TEST_KERNELS);
  }

  /// Starts a new manifest. Stage i runs routine i.
  void setMesh(int64_t stages, int64_t tp, int64_t microBatches = 1) {
    manifest = {};
    manifest.mesh = {{"pp", stages}, {"tp", tp}};
    manifest.microBatches = microBatches;
    manifest.groups = {{{{"tp", 1, tp}}, {}}};
    manifest.routines.resize(stages);
    manifest.stages.resize(stages);
    for (int64_t stage = 0; stage < stages; ++stage)
      manifest.stages[stage].step.routine = stage;
    tpAxes = manifest.groups[0].axes;
    arenaBytes = 0;
  }

  /// At the same place in every stage.
  Buffer allocate(int64_t count, DType type = DType::F32, int64_t slots = 1) {
    int64_t bytes = (count * 4 / kBufferAlignment + 1) * kBufferAlignment;
    Buffer buffer{type, arenaBytes, slots, bytes};
    arenaBytes += slots * bytes;
    return buffer;
  }

  Shard shard(const Shape &shape, const std::vector<Axes> &split) const {
    Shard shard{shape, shape, split};
    for (size_t d = 0; d < shape.size(); ++d)
      for (const AxisPart &part : split[d])
        shard.localShape[d] = (shard.localShape[d] + part.size - 1) / part.size;
    return shard;
  }

  Buffer addScalar(Scalar::Kind kind, const Axes &axes = {}, double beta = 0) {
    Buffer buffer =
        allocate(1, kind == Scalar::Kind::Index ? DType::I32 : DType::F32);
    manifest.stages[0].scalars.push_back({kind, axes, beta, buffer});
    return buffer;
  }

  void addOutput(const std::string &name, const Shard &shard,
                 const Buffer &buffer, int64_t stage = 0) {
    manifest.stages[stage].outputs.push_back(
        {std::ssize(manifest.outputs), shard, buffer});
    manifest.outputs.push_back({name, buffer.type, shard.shape, 0});
    options.outputs = at("outputs");
  }

  Launch launch(const std::string &name, int64_t tasks, std::vector<Ref> refs) {
    manifest.kernels.push_back({name, {tasks, 1, 1}, {1, 1, 1}});
    return {std::ssize(manifest.kernels) - 1, std::move(refs)};
  }

  std::vector<Command> &commands(int64_t routine = 0) {
    return manifest.routines[routine].commands;
  }

  void compile() {
    for (Stage &stage : manifest.stages)
      stage.arenaBytes = arenaBytes;
    writeExecutable(executable, options.executable);
  }

  int run() {
    compile();
    testing::internal::CaptureStderr();
    try {
      int status = runtime::launch(options, {{}, at("stdout")});
      errors = testing::internal::GetCapturedStderr();
      return status;
    } catch (...) {
      errors = testing::internal::GetCapturedStderr();
      throw;
    }
  }

  testing::AssertionResult runs() {
    if (int status = run())
      return testing::AssertionFailure()
             << "status " << status << ": " << errors;
    return testing::AssertionSuccess();
  }

  testing::AssertionResult refusesToRun(const std::string &part) {
    return refuses([&] { run(); }, part);
  }

  void setInputs(const TensorViews &tensors) {
    writeSafetensors(options.inputs = at("inputs"), tensors);
  }

  Floats output(const std::string &name) const {
    return readTensor(at("outputs"), name);
  }

  Executable executable;
  Manifest &manifest = executable.manifest;
  runtime::RunOptions options;
  Axes tpAxes;
  int64_t arenaBytes = 0;
  std::string errors;
};

} // namespace kerf::test

#endif // KERF_TEST_RUNTIME_RUNTEST_H
