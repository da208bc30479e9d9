#include "runtime/format/Executable.h"
#include "runtime/format/ManifestJson.h"
#include "runtime/format/Validate.h"
#include "test/runtime/TestFiles.h"

using namespace kerf::format;
using namespace kerf::test;

namespace {

Ref frame(int64_t offset) { return {Ref::Base::Frame, 0, offset}; }

/// Valid, with one of everything.
Manifest sample() {
  Manifest m;
  m.requirements = {"avx2"};
  m.learningRate = 0.1;
  m.mesh = {{"pp", 2}, {"tp", 4}};
  m.microBatches = 2;
  m.groups = {{{{"tp", 2, 2}}, {0, 1}, true}};
  m.kernels = {{"k", {3, 1, 1}, {1, 1, 1}}};
  m.weights = {{"w", {"alias"}, {5, 3}}};
  m.inputs = {{"x", DType::I32, {4}, 0, "x", 1, 7, -100, "say so"}};
  m.outputs = {{"y", DType::F32, {4}, 0}};

  Ref argument{Ref::Base::Argument, 0, 0, 2, 256};
  Attention attention{frame(0), frame(0), frame(0),
                      frame(0), frame(0), frame(0)};
  attention.scale = 0.1F;
  attention.queryAxis = {"tp", 1, 4, true};
  Ref chunk{Ref::Base::Frame, 0, 0, 1, 0, {{"tp", 1, 4}}, 32};
  Collective gather;
  gather.kind = Collective::Kind::AllGather;
  gather.count = 8;
  gather.source = chunk;
  m.routines = {
      {"block",
       {{Gemm{argument, frame(0), frame(256), DType::BF16, DType::F32, 1, 8, 8,
              8}},
        {attention},
        {AttentionGrad{attention, frame(0), frame(0), frame(0), frame(0)}},
        {Launch{0, {argument}}},
        {Zero{frame(0), 4}},
        {Copy{frame(0), frame(4), 4}},
        {gather},
        {Wait{0}},
        {Collective{.kind = Collective::Kind::Broadcast, .root = 3}},
        {Collective{.kind = Collective::Kind::Permute,
                    .targets = {1, 0, 2, 3}}}}},
      {"first",
       {{Loop{2, {{Call{0, {frame(0)}, 512, -1}}}, 2}},
        {Exchange{{{true, 1, frame(0), 1, 16}}, 1}}}},
      {"last", {}}};

  Stage first;
  first.arenaBytes = 1024;
  first.step.routine = 1;
  Buffer slots{DType::I32, 0, 2, 256};
  first.parameters = {{0,
                       0,
                       {1, 3},
                       {Initializer::Kind::Normal, 0.02},
                       {{3, 5}, {3, 2}, {{}, {{"tp", 1, 4}}}},
                       {Buffer{}},
                       Buffer{.window = Window{{}, 250, 256, true}}}};
  first.inputs = {{0, {{4}, {2}, {{{kMicroAxis, 1, 2}}}}, slots}};
  first.scalars = {{Scalar::Kind::Debias, {}, 0.999, {}}};
  first.constants = {{1020, {0, 15, 160, 255}}};
  Stage last;
  last.arenaBytes = 16;
  last.step.routine = 2;
  last.outputs = {{0, {{4}, {4}, {{}}}, {}}};
  last.loss = Buffer{};
  m.stages = {first, last};
  return m;
}

template <typename T>
T &commandOf(Manifest &m, size_t routine, size_t index) {
  return std::get<T>(m.routines[routine].commands[index].action);
}

Window &windowOf(Manifest &m) {
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access): the sample has one.
  return *m.stages[0].parameters[0].gradient->window;
}

std::string replaced(std::string text, const std::string &from,
                     const std::string &to) {
  return text.replace(text.find(from), from.size(), to);
}

