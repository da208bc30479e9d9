// Weights and inputs on their way in, and weights on their way out.

#include "test/runtime/RunTest.h"

using namespace kerf::test;
namespace fs = std::filesystem;

namespace {

class Weights : public RunTest {
protected:
  /// An embedding of 11 rows that every stage holds, and a fused weight whose
  /// two halves are transposed parameters.
  void describeModel(int64_t stages, int64_t tp) {
    setMesh(stages, tp);
    manifest.weights = {{"embedding", {"head"}, {11, 2}},
                        {"fused", {}, {3, 10}}};
    Initializer normal{Initializer::Kind::Normal, 1};
    Shard rows = shard({11, 2}, {tpAxes, {}});
    Buffer half = allocate(22, DType::BF16);
    for (Stage &stage : manifest.stages)
      stage.parameters.push_back(
          {0, 0, {2, 1}, normal, rows, {allocate(22), half}, {}});
    for (int64_t offset : {0, 5})
      manifest.stages.back().parameters.push_back(
          {1,
           offset,
           {1, 10},
           normal,
           shard({5, 3}, {offset ? tpAxes : Axes{}, {}}),
           {allocate(15)},
           {}});
    // What the ranks hold in bf16, padding and all.
    addOutput("held", shard({tp * rows.localShape[0], 2}, {tpAxes, {}}), half);
    options.save = at("saved");
  }

  Floats saved(const std::string &name) const {
    return readTensor(fs::path(options.save) / "model.safetensors", name);
  }

