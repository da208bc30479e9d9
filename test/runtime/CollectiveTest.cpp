// Every backend's collectives, on real ranks, against their definitions.

#include "test/runtime/RunTest.h"

#include <algorithm>
#include <cmath>
#include <random>

using namespace kerf::test;
using enum Collective::Kind;

namespace {

/// What each rank holds in a buffer.
using Held = std::vector<Floats>;

/// Element i of the target of rank `me`, where that rank's is written.
float define(const Collective &op, const Held &sources, int64_t me, int64_t i) {
  if (op.kind == AllGather)
    return sources[i / op.count][i % op.count];
  if (op.kind == AllToAll)
    return sources[i / op.count][me * op.count + i % op.count];
  if (op.kind == Broadcast)
    return sources[op.root][i];
  if (op.kind == Permute)
    return sources[std::ranges::find(op.targets, me) - op.targets.begin()][i];
  float sum = 0, maximum = 0;
  for (const Floats &source : sources) {
    float value = source[op.kind == ReduceScatter ? me * op.count + i : i];
    sum += value;
    maximum = std::max(maximum, value);
  }
  return op.reduction == Collective::Reduction::Sum ? sum : maximum;
}

class Collectives : public RunTest, public testing::WithParamInterface<Target> {
protected:
  struct Tensor {
    Buffer buffer;
    Held held;
  };

  void SetUp() override {
    if (GetParam() == Target::Cpu)
      return;
    setenv("KERF_SHARE_GPU", "1", 1);
    executable.code.clear();
    setRanks(1);
    static const std::string kProblem = run() == 0 ? "" : errors;
    if (!kProblem.empty())
      GTEST_SKIP() << kProblem;
  }

  /// Group 0 is in the foreground, and group 1 in the background.
  void setRanks(int64_t count, int64_t stages = 1) {
    setMesh(stages, ranks = count);
    manifest.target = GetParam();
    manifest.groups.push_back({tpAxes, {}, true});
    inputs.clear();
    expected.clear();
  }

  /// Small whole numbers, whose sums every type holds exactly.
  Tensor draw(DType type, int64_t count) {
    Tensor tensor{allocate(count, type), Held(ranks)};
    Floats all;
    for (Floats &values : tensor.held)
      for (int64_t i = 0; i < count; ++i)
        all.push_back(values.emplace_back(
            static_cast<float>(random() % (type == DType::Bool ? 2 : 30))));
    std::string name = std::to_string(inputs.size());
    Shard pieces = shard({ranks * count}, {tpAxes});
    manifest.stages[0].inputs.push_back(
        {std::ssize(inputs), pieces, tensor.buffer});
    manifest.inputs.push_back(
        {.name = name, .type = type, .shape = pieces.shape});
    inputs.push_back({all, {all.begin(), all.end()}});
    return tensor;
  }

  /// NaN stands for anything.
  void expect(const std::string &name, const Tensor &tensor,
              int64_t stage = 0) {
    Floats &all = expected[name];
    for (const Floats &values : tensor.held)
      all.insert(all.end(), values.begin(), values.end());
    addOutput(name, shard({std::ssize(all)}, {tpAxes}), tensor.buffer, stage);
  }

  void check() {
    TensorViews tensors;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input &input = manifest.inputs[i];
      tensors[input.name] = isFloat(input.type)
                                ? view("F32", input.shape, inputs[i].first)
                                : view("I32", input.shape, inputs[i].second);
    }
    setInputs(tensors);
    ASSERT_TRUE(runs());
    for (const auto &[name, want] : expected) {
      Floats got = output(name);
      for (size_t i = 0; i < want.size(); ++i)
        ASSERT_TRUE(got[i] == want[i] || std::isnan(want[i]))
            << name << " has " << got[i] << " at " << i << ", not " << want[i];
    }
  }

  Ref chunkOf(const Buffer &buffer, int64_t count) const {
    Ref chunk = ref(buffer);
    chunk.axes = tpAxes;
    chunk.indexBytes = count * elementBytes(buffer.type);
    return chunk;
  }

  Collective describe(Collective::Kind kind, DType type, int64_t count) {
    Collective op{.kind = kind, .type = type, .count = count};
    if (kind == Broadcast || kind == Reduce)
      op.root = static_cast<int64_t>(random() % ranks);
    if (kind == Permute) {
      op.targets.resize(ranks);
      std::iota(op.targets.begin(), op.targets.end(), 0);
      std::ranges::shuffle(op.targets, random);
    }
    if (random() % 3 == 0)
      op.reduction = Collective::Reduction::Max;
    return op;
  }