TEST(ManifestJson, ReadsBackWhatWasWritten) {
  std::string text = printManifest(sample());
  Manifest m = parseManifest(text);
  EXPECT_EQ(printManifest(m), text);
  EXPECT_EQ(m.stages[0].constants[0].bytes,
            sample().stages[0].constants[0].bytes);
  EXPECT_EQ(m.stages[0].scalars[0].beta, 0.999);
  EXPECT_EQ(commandOf<Attention>(m, 0, 1).scale, 0.1F);
  EXPECT_EQ(commandOf<Gemm>(m, 0, 0).a.slotBytes, 256);
  EXPECT_EQ(m.inputs[0].ignored, -100);
  EXPECT_FALSE(m.stages[0].loss);
  EXPECT_TRUE(m.groups[0].background);
  EXPECT_TRUE(
      commandOf<Attention>(m, 0, 1).queryAxis.value_or(AxisPart{}).folded);
  EXPECT_EQ(commandOf<Collective>(m, 0, 6).source.axes.size(), 1U);
  EXPECT_EQ(commandOf<Collective>(m, 0, 6).source.indexBytes, 32);
  EXPECT_EQ(commandOf<Collective>(m, 0, 8).root, 3);
  EXPECT_EQ(commandOf<Collective>(m, 0, 9).targets, (Shape{1, 0, 2, 3}));
  EXPECT_EQ(commandOf<Loop>(m, 1, 0).stride, 2);
  EXPECT_EQ(windowOf(m).start, 250);
  EXPECT_TRUE(windowOf(m).inPlace);
}

TEST(ManifestJson, NamesTheValueAtFault) {
  auto refusesEdit = [](const std::string &from, const std::string &to,
                        const std::string &part) {
    return refuses(
        [&] { parseManifest(replaced(printManifest(sample()), from, to)); },
        part);
  };
  EXPECT_TRUE(refusesEdit("{", "", "not valid JSON"));
  EXPECT_TRUE(
      refusesEdit("\"m\":8", "\"m\":8.5",
                  "routines[0].commands[0].gemm.m should be an integer"));
  EXPECT_TRUE(refusesEdit("\"m\":8,", "", "lacks the key 'm'"));
  EXPECT_TRUE(refusesEdit("\"m\":8", "\"m\":8,\"z\":1", "unknown key 'z'"));
  EXPECT_TRUE(refusesEdit("\"gemm\"", "\"conv\"", "unknown kind 'conv'"));
  EXPECT_TRUE(refusesEdit("\"cpu\"", "\"tpu\"", "unknown kind 'tpu'"));
  EXPECT_TRUE(refusesEdit("[3,1,1]", "[3,1]", "another length"));
  EXPECT_TRUE(refusesEdit("000fa0ff", "000fa0f", "hexadecimal"));

  Manifest deep = sample();
  for (int i = 0; i < 100; ++i)
    deep.routines[2].commands = {{Loop{1, deep.routines[2].commands}}};
  EXPECT_TRUE(
      refuses([&] { parseManifest(printManifest(deep)); }, "too deeply"));
}

TEST(Validate, AcceptsAnArenaThatIsExactlyFull) {
  EXPECT_NO_THROW(validate(sample()));
}