  Floats embedding = counting(22), fused = counting(30, 100);
  TensorView embeddingView = view("F32", {11, 2}, embedding);
  TensorView fusedView = view("F32", {3, 10}, fused);
};

TEST_F(Weights, AreDrawnAlikeUnderEveryLayout) {
  describeModel(1, 1);
  ASSERT_TRUE(runs());
  std::string whole = readText(at("saved/model.safetensors"));
  describeModel(2, 4);
  ASSERT_TRUE(runs());
  EXPECT_TRUE(readText(at("saved/model.safetensors")) == whole);

  describeModel(1, 1);
  options.seed = 1;
  ASSERT_TRUE(runs());
  EXPECT_FALSE(readText(at("saved/model.safetensors")) == whole);
}

TEST_F(Weights, AShardedFolderIsLoadedAndSavedOver) {
  describeModel(1, 4);
  executable.files = {{"config.json", "{}"}};
  fs::create_directory(options.weights = options.save);
  writeSafetensors(at("saved/a"), {{"head", embeddingView}});
  writeSafetensors(at("saved/b"), {{"fused", fusedView}, {"extra", fusedView}});
  std::ofstream(at("saved/model.safetensors.index.json"))
      << R"({"weight_map": {"head": "a", "fused": "b", "extra": "b"}})";

  // The second run reads the very file that it replaces.
  for (int i = 0; i < 2; ++i) {
    ASSERT_TRUE(runs());
    EXPECT_EQ(saved("embedding"), embedding);
    EXPECT_EQ(saved("fused"), fused);
    Floats padded = embedding;
    padded.resize(24);
    EXPECT_EQ(output("held"), padded);
    fs::remove(at("saved/a"));
  }
  EXPECT_EQ(readSafetensors(at("saved/model.safetensors")).metadata["format"],
            "pt");
  EXPECT_EQ(readText(at("saved/config.json")), "{}");
  // A shard, the index, the config, the model and one state.
  EXPECT_EQ(std::distance(fs::directory_iterator(options.save), {}), 5);
}

TEST_F(Weights, ABucketIsSharedAmongTheRanks) {
  describeModel(1, 1);
  ASSERT_TRUE(runs());
  Floats drawnEmbedding = saved("embedding"), drawnFused = saved("fused");

  // A bucket of 3 × 14: 6 rows of the embedding, which tp splits with padding,
  // and then the transposed fused weight. The gradient is the master copy's
  // chunk, at its place in a whole bucket.
  setMesh(1, 2);
  manifest.mesh.push_back({"dp", 3});
  manifest.weights = {{"embedding", {}, {11, 2}}, {"fused", {}, {3, 10}}};
  Axes dp = {{"dp", 1, 3}};
  Buffer master = allocate(14), gradient = allocate(42);
  Buffer half = allocate(12, DType::BF16);
  auto window = [&](Buffer buffer, int64_t start, bool inPlace) {
    buffer.window = Window{dp, start, 14, inPlace};
    return buffer;
  };
  Initializer normal{Initializer::Kind::Normal, 1};
  Shard rows = shard({11, 2}, {tpAxes, {}});
  manifest.stages[0].parameters = {{0,
                                    0,
                                    {2, 1},
                                    normal,
                                    rows,
                                    {window(master, 0, false), half},
                                    window(gradient, 0, true)},
                                   {1,
                                    0,
                                    {1, 10},
                                    normal,
                                    shard({10, 3}, {{}, {}}),
                                    {window(master, 12, false)},
                                    window(gradient, 12, true)}};
  commands() = {{Copy{
      ref(master), {Ref::Base::Arena, 0, gradient.offset, 1, 0, dp, 56}, 56}}};
  addOutput("half", rows, half);
  addOutput("master", shard({2, 42}, {tpAxes, dp}), master);
  options.gradients = at("gradients");

  auto expectFiles = [&](const Floats &embedding, const Floats &fused) {
    ASSERT_TRUE(runs());
    EXPECT_EQ(saved("embedding"), embedding);
    EXPECT_EQ(saved("fused"), fused);
    EXPECT_EQ(readTensor(at("gradients"), "embedding"), embedding);
    EXPECT_EQ(readTensor(at("gradients"), "fused"), fused);
  };
  expectFiles(drawnEmbedding, drawnFused);
  writeSafetensors(options.weights = at("w"),
                   {{"embedding", embeddingView}, {"fused", fusedView}});
  expectFiles(embedding, fused);
  EXPECT_EQ(output("half"), embedding);
  Floats buckets = output("master");
  EXPECT_EQ(Floats(&buckets[42 + 8], &buckets[42 + 16]),
            (Floats{21, 22, 0, 0, 100, 110, 120, 101}));
}

TEST_F(Weights, ThoseInOneRowOfTheOptimizerMustAgree) {
  setMesh(1, 2);
  manifest.weights = {{"matrix", {}, {4, 2}}, {"bias", {}, {4}}};
  Stage &stage = manifest.stages[0];
  stage.buckets = {
      {{}, 2, {}, allocate(2, DType::Bool), allocate(2, DType::Bool)}};
  Initializer normal{Initializer::Kind::Normal, 1};
  stage.parameters = {{0,
                       0,
                       {2, 1},
                       normal,
                       shard({4, 2}, {tpAxes, {}}),
                       {allocate(8)},
                       allocate(8),
                       BucketMember{0, 0}},
                      {1,
                       0,
                       {1},
                       normal,
                       shard({4}, {tpAxes}),
                       {allocate(4)},
                       allocate(4),
                       BucketMember{0, 4}}};
  ASSERT_TRUE(runs());
  auto expectRefusal = [&](const std::string &why) {
    EXPECT_EQ(run(), 2);
    EXPECT_NE(errors.find("'matrix' and 'bias' in one row of the optimizer, "
                          "but only one of them " +
                          why),
              std::string::npos)
        << errors;
  };
  options.decayOn = "matrices";
  expectRefusal("is decayed");
  // Rank 1 counts its part of the matrix, but not its copy of the bias.
  options.decayOn = "all";
  stage.parameters[1].shard = shard({4}, {Axes{}});
  expectRefusal("counts");

  options.decayOn = "matrices";
  stage.parameters[1].member = {0, kBucketRow};
  EXPECT_TRUE(runs());
}

TEST_F(Weights, BadOnesAreRefused) {
  describeModel(1, 2);
  auto refusesFile = [&](const TensorViews &tensors, const std::string &part) {
    writeSafetensors(options.weights = at("w"), tensors);
    return refusesToRun(part);
  };
  EXPECT_TRUE(refusesFile({{"fused", fusedView}}, "tensor 'embedding'"));
  EXPECT_TRUE(refusesFile({}, "lacks 2 of"));
  EXPECT_TRUE(refusesFile({{"head", view("F32", {2, 11}, embedding)}},
                          "shape [2, 11], but the model needs [11, 2]"));
  EXPECT_TRUE(refusesFile(
      {{"head", view("I8", {11, 2}, std::vector<char>(22))}}, "quantised"));

  options.weights = folder;
  EXPECT_TRUE(refusesToRun("has neither"));
  auto refusesIndex = [&](const std::string &text, const std::string &part) {
    std::ofstream(at("model.safetensors.index.json")) << text;
    return refusesToRun(part);
  };
  EXPECT_TRUE(refusesIndex("{", "weight_map"));
  EXPECT_TRUE(refusesIndex(R"({"weight_map": {"a": "../w"}})", "same folder"));
  EXPECT_TRUE(
      refusesIndex(R"({"weight_map": {"a": "gone"}})", "gone: No such"));
  EXPECT_FALSE(fs::exists(options.save));
}

TEST_F(Weights, ATargetThatWillFailIsFoundFirst) {
  describeModel(1, 2);
  options.save = options.executable + "/folder";
  EXPECT_TRUE(refusesToRun("--save: cannot create"));
  options.save = at("saved");
  options.outputs = at("none/outputs");
  EXPECT_TRUE(refusesToRun("cannot write"));
  options.outputs = options.executable;
  EXPECT_TRUE(refusesToRun("for something else"));
  manifest.stages[0].parameters.pop_back();
  EXPECT_TRUE(refusesToRun("does not hold all of 'fused'"));
}

class Inputs : public RunTest {
protected:
  /// A language model's inputs, which come straight back as outputs.
  Inputs() {
    setMesh(1, 1);
    Input ids{.name = "ids",
              .type = DType::I32,
              .shape = {3, 2},
              .batchDimension = 0,
              .limit = 10};
    Input labels = ids, mask = ids;
    labels.name = "labels";
    labels.defaultInput = "ids";
    labels.ignored = -100;
    mask.name = "mask";
    mask.limit.reset();
    mask.defaultValue = 1;
    mask.unlessDefault = "compile with --padded";
    manifest.inputs = {ids, labels, mask};
    for (int64_t i = 0; i < 3; ++i) {
      Port port{i, shard({3, 2}, {{}, {}}), allocate(6, DType::I32)};
      manifest.stages[0].inputs.push_back(port);
      addOutput(manifest.inputs[i].name, port.shard, port.buffer);
    }
  }