  /// Starts `op` on buffers of its own, and expects its result.
  void start(Collective op, bool inPlace) {
    bool gathers = op.kind == AllGather, scatters = op.kind == ReduceScatter;
    int64_t whole = ranks * op.count;
    int64_t count = gathers || op.kind == AllToAll ? whole : op.count;
    Tensor source =
        draw(op.type, scatters || op.kind == AllToAll || (gathers && inPlace)
                          ? whole
                          : op.count);
    Tensor target = inPlace ? source : draw(op.type, count);
    op.source = inPlace && gathers ? chunkOf(source.buffer, op.count)
                                   : ref(source.buffer);
    op.target = inPlace && scatters ? chunkOf(target.buffer, op.count)
                                    : ref(target.buffer);
    commands().push_back({op});

    std::string name = std::to_string(expected.size()) + ": kind " +
                       std::to_string(static_cast<int>(op.kind)) + " " +
                       dtypeName(op.type) + (inPlace ? " in place" : "");
    if (!inPlace)
      expect(name + ", source", source);
    for (int64_t me = 0; me < ranks && inPlace && gathers; ++me)
      source.held[me].erase(source.held[me].begin(),
                            source.held[me].begin() + me * op.count);
    for (int64_t me = 0; me < ranks; ++me) {
      if (op.kind == Reduce && me != op.root)
        continue;
      std::ranges::fill(target.held[me], NAN);
      int64_t first = inPlace && scatters ? me * op.count : 0;
      for (int64_t i = 0; i < count; ++i)
        target.held[me][first + i] = define(op, source.held, me, i);
    }
    expect(name, target);
  }

  /// Calls `visit(op, inPlace)` for each case that the format allows.
  void forEachCase(auto &&visit) {
    for (Collective::Kind kind : {AllReduce, AllGather, ReduceScatter, AllToAll,
                                  Broadcast, Reduce, Permute})
      for (DType type : {DType::F32, DType::BF16, DType::I32, DType::Bool}) {
        bool reduces =
            kind == AllReduce || kind == ReduceScatter || kind == Reduce;
        if (reduces && type == DType::Bool)
          continue;
        visit(describe(kind, type, 7), false);
        if (kind != AllToAll && kind != Permute)
          visit(describe(kind, type, 5), true);
      }
  }

  int64_t sentBytes() const {
    std::string line = readText(at("stdout"));
    return std::stoll(line.substr(line.rfind("\"sent_bytes\":") + 13));
  }

  int64_t ranks = 1;
  std::vector<std::pair<Floats, std::vector<int32_t>>> inputs;
  std::map<std::string, Floats> expected;
  std::mt19937 random{1};
};

TEST_P(Collectives, WaitedForAtOnceOrInAnotherRoutine) {
  for (int64_t count : {1, 3, 4}) {
    setRanks(count);
    std::vector<Command> waits;
    for (int round = 0; round < 4; ++round)
      forEachCase([&](Collective op, bool inPlace) {
        op.group = static_cast<int64_t>(random() % 2);
        op.token = std::ssize(waits);
        start(op, inPlace);
        (round == 0 || random() % 8 == 0 ? commands() : waits)
            .push_back({Wait{op.token}});
      });
    std::ranges::shuffle(waits, random);
    manifest.routines.push_back({"end", waits});
    manifest.routines.push_back({"step", {{Call{0, {}}}, {Call{1, {}}}}});
    manifest.stages[0].step.routine = 2;
    options.steps = 2;
    for (Output &output : manifest.outputs)
      output.batchDimension.reset();
    check();
  }
}

