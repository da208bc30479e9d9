#include "runtime/Executor.h"

#include "runtime/GroupedGemm.h"
#include "runtime/RowExchange.h"
#include "runtime/format/ManifestSchema.h"
#include "runtime/format/Traffic.h"

#include <bit>
#include <chrono>
#include <map>

using std::to_string;

namespace kerf::runtime {
namespace {

using namespace format;

/// A step in progress.
struct Step {
  Place place;
  std::byte *arena;
  int64_t sentBytes = 0;
};

/// What a `Ref` is relative to while a routine runs.
struct Frame {
  Step &step;
  std::byte *base;
  void *const *arguments;
  int64_t micro;

  std::byte *at(const Ref &ref) const {
    std::byte *start = ref.base == Ref::Base::Arena ? step.arena : base;
    if (ref.base == Ref::Base::Argument)
      start = static_cast<std::byte *>(arguments[ref.argument]);
    start += ref.offset + microModulo(ref.slots) * ref.slotBytes;
    if (ref.axes.empty())
      return start;
    Place now = step.place;
    now.micro = microModulo(now.manifest.microBatches);
    return start + now.index(ref.axes) * ref.indexBytes;
  }

  int64_t microModulo(int64_t count) const {
    return (micro % count + count) % count;
  }

  void resolve(const std::vector<Ref> &refs,
               std::vector<void *> &addresses) const {
    for (size_t i = 0; i < refs.size(); ++i)
      addresses[i] = at(refs[i]);
  }

  AttentionOperands operands(const Attention &op) const {
    auto optional = [&](const std::optional<Ref> &ref) {
      return ref ? at(*ref) : nullptr;
    };
    return {at(op.q),          at(op.k),         at(op.v),
            at(op.out),        at(op.logSumExp), optional(op.keyMask),
            optional(op.seeds)};
  }

  Frame later(int64_t microBatches) const {
    return {step, base, arguments, micro + microBatches};
  }
};

using Action = std::function<void(const Frame &)>;

template <typename Enum>
std::string nameOf(Enum value) {
  return std::string(schema::names(value)[static_cast<size_t>(value)]);
}

// These name an op in a profile, and tell which ops can share their
// preparation.

std::string describe(const Gemm &op) {
  return nameOf(op.inputType) +
         (op.outputType == op.inputType ? "" : ">" + nameOf(op.outputType)) +
         " " + (op.transposeA ? "t" : "n") + (op.transposeB ? "t" : "n") +
         (op.batch == 1 ? "" : " batch=" + to_string(op.batch)) +
         " m=" + to_string(op.m) + " n=" + to_string(op.n) +
         " k=" + to_string(op.k) + (op.accumulate ? " accumulate" : "");
}

std::string describe(const Attention &op, const Segments &positions) {
  Shape starts;
  for (const Segment &segment : positions)
    starts.push_back(segment.start);
  return nameOf(op.type) + " " +
         toString({op.batch, op.queries, op.kvHeads, op.group, op.headSize}) +
         " keys=" + to_string(op.keys) +
         (op.otherValueSize ? " values=" + to_string(op.valueSize()) : "") +
         (op.causal ? " causal" : "") +
         (op.window > 0 ? " window=" + to_string(op.window) : "") +
         (starts == Shape{0} ? "" : " from " + toString(starts)) +
         (op.keyMask ? " masked" : "") + (op.softcap > 0 ? " capped" : "") +
         (op.seeds ? " dropout" : "");
}

double flops(const Shape &sizes) {
  double product = 2;
  for (int64_t size : sizes)
    product *= static_cast<double>(size);
  return product;
}

/// Of attention's products: so many over the keys' size, and over the values'.
double flops(const Attention &op, int64_t ofKeys, int64_t ofValues) {
  double reach = static_cast<double>(
                     op.window > 0 ? std::min(op.window, op.keys) : op.keys) /
                 static_cast<double>(op.keys);
  return flops({op.batch, op.kvHeads, op.group, op.queries, op.keys,
                ofKeys * op.headSize + ofValues * op.valueSize()}) *
         (op.causal ? reach - reach * reach / 2 : 1);
}

/// Whether `commands` wait for `token` before they do anything but wait.
bool waitsAtOnce(std::span<const Command> commands, int64_t token) {
  for (const Command &command : commands) {
    const auto *wait = std::get_if<Wait>(&command.action);
    if (!wait || wait->token == token)
      return wait;
  }
  return false;
}

/// Turns commands into closures. They refer to the manifest, and own the lists
/// of addresses that they fill: no routine can be running twice at once.
class Translator {
public:
  Translator(Backend &backend, const Place &place, Profile *profile)
      : backend(backend), place(place), profile(profile) {}