TEST(Validate, RefusesEachFault) {
  using M = Manifest &;
  const std::vector<std::pair<const char *, void (*)(M)>> faults = {
      {"number of stages", [](M m) { m.stages.pop_back(); }},
      {"'micro' is taken", [](M m) { m.mesh[1].name = "micro"; }},
      {"axis's size is 0", [](M m) { m.mesh[1].size = 0; }},
      {"no axis 'dp'", [](M m) { m.groups[0].axes[0].axis = "dp"; }},
      {"does not divide", [](M m) { m.groups[0].axes[0].size = 3; }},
      {"overlap", [](M m) { m.groups[0].axes.push_back({"tp", 1, 4}); }},
      {"a stage twice", [](M m) { m.groups[0].stages = {0, 0}; }},
      {"leaves it out", [](M m) { m.groups[0] = {{{"tp", 1, 4}}, {1}}; }},
      {"a kernel is 0", [](M m) { m.kernels.clear(); }},
      {"called routine", [](M m) { m.routines[2].commands = {{Call{2, {}}}}; }},
      {"too few arguments", [](M m) { m.stages[0].step.routine = 0; }},
      {"no arguments",
       [](M m) { m.stages[1].step.arguments = {{Ref::Base::Argument}}; }},
      {"commands use is 1280", [](M m) { m.stages[0].step.frame = 256; }},
      {"commands use is 1152",
       [](M m) { commandOf<Gemm>(m, 0, 0).a.slots = 5; }},
      {"commands use is 1040",
       [](M m) { commandOf<Collective>(m, 0, 6).count = 65; }},
      {"not aligned", [](M m) { m.stages[0].step.frame = 4; }},
      {"overflows",
       [](M m) {
         Gemm &g = commandOf<Gemm>(m, 0, 0);
         g.m = g.k = int64_t{1} << 32;
       }},
      {"only into f32",
       [](M m) {
         Gemm &g = commandOf<Gemm>(m, 0, 0);
         g.outputType = DType::BF16;
         g.accumulate = true;
       }},
      {"must overwrite one matrix",
       [](M m) {
         Gemm &g = commandOf<Gemm>(m, 0, 0);
         g.bias = g.b;
         g.accumulate = true;
       }},
      {"stride of attention is not aligned",
       [](M m) { commandOf<Attention>(m, 0, 1).strides.k = 3; }},
      {"attention's stride is -4",
       [](M m) { commandOf<AttentionGrad>(m, 0, 2).strides.v = -4; }},
      {"offset is -4",
       [](M m) { commandOf<Zero>(m, 0, 4).target.offset = -4; }},
      {"token is -1", [](M m) { commandOf<Wait>(m, 0, 7).token = -1; }},
      {"to itself",
       [](M m) { commandOf<Exchange>(m, 1, 1).messages[0].stage = 0; }},
      {"last element is 15", [](M m) { m.stages[0].parameters[0].offset = 1; }},
      {"must cover",
       [](M m) { m.stages[0].parameters[0].shard.localShape[1] = 1; }},
      {"no buffer", [](M m) { m.stages[0].parameters[0].copies.clear(); }},
      {"a slot for each", [](M m) { m.stages[0].inputs[0].buffer.slots = 1; }},
      {"another shape", [](M m) { m.outputs[0].shape = {5}; }},
      {"batch dimension is 1", [](M m) { m.inputs[0].batchDimension = 1; }},
      {"default is not an input", [](M m) { m.inputs[0].defaultInput = "z"; }},
      {"arena is 1025", [](M m) { m.stages[0].constants[0].offset = 1021; }},
      {"local size",
       [](M m) { m.stages[0].parameters[0].shard.localShape[1] = 3; }},
      {"root is 4", [](M m) { commandOf<Collective>(m, 0, 8).root = 4; }},
      {"root is 1", [](M m) { commandOf<Collective>(m, 0, 6).root = 1; }},
      {"targets is 3",
       [](M m) { commandOf<Collective>(m, 0, 9).targets.pop_back(); }},
      {"targets is 1",
       [](M m) { commandOf<Collective>(m, 0, 8).targets = {0}; }},
      {"target is 4",
       [](M m) { commandOf<Collective>(m, 0, 9).targets[0] = 4; }},
      {"a target twice",
       [](M m) { commandOf<Collective>(m, 0, 9).targets[0] = 0; }},
      {"commands use is 1027",
       [](M m) { commandOf<Collective>(m, 0, 6).source.indexBytes = 161; }},
      {"size is -1",
       [](M m) { commandOf<Collective>(m, 0, 6).source.indexBytes = -1; }},
      {"no axis 'cp'",
       [](M m) { commandOf<Zero>(m, 0, 4).target.axes = {{"cp"}}; }},
      {"not aligned",
       [](M m) {
         commandOf<Gemm>(m, 0, 0).b = commandOf<Collective>(m, 0, 6).source;
       }},
      {"stride is 1073741824",
       [](M m) { commandOf<Loop>(m, 1, 0).stride = 1 << 30; }},
      {"does not divide",
       [](M m) { commandOf<Attention>(m, 0, 1).queryAxis = {"tp", 1, 3}; }},
      {"sequence cannot span",
       [](M m) {
         commandOf<Attention>(m, 0, 1).queryAxis = {kMicroAxis, 1, 2};
       }},
      {"window is 4", [](M m) { commandOf<Attention>(m, 0, 1).window = 4; }},
      {"softcap is negative",
       [](M m) { commandOf<Attention>(m, 0, 1).softcap = -1; }},
      {"dropout needs seeds",
       [](M m) { commandOf<Attention>(m, 0, 1).dropout = 0.5F; }},
      {"sequence is 4294967296",
       [](M m) { commandOf<Attention>(m, 0, 1).queries = 1 << 30; }},
      {"bucket is 251", [](M m) { windowOf(m).start = 251; }},
      {"bucket is -1", [](M m) { windowOf(m).start = -1; }},
      {"size is -1", [](M m) { windowOf(m).count = -1; }},
      {"arena is 1028", [](M m) { windowOf(m).count = 257; }},
      {"overlap", [](M m) { windowOf(m).axes = {{"tp", 1, 2}}; }},
      {"window cannot span", [](M m) { windowOf(m).axes = {{"pp", 1, 2}}; }},
      {"window cannot span",
       [](M m) { windowOf(m).axes = {{kMicroAxis, 1, 2}}; }},
      {"only a parameter's",
       [](M m) { m.stages[0].inputs[0].buffer.window = Window{}; }},
      {"has the loss too", [](M m) { m.stages[0].loss = Buffer{}; }}};
  for (auto [part, edit] : faults) {
    Manifest m = sample();
    edit(m);
    EXPECT_TRUE(refuses([&] { validate(m); }, part));
  }
}