TEST_P(Collectives, InPlaceInSeveralPieces) {
  setRanks(2);
  for (Collective::Kind kind : {AllGather, ReduceScatter, Reduce}) {
    start(describe(kind, DType::F32, 270'001), true);
    commands().push_back({Wait{0}});
  }
  check();
}

TEST_P(Collectives, OneLaneRunsThemOneAfterAnother) {
  // A reduce-scatter and an all-gather make an all-reduce, with no wait between
  // them. The first stage then sends it on.
  constexpr int64_t kCount = 20'000;
  setRanks(2, 2);
  Tensor tensor = draw(DType::F32, ranks * kCount);
  Ref whole = ref(tensor.buffer), chunk = chunkOf(tensor.buffer, kCount);
  int64_t bytes = ranks * kCount * 4;
  commands(0) = {
      {Collective{ReduceScatter, {}, 0, DType::F32, kCount, whole, chunk, 0}},
      {Collective{AllGather, {}, 0, DType::F32, kCount, chunk, whole, 1}},
      {Wait{1}},
      {Exchange{{{true, 1, whole, 0, bytes}}, 2}},
      {Wait{2}},
      {Wait{0}}};
  commands(1) = {{Exchange{{{false, 0, whole, 0, bytes}}, 0}}, {Wait{0}}};
  for (int64_t i = 0; i < ranks * kCount; ++i)
    tensor.held[0][i] = tensor.held[1][i] += tensor.held[0][i];
  expect("sum", tensor, 1);
  check();
  EXPECT_EQ(sentBytes(), bytes / 2 + bytes / 2 + bytes);
}

TEST_P(Collectives, TheBackgroundDoesNotHoldUpTheForeground) {
  // The last stage joins the broadcast only when it has a message, which the
  // first sends after starting the broadcast and finishing an all-reduce.
  if (GetParam() == Target::Cuda)
    GTEST_SKIP() << "NCCL connects a group in its first collective, for which "
                    "the host waits";
  setRanks(2, 2);
  manifest.groups[1] = {{}, {0, 1}, true};
  Tensor late = draw(DType::F32, 100'000), early = draw(DType::F32, 1);
  Ref big = ref(late.buffer), small = ref(early.buffer);
  Collective broadcast{Broadcast, {}, 1, DType::F32, 100'000, big, big, 0};
  commands(0) = {{broadcast},
                 {Collective{AllReduce, {}, 0, DType::F32, 1, small, small, 1}},
                 {Wait{1}},
                 {Exchange{{{true, 1, small, 0, 4}}, 1}},
                 {Wait{1}},
                 {Wait{0}}};
  commands(1) = {{Exchange{{{false, 0, small, 0, 4}}, 1}},
                 {Wait{1}},
                 {broadcast},
                 {Wait{0}}};
  early.held[0][0] = early.held[1][0] += early.held[0][0];
  expect("late", late, 1);
  expect("early", early, 1);
  check();
}

TEST_P(Collectives, AnExchangeDoesNotHoldUpTheForeground) {
  // The last stage posts its receive only after a broadcast, which the first
  // starts after its send.
  if (GetParam() == Target::Cuda)
    GTEST_SKIP() << "NCCL connects two ranks in their first message, for which "
                    "the host waits";
  setRanks(2, 2);
  manifest.groups[1] = {{}, {0, 1}, false};
  Tensor late = draw(DType::F32, 100'000), early = draw(DType::F32, 1);
  Ref big = ref(late.buffer), small = ref(early.buffer);
  Collective broadcast{Broadcast, {}, 1, DType::F32, 1, small, small, 1};
  commands(0) = {{Exchange{{{true, 1, big, 0, 400'000}}, 0}},
                 {broadcast},
                 {Wait{1}},
                 {Wait{0}}};
  commands(1) = {{broadcast},
                 {Wait{1}},
                 {Exchange{{{false, 0, big, 0, 400'000}}, 0}},
                 {Wait{0}}};
  expect("late", late, 1);
  expect("early", early, 1);
  check();
}

TEST_P(Collectives, SentBytesAreThoseOfTheBusiestRank) {
  setRanks(3);
  Ref a = ref(allocate(30)), b = ref(allocate(30));
  auto add = [&](Collective::Kind kind, int64_t count, int64_t root = 0) {
    Collective op{kind, {}, 0, DType::F32, count, a, b, 0, root};
    if (kind == Permute)
      op.targets = {0, 2, 1};
    commands().push_back({Loop{2, {{op}, {Wait{0}}}}});
  };
  add(AllReduce, 10);    // 2·2·40/3 = 53
  add(AllGather, 1);     // 8
  add(ReduceScatter, 2); // 16
  add(AllToAll, 3);      // 24
  add(Permute, 4);       // 16
  add(Broadcast, 5, 0);  // 20, 20, 0
  add(Reduce, 6, 0);     // 0, 24, 24
  add(Reduce, 7, 1);     // 28, 0, 28
  options.steps = 2;
  ASSERT_TRUE(runs());
  EXPECT_EQ(sentBytes(), 2 * (53 + 8 + 16 + 24 + 16 + 24 + 28));
}

INSTANTIATE_TEST_SUITE_P(Backends, Collectives,
                         testing::Values(Target::Cpu, Target::Cuda),
                         [](const auto &info) {
                           return info.param == Target::Cpu ? "cpu" : "cuda";
                         });

} // namespace