  /// Once all commands are translated.
  void reserve() {
    backend.reserveTokens(tokens);
    if (staging->bytes > 0)
      staging->memory = backend.allocate(staging->bytes);
  }

  Action translate(const Call &call) {
    std::shared_ptr<Action> &routine = routines[call.routine];
    if (!routine)
      routine = std::make_shared<Action>(
          translate(place.manifest.routines[call.routine].commands));
    return [&call, routine,
            arguments = std::vector<void *>(call.arguments.size())](
               const Frame &frame) mutable {
      frame.resolve(call.arguments, arguments);
      (*routine)({frame.step, frame.base + call.frame, arguments.data(),
                  frame.micro + call.micro});
    };
  }

private:
  Action translate(const std::vector<Command> &commands) {
    std::vector<Action> actions;
    actions.reserve(commands.size());
    for (size_t i = 0; i < commands.size(); ++i)
      actions.push_back(std::visit(
          [&]<typename Op>(const Op &op) {
            if constexpr (std::is_same_v<Op, Collective>)
              return translate(op, std::span(commands).subspan(i + 1));
            else
              return translate(op);
          },
          commands[i].action));
    return [actions = std::move(actions)](const Frame &frame) {
      for (const Action &action : actions)
        action(frame);
    };
  }

  Action translate(const Loop &loop) {
    return [&loop, body = translate(loop.body)](const Frame &frame) {
      for (int64_t i = 0; i < loop.count; ++i)
        body(frame.later(i * loop.stride));
    };
  }

  Action translate(const Launch &op) {
    return timed("kernel", place.manifest.kernels[op.kernel].name, 0,
                 [&op, &backend = backend,
                  arguments = std::vector<void *>(op.arguments.size())](
                     const Frame &frame) mutable {
                   frame.resolve(op.arguments, arguments);
                   backend.launch(op.kernel, arguments);
                 });
  }

  Action translate(const Gemm &op) {
    if (op.groups)
      return translateGrouped(op, *op.groups);
    return timed("gemm", describe(op), flops({op.batch, op.m, op.n, op.k}),
                 [&op, run = prepare(gemms, {describe(op), {}}, op)](
                     const Frame &frame) {
                   (*run)({frame.at(op.a), frame.at(op.b), frame.at(op.c)});
                 });
  }

  /// A profile counts the arithmetic of even routing.
  Action translateGrouped(const Gemm &op, const RowGroups &groups) {
    return timed("grouped gemm", describe(op),
                 flops({groups.runs, op.m, op.n, op.k}) * groups.load,
                 [&op, &groups, run = GroupedGemm(backend, op, staging)](
                     const Frame &frame) mutable {
                   run({frame.at(op.a), frame.at(op.b), frame.at(op.c)},
                       frame.at(groups.counts));
                 });
  }

  Action translate(const Attention &op) {
    Segments positions = positionsOf(op);
    Key key = keyOf(op, positions);
    return timed("attention", key.first, flops(op, 1, 1),
                 [&op, run = prepare(attentions, key, op, positions)](
                     const Frame &frame) { (*run)(frame.operands(op)); });
  }

  Action translate(const AttentionGrad &op) {
    Segments positions = positionsOf(op.forward);
    Key key = keyOf(op.forward, positions);
    return timed("attention gradient", key.first, flops(op.forward, 3, 2),
                 [&op, run = prepare(gradients, key, op, positions)](
                     const Frame &frame) {
                   (*run)({frame.operands(op.forward), frame.at(op.dOut),
                           frame.at(op.dq), frame.at(op.dk), frame.at(op.dv)});
                 });
  }

  Action translate(const Zero &op) {
    return timed("zero", "", 0, [&op, &backend = backend](const Frame &frame) {
      backend.zero(frame.at(op.target), op.bytes);
    });
  }

  Action translate(const Copy &op) {
    return timed("copy", "", 0, [&op, &backend = backend](const Frame &frame) {
      backend.copy(frame.at(op.target), frame.at(op.source), op.bytes);
    });
  }

