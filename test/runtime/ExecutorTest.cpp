// Commands: addressing, scalars, kernels, collectives and messages.

#include "test/runtime/RunTest.h"

#include <cmath>

using namespace kerf::test;

namespace {

using Executor = RunTest;

TEST_F(Executor, TrainsOnRowsThatWrapAround) {
  // The loss is x·w for one row x, so its gradient is x.
  setMesh(1, 1);
  Buffer x = allocate(2), w = allocate(2), dw = allocate(2), loss = allocate(1);
  manifest.learningRate = 0.5;
  manifest.weights = {{"w", {}, {2}}};
  manifest.inputs.push_back(
      {.name = "x", .shape = {1, 2}, .batchDimension = 0});
  Stage &stage = manifest.stages[0];
  stage.inputs = {{0, shard({1, 2}, {{}, {}}), x}};
  stage.parameters = {
      {0, 0, {1}, {Initializer::Kind::Constant, 1}, shard({2}, {{}}), {w}, dw}};
  stage.loss = loss;
  Buffer rate = addScalar(Scalar::Kind::LearningRate);
  commands() = {{Gemm{.a = ref(x), .b = ref(w), .c = ref(loss), .k = 2}},
                {Copy{ref(x), ref(dw), 8}},
                {launch("descend", 2, {ref(w), ref(dw), ref(rate)})}};
  setInputs({{"x", view("F32", {2, 2}, counting(4))}});
  options.steps = 3;
  options.threads = 2;
  options.save = at("saved");
  options.gradients = at("gradients");
  options.profile = true;

  ASSERT_TRUE(runs());
  EXPECT_TRUE(testing::internal::RE::FullMatch(
      readText(at("stdout")), "\\{\"step\":1,\"loss\":3,\"seconds\":[0-9.e-]+,"
                              "\"sent_bytes\":0,[^}]*\\}\n"
                              "\\{\"step\":2,\"loss\":1.5,\"seconds\":[0-9.e-]+"
                              ",\"sent_bytes\":0,[^}]*\\}\n"
                              "\\{\"step\":3,\"loss\":-5,\"seconds\":[0-9.e-]+,"
                              "\"sent_bytes\":0,[^}]*\\}\n"))
      << readText(at("stdout"));
  EXPECT_EQ(readTensor(at("saved/model.safetensors"), "w"), (Floats{-1.5, -3}));
  EXPECT_EQ(readTensor(at("gradients"), "w"), (Floats{1, 2}));
  EXPECT_NE(errors.find("descend"), std::string::npos);
  EXPECT_NE(errors.find("f32 nn m=1 n=1 k=2"), std::string::npos);

  options.learningRate = 0;
  ASSERT_TRUE(runs());
  EXPECT_EQ(readTensor(at("saved/model.safetensors"), "w"), (Floats{1, 1}));
}

TEST_F(Executor, WritesScalarsAndConstants) {
  setMesh(1, 1);
  Shard one = shard({1}, {{}});
  addOutput("debias", one, addScalar(Scalar::Kind::Debias, {}, 0.5));
  addOutput("decay", one, addScalar(Scalar::Kind::WeightDecay));
  Buffer constant = allocate(1, DType::I32);
  manifest.stages[0].constants = {{constant.offset, {1, 1, 0, 0}}};
  addOutput("constant", one, constant);
  manifest.outputs.back().batchDimension.reset();
  options.steps = 3;
  options.weightDecay = 0.1;

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("debias"), (Floats{0.5, 0.75, 0.875}));
  EXPECT_EQ(output("decay"), Floats(3, 0.1F));
  EXPECT_EQ(output("constant"), Floats{257});
  EXPECT_EQ(readText(at("stdout")).find("loss"), std::string::npos);
}