class ExecutableFile : public FolderTest {
protected:
  ExecutableFile() { writeExecutable(executable, at("m.kerf")); }

  testing::AssertionResult refusesEdit(const std::string &from,
                                       const std::string &to,
                                       const std::string &part) {
    std::ofstream(at("bad")) << replaced(readText(at("m.kerf")), from, to);
    return refuses([&] { readExecutable(at("bad")); }, part);
  }

  Executable executable{
      sample(), std::string("co\0de", 5), {{"config.json", "{}"}}, "the plan"};
};

TEST_F(ExecutableFile, ReadsBackWhatWasWritten) {
  Executable read = readExecutable(at("m.kerf"));
  EXPECT_EQ(printManifest(read.manifest), printManifest(executable.manifest));
  EXPECT_EQ(read.code, executable.code);
  EXPECT_EQ(read.files, executable.files);
  EXPECT_EQ(read.plan, executable.plan);
}

TEST_F(ExecutableFile, RefusesOtherFiles) {
  EXPECT_TRUE(
      refusesEdit("\"version\":\"1\"", "\"version\":\"2\"", "a newer Kerf"));
  EXPECT_TRUE(
      refusesEdit("kerf-executable", "kerf-checkpoint", "not a compiled"));
  EXPECT_TRUE(refusesEdit("the plan", "the plam", "checksum"));
  EXPECT_TRUE(refusesEdit("the plan", "", "cut short"));
}

TEST_F(ExecutableFile, AChangeOfAnyByteOrOfItsLengthIsRefusedByName) {
  Manifest small;
  small.routines.resize(1);
  small.stages.resize(1);
  executable.manifest = small;
  writeExecutable(executable, at("m.kerf"));
  std::string whole = readText(at("m.kerf"));
  auto isRefused = [&](const std::string &text) {
    std::ofstream(at("bad")) << text;
    return refuses([&] { readExecutable(at("bad")); }, at("bad") + ": ");
  };
  EXPECT_FALSE(isRefused(whole));
  EXPECT_TRUE(isRefused(whole + " "));
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string changed = whole;
    changed[i] = static_cast<char>(changed[i] ^ 1 << i % 8);
    EXPECT_TRUE(isRefused(changed)) << "byte " << i;
    EXPECT_TRUE(isRefused(whole.substr(0, i))) << i << " bytes";
  }
}

TEST_F(ExecutableFile, AnInvalidOneIsNotWritten) {
  Executable escapes = executable;
  escapes.files["../config.json"] = "";
  EXPECT_THROW(writeExecutable(escapes, at("new")), kerf::Failure);
  executable.manifest.stages[0].arenaBytes = 8;
  EXPECT_THROW(writeExecutable(executable, at("new")), kerf::Failure);
  EXPECT_FALSE(std::filesystem::exists(at("new")));
}

} // namespace