  testing::AssertionResult refusesInputs(const TensorViews &tensors,
                                         const std::string &part) {
    setInputs(tensors);
    return refusesToRun(part);
  }

  using Integers = std::vector<int64_t>;
  Integers values = {0, 9, 2, 3};
  TensorView ids = view("I64", {2, 2}, values);
};

TEST_F(Inputs, TakeTheirDefaults) {
  setInputs({{"ids", ids}});
  options.steps = 2;
  ASSERT_TRUE(runs());
  EXPECT_EQ(output("ids"), (Floats{0, 9, 2, 3, 0, 9, 2, 3, 0, 9, 2, 3}));
  EXPECT_EQ(output("labels"), output("ids"));
  EXPECT_EQ(output("mask"), Floats(12, 1));

  setInputs(
      {{"ids", ids}, {"labels", view("I64", {2, 2}, Integers{-100, 1, 2, 3})}});
  options.steps = 1;
  ASSERT_TRUE(runs());
  EXPECT_EQ(output("labels"), (Floats{-100, 1, 2, 3, -100, 1}));
}

TEST_F(Inputs, FoldedRowsWrapAround) {
  setMesh(1, 2, 2);
  Axes split = {{kMicroAxis, 1, 2}, {"tp", 1, 2, true}};
  Port port{0, shard({11}, {split}), allocate(3, DType::I32, 2)};
  manifest.inputs = {{"ids", DType::I32, {11}, 0}};
  manifest.stages[0].inputs = {port};
  addOutput("ids", port.shard, port.buffer);
  split[1].folded = false;
  addOutput("held", shard({12}, {split}), port.buffer);
  setInputs({{"ids", view("I64", {5}, Integers{1, 2, 3, 4, 5})}});

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("ids"), (Floats{1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 1}));
  EXPECT_EQ(output("held"), (Floats{1, 2, 1, 3, 4, 5, 2, 3, 0, 4, 5, 1}));
}

TEST_F(Inputs, BadOnesAreRefused) {
  EXPECT_TRUE(refusesToRun("--inputs must name"));
  EXPECT_TRUE(refusesInputs({{"labels", ids}}, "lacks 'ids'"));
  EXPECT_TRUE(
      refusesInputs({{"ids", ids}, {"label", ids}}, "'label' is not an input"));
  EXPECT_TRUE(
      refusesInputs({{"ids", view("I64", {1, 4}, values)}},
                    "[1, 4], but the executable was compiled for [rows, 2]"));
  EXPECT_TRUE(refusesInputs({{"ids", view("I64", {4}, values)}}, "shape [4]"));
  EXPECT_TRUE(
      refusesInputs({{"ids", {"I64", {0, 2}, {}}}}, "at least one row"));
  EXPECT_TRUE(refusesInputs({{"ids", view("F32", {2, 2}, counting(4))}},
                            "has type F32"));
  for (int64_t bad : Integers{10, -1, -100, int64_t{1} << 32})
    EXPECT_TRUE(
        refusesInputs({{"ids", view("I64", {2, 2}, Integers{0, 0, bad, 0})}},
                      std::to_string(bad) + " at [1, 0]"));
  EXPECT_TRUE(refusesInputs(
      {{"ids", ids}, {"labels", view("I64", {1, 2}, Integers{1, 2})}},
      "has 1 rows, but 'ids' has 2"));
  EXPECT_TRUE(refusesInputs(
      {{"ids", ids}, {"mask", view("I64", {2, 2}, Integers{1, 1, 1, 0})}},
      "0 at [1, 1]; compile with --padded"));
}

} // namespace