TEST_F(Executor, APipelineCarriesEachMicroBatchThroughItsSlot) {
  // Three micro-batches of one row, each split over tp, through two stages.
  setMesh(2, 2, 3);
  Shard rows = shard({3, 3}, {{{kMicroAxis, 1, 3}}, tpAxes});
  Buffer x = allocate(2, DType::F32, 3), y = allocate(2, DType::F32, 3);
  Buffer ring = allocate(2, DType::F32, 2), frames = allocate(256);
  manifest.inputs.push_back(
      {.name = "x", .shape = {3, 3}, .batchDimension = 0});
  manifest.stages[0].inputs = {{0, rows, x}};
  addOutput("y", rows, y, 1);
  manifest.stages[1].loss = Buffer{DType::F32, y.offset};

  Ref temporary{Ref::Base::Frame, 0, 256};
  auto receive = [&](int64_t micro) {
    return Command{Exchange{{{false, 0, ref(ring), micro, 8}}, 1}};
  };
  auto forward = [&](int64_t micro) {
    Ref in = ref(ring), out = ref(y);
    // A call's arguments are resolved before its `micro` is added.
    in.slots = out.slots = 1;
    return Command{Call{0, {in, out}, 256, micro}};
  };
  manifest.routines = {
      {"forward",
       {{Copy{{Ref::Base::Argument, 0, 0, 2, ring.slotBytes}, temporary, 8}},
        {Copy{temporary, {Ref::Base::Argument, 1, 0, 3, y.slotBytes}, 8}}}},
      {"first",
       {{Loop{3, {{Exchange{{{true, 1, ref(x), 0, 8}}, 0}}, {Wait{0}}}}}}},
      {"last",
       {receive(0),
        {Loop{2, {{Wait{1}}, receive(1), forward(0)}}},
        {Wait{1}},
        forward(2)}}};
  manifest.stages[0].step = {1, {}};
  manifest.stages[1].step = {2, {}, frames.offset};
  setInputs({{"x", view("F32", {4, 3}, counting(12))}});
  options.steps = 2;

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("y"),
            (Floats{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 1, 2, 3, 4, 5, 6}));
  EXPECT_NE(readText(at("stdout")).find("{\"step\":2,\"loss\":10,"),
            std::string::npos);
  EXPECT_EQ(errors, "");
}

TEST_F(Executor, AddressesFollowTheRankAndALoopsStride) {
  // In micro-batches 3 and 1, a rank copies its own element of a row.
  setMesh(1, 2, 4);
  Shard rows = shard({4, 2}, {{{kMicroAxis, 1, 4}}, {}});
  Buffer x = allocate(2, DType::F32, 4), y = allocate(1, DType::F32, 4);
  manifest.inputs.push_back({.name = "x", .shape = {4, 2}});
  manifest.stages[0].inputs = {{0, rows, x}};
  addOutput("y", shard({4, 2}, {rows.split[0], tpAxes}), y);
  Ref own{Ref::Base::Frame, 0, x.offset, 4, x.slotBytes, tpAxes, 4};
  manifest.routines = {{"copy", {{Copy{{Ref::Base::Argument}, ref(y), 4}}}},
                       {"step", {{Loop{2, {{Call{0, {own}}}}, -2}}}}};
  manifest.stages[0].step = {1, {}, 0, 3};
  setInputs({{"x", view("F32", {4, 2}, counting(8))}});

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("y"), (Floats{0, 0, 3, 4, 0, 0, 7, 8}));
}

TEST_F(Executor, ACollectiveProgressesWhileAKernelRuns) {
  // The kernel ends only when the sum has arrived.
  setMesh(1, 3);
  Buffer index = addScalar(Scalar::Kind::Index, tpAxes);
  Buffer sum = allocate(1, DType::I32), seen = allocate(1, DType::I32);
  commands() = {{Collective{.type = DType::I32,
                            .count = 1,
                            .source = ref(index),
                            .target = ref(sum)}},
                {launch("awaitThree", 1, {ref(sum), ref(seen)})},
                {Wait{0}}};
  addOutput("seen", shard({3}, {tpAxes}), seen);

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("seen"), Floats(3, 3));
}

TEST_F(Executor, AttentionKnowsWhereARanksQueriesAre) {
  // With equal scores and the values 0, 2, 4, …, a result is its position.
  setMesh(1, 3);
  Buffer zeros = allocate(11), v = allocate(11), out = allocate(4);
  manifest.inputs.push_back({.name = "v", .shape = {11}});
  manifest.stages[0].inputs = {{0, shard({11}, {{}}), v}};
  commands() = {{Attention{.q = ref(zeros),
                           .k = ref(zeros),
                           .v = ref(v),
                           .out = ref(out),
                           .logSumExp = ref(allocate(4)),
                           .queries = 4,
                           .keys = 11,
                           .causal = true,
                           .queryAxis = AxisPart{"tp", 1, 3, true}}}};
  addOutput("held", shard({12}, {tpAxes}), out);
  addOutput("whole", shard({11}, {{{"tp", 1, 3, true}}}), out);
  Floats values = counting(11, 0);
  for (float &value : values)
    value *= 2;
  setInputs({{"v", view("F32", {11}, values)}});

  ASSERT_TRUE(runs());
  auto rounded = [&](const char *name) {
    Floats got = output(name);
    for (float &value : got)
      value = std::round(value * 1024) / 1024;
    return got;
  };
  EXPECT_EQ(rounded("held"), (Floats{0, 1, 10, 10, 2, 3, 8, 9, 4, 5, 6, 7}));
  EXPECT_EQ(rounded("whole"), counting(11, 0));
}