  Action translate(const Collective &op, std::span<const Command> following) {
    useToken(op.token);
    if (op.used)
      return translateRagged(op, *op.used);
    const Group &group = place.manifest.groups[op.group];
    // Another stage's program may wait later, and all must say the same.
    Overlap overlap = waitsAtOnce(following, op.token) && !spansStages(group)
                          ? Overlap::None
                          : Overlap::Possible;
    int64_t ranks = groupSize(group);
    int64_t sent = sentBytes(
        op.kind, std::max(sourceBytes(op, ranks), targetBytes(op, ranks)),
        ranks, membership(place, group).key, op.root);
    return timed(
        "collective",
        nameOf(op.kind) + " " + nameOf(op.type) +
            " count=" + to_string(op.count) + " group=" + to_string(op.group),
        0, [&op, &backend = backend, overlap, sent](const Frame &frame) {
          backend.startCollective(op, frame.at(op.source), frame.at(op.target),
                                  overlap);
          frame.step.sentBytes += sent;
        });
  }

  Action translateRagged(const Collective &op, const UsedRows &used) {
    return timed(
        "collective",
        "rows " + nameOf(op.type) + " count=" + to_string(op.count) +
            " group=" + to_string(op.group),
        0,
        [&op, &used, rows = RowExchange(backend, place, op, used.rows)](
            const Frame &frame) mutable {
          frame.step.sentBytes +=
              rows.start(frame.at(op.source), frame.at(op.target),
                         frame.at(used.sent), frame.at(used.received));
        });
  }

  Action translate(const Exchange &op) {
    useToken(op.token);
    std::vector<Transfer> transfers;
    transfers.reserve(op.messages.size());
    for (const Message &message : op.messages)
      transfers.push_back(
          {message.send, place.peer(message.stage), nullptr, message.bytes});
    return timed(
        "exchange", "", 0,
        [&op, &backend = backend, transfers](const Frame &frame) mutable {
          for (size_t i = 0; i < transfers.size(); ++i) {
            const Message &message = op.messages[i];
            transfers[i].buffer = frame.later(message.micro).at(message.buffer);
            frame.step.sentBytes += message.send ? message.bytes : 0;
          }
          backend.startExchange(transfers, op.token);
        });
  }

  Action translate(const Wait &op) {
    useToken(op.token);
    return timed("wait", "", 0, [&op, &backend = backend](const Frame &) {
      backend.wait(op.token);
    });
  }

  void useToken(int64_t token) { tokens = std::max(tokens, token + 1); }

  Action timed(const std::string &kind, const std::string &name, double flops,
               Action action) {
    if (!profile)
      return action;
    return [&entry = profile->entries[kind][name], &backend = backend, flops,
            action = std::move(action)](const Frame &frame) {
      auto start = std::chrono::steady_clock::now();
      action(frame);
      backend.synchronize();
      entry.seconds += std::chrono::duration<double>(
                           std::chrono::steady_clock::now() - start)
                           .count();
      entry.flops += flops;
      ++entry.calls;
    };
  }

  /// An op's description, and the bits of its scale, softcap and dropout.
  using Key = std::pair<std::string, std::array<uint32_t, 3>>;
  template <typename Operands>
  using Cache = std::map<Key, std::shared_ptr<Prepared<Operands>>>;

  static Key keyOf(const Attention &op, const Segments &positions) {
    return {describe(op, positions),
            std::bit_cast<std::array<uint32_t, 3>>(
                std::array{op.scale, op.softcap, op.dropout})};
  }

  Segments positionsOf(const Attention &op) const {
    return queryPositions(op, op.queryAxis ? place.index({*op.queryAxis}) : 0);
  }

  template <typename Operands>
  std::shared_ptr<Prepared<Operands>>
  prepare(Cache<Operands> &cache, const Key &key, const auto &...op) {
    auto &prepared = cache[key];
    if (!prepared)
      prepared = std::make_shared<Prepared<Operands>>(backend.prepare(op...));
    return prepared;
  }

  Backend &backend;
  Place place;
  Profile *profile;
  std::map<int64_t, std::shared_ptr<Action>> routines;
  Cache<GemmOperands> gemms;
  Cache<AttentionOperands> attentions;
  Cache<AttentionGradOperands> gradients;
  std::shared_ptr<Staging> staging = std::make_shared<Staging>();
  int64_t tokens = 0;
};

} // namespace

std::function<int64_t()> prepareStep(Backend &backend, const Place &place,
                                     std::byte *arena, Profile *profile) {
  for (const Group &group : place.manifest.groups) {
    auto [color, key] = membership(place, group);
    backend.addGroup(color, key,
                     group.background ? Lane::Background : Lane::Foreground);
  }
  Translator translator(backend, place, profile);
  Action run = translator.translate(place.manifest.stages[place.stage()].step);
  translator.reserve();
  return [run = std::move(run), place, arena] {
    Step step{place, arena};
    run({step, arena, nullptr, 0});
    return step.sentBytes;
  };
}

} // namespace kerf::runtime