TEST_F(Executor, MessagesFinishInOrderWithoutAWaitBetween) {
  // The last stage sends back the buffer that it has only begun to receive.
  constexpr int64_t kCount = 100'000;
  setMesh(2, 1);
  Buffer out = allocate(kCount, DType::I32),
         back = allocate(kCount, DType::I32);
  Buffer index = addScalar(Scalar::Kind::Index);
  auto message = [&](bool send, int64_t stage, const Buffer &buffer,
                     int64_t token) {
    return Command{
        Exchange{{{send, stage, ref(buffer), 0, kCount * 4}}, token}};
  };
  commands(0) = {{launch("pattern", kCount, {ref(out), ref(index)})},
                 message(true, 1, out, 0),
                 message(false, 1, back, 1),
                 {Wait{1}},
                 {Wait{0}}};
  commands(1) = {message(false, 0, out, 0),
                 message(true, 0, out, 1),
                 {Wait{1}},
                 {Wait{0}}};
  addOutput("out", shard({kCount}, {{}}), out);
  addOutput("back", shard({kCount}, {{}}), back);

  ASSERT_TRUE(runs());
  EXPECT_EQ(output("out").back(), (kCount - 1) % 7);
  EXPECT_TRUE(output("back") == output("out"));
}

TEST_F(Executor, CollectivesOfSeveralPieces) {
  using enum Collective::Kind;
  using enum Collective::Reduction;
  constexpr int64_t kCount = 270'001;
  for (int64_t ranks : {1, 3}) {
    setMesh(1, ranks);
    Buffer source = allocate(ranks * kCount, DType::I32);
    Buffer index = addScalar(Scalar::Kind::Index, tpAxes);
    commands() = {
        {launch("pattern", ranks * kCount, {ref(source), ref(index)})}};
    auto add = [&](const char *name, Collective::Kind kind,
                   Collective::Reduction reduction, int64_t count) {
      Buffer target = allocate(count, DType::I32);
      commands().push_back({Collective{kind, reduction, 0, DType::I32, kCount,
                                       ref(source), ref(target), 0}});
      commands().push_back({Wait{0}});
      addOutput(name, shard({ranks * count}, {tpAxes}), target);
    };
    add("sum", AllReduce, Sum, kCount);
    add("max", AllReduce, Max, kCount);
    add("scatter", ReduceScatter, Sum, kCount);
    add("gather", AllGather, Sum, ranks * kCount);
    add("all", AllToAll, Sum, ranks * kCount);
    ASSERT_TRUE(runs());

    auto expect = [&](const char *name, auto &&want) {
      Floats got = output(name);
      for (int64_t i = 0; i < std::ssize(got); ++i)
        ASSERT_EQ(got[i], want(i / kCount, i % kCount)) << name << " " << i;
    };
    int64_t tens = 5 * ranks * (ranks - 1);
    expect("sum", [&](int64_t, int64_t i) { return tens + i % 7 * ranks; });
    expect("max", [&](int64_t, int64_t i) { return 10 * (ranks - 1) + i % 7; });
    expect("scatter", [&](int64_t rank, int64_t i) {
      return tens + (rank * kCount + i) % 7 * ranks;
    });
    expect("gather", [&](int64_t block, int64_t i) {
      return block % ranks * 10 + i % 7;
    });
    expect("all", [&](int64_t block, int64_t i) {
      return block % ranks * 10 + (block / ranks * kCount + i) % 7;
    });
  }
}

TEST_F(Executor, FloatsAreReducedInPlaceAcrossSomeStages) {
  setMesh(3, 1);
  manifest.groups = {{{}, {2, 0}}};
  Floats values = {1, -8, 2.5, 3};
  TensorViews tensors;
  for (DType type : {DType::F32, DType::BF16})
    for (auto reduction :
         {Collective::Reduction::Sum, Collective::Reduction::Max}) {
      Buffer buffer = allocate(4, type);
      std::string name = std::to_string(tensors.size());
      tensors[name] = view("F32", {2, 2}, values);
      manifest.inputs.push_back({.name = name, .shape = {2, 2}});
      for (int64_t stage : {0, 2}) {
        // The first stage contributes row 0, and the last row 1.
        Ref row = ref(buffer);
        row.offset += stage * elementBytes(type);
        manifest.stages[stage].inputs.push_back(
            {std::ssize(tensors) - 1, shard({2, 2}, {{}, {}}), buffer});
        commands(stage).push_back({Collective{
            Collective::Kind::AllReduce, reduction, 0, type, 2, row, row, 0}});
        commands(stage).push_back({Wait{0}});
      }
      addOutput(name, shard({2}, {{}}), buffer);
    }
  setInputs(tensors);

  ASSERT_TRUE(runs());
  for (const char *sum : {"0", "2"})
    EXPECT_EQ(output(sum), (Floats{3.5, -5}));
  for (const char *maximum : {"1", "3"})
    EXPECT_EQ(output(maximum), (Floats{2.5, 3}));
}

} // namespace
