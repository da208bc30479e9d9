#include "runtime/Executor.h"

#include "runtime/CommandLabel.h"
#include "runtime/GroupedGemm.h"
#include "runtime/RowExchange.h"
#include "runtime/format/Traffic.h"

#include <bit>
#include <cmath>
#include <map>
#include <utility>

namespace kerf::runtime {
namespace {

using namespace format;

constexpr const char *kRoutineKind = "routine";
/// A recording takes device memory for each command, outside the arena.
constexpr double kMostRecordedCommands = 32768;
constexpr double kNotRecordable = INFINITY;

/// A call in progress.
struct Step {
  Place place;
  std::byte *arena;
  int64_t sentBytes = 0;

  /// Under a profile, a command or routine and which readings are its own.
  struct Timed {
    const CommandLabel *label;
    int64_t micro;
    size_t begin, end;
  };
  std::vector<Timed> timed = {};
  size_t readings = 0;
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
  Translator(Backend &backend, const Place &place, bool isTimed)
      : backend(backend), place(place), isTimed(isTimed) {}

  /// Once all commands are translated.
  void reserve() {
    backend.reserveTokens(tokens);
    if (staging->bytes > 0)
      staging->memory = backend.allocate(staging->bytes);
  }

  /// With the number of commands that it issues, or `kNotRecordable`.
  std::pair<Action, double> translateRoot(const Call &call) {
    TranslatedRoutine root;
    current = &root;
    Action action = translate(call);
    current = nullptr;
    return {std::move(action), root.commands};
  }

private:
  struct TranslatedRoutine {
    std::string name;
    Action action;
    double commands = 0;
  };

  Action translate(const Call &call) {
    std::shared_ptr<TranslatedRoutine> &routine = routines[call.routine];
    if (!routine) {
      const Routine &source = place.manifest.routines[call.routine];
      routine = std::make_shared<TranslatedRoutine>();
      routine->name = source.name;
      TranslatedRoutine *caller = std::exchange(current, routine.get());
      routine->action = translate(source.commands);
      current = caller;
    }
    current->commands += routine->commands;
    Action body =
        labelled({kRoutineKind, routine->name},
                 [routine](const Frame &frame) { routine->action(frame); });
    return [&call, body = std::move(body),
            arguments = std::vector<void *>(call.arguments.size())](
               const Frame &frame) mutable {
      frame.resolve(call.arguments, arguments);
      body({frame.step, frame.base + call.frame, arguments.data(),
            frame.micro + call.micro});
    };
  }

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
    double before = std::exchange(current->commands, 0);
    Action body = translate(loop.body);
    current->commands =
        before + current->commands *
                     static_cast<double>(std::max<int64_t>(loop.count, 1));
    return [&loop, body = std::move(body)](const Frame &frame) {
      for (int64_t i = 0; i < loop.count; ++i)
        body(frame.later(i * loop.stride));
    };
  }

  Action translate(const Launch &op) {
    return labelled(labelOf(place.manifest.kernels[op.kernel]),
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
    return labelled(
        labelOf(op), [&op, run = prepare(gemms, {labelOf(op).name, {}}, op)](
                         const Frame &frame) {
          (*run)({.a = frame.at(op.a),
                  .b = frame.at(op.b),
                  .c = frame.at(op.c),
                  .bias = op.bias ? frame.at(*op.bias) : nullptr,
                  .addend = op.addend ? frame.at(*op.addend) : nullptr});
        });
  }

  Action translateGrouped(const Gemm &op, const RowGroups &groups) {
    current->commands = kNotRecordable;
    return labelled(labelOf(op),
                    [&op, &groups, run = GroupedGemm(backend, op, staging)](
                        const Frame &frame) mutable {
                      run({frame.at(op.a), frame.at(op.b), frame.at(op.c)},
                          frame.at(groups.counts));
                    });
  }

  Action translate(const Attention &op) {
    Segments positions = positionsOf(op);
    Key key = keyOf(op, positions);
    return labelled(labelOf(op, positions),
                    [&op, run = prepare(attentions, key, op, positions)](
                        const Frame &frame) { (*run)(frame.operands(op)); });
  }

  Action translate(const AttentionGrad &op) {
    Segments positions = positionsOf(op.forward);
    Key key = keyOf(op.forward, positions);
    key.first = labelOf(op, positions).name;
    return labelled(labelOf(op, positions), [&op, run = prepare(gradients, key,
                                                                op, positions)](
                                                const Frame &frame) {
      (*run)({frame.operands(op.forward), frame.at(op.dOut), frame.at(op.dq),
              frame.at(op.dk), frame.at(op.dv)});
    });
  }

  Action translate(const Zero &op) {
    return labelled(labelOf(op), [&op, &backend = backend](const Frame &frame) {
      backend.zero(frame.at(op.target), op.bytes);
    });
  }

  Action translate(const Copy &op) {
    return labelled(labelOf(op), [&op, &backend = backend](const Frame &frame) {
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
    return labelled(labelOf(op, group), [&op, &backend = backend, overlap,
                                         sent](const Frame &frame) {
      backend.startCollective(op, frame.at(op.source), frame.at(op.target),
                              overlap);
      frame.step.sentBytes += sent;
    });
  }

  Action translateRagged(const Collective &op, const UsedRows &used) {
    current->commands = kNotRecordable;
    return labelled(
        labelOf(op, place.manifest.groups[op.group]),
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
    return labelled(labelOf(op, place), [&op, &backend = backend, transfers](
                                            const Frame &frame) mutable {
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
    return labelled(labelOf(op), [&op, &backend = backend](const Frame &) {
      backend.wait(op.token);
    });
  }

  void useToken(int64_t token) { tokens = std::max(tokens, token + 1); }

  Action labelled(const CommandLabel &label, Action action) {
    ++current->commands;
    if (isTimed)
      action = [&backend = backend, label,
                action = std::move(action)](const Frame &frame) {
        Step &step = frame.step;
        size_t begin = step.readings++;
        backend.readClock();
        action(frame);
        backend.readClock();
        step.timed.push_back({&label, frame.micro, begin, step.readings++});
      };
    std::string name =
        label.kind + (label.name.empty() ? "" : " " + label.name) +
        (label.kind == kRoutineKind ? "" : " in " + current->name);
    return [&backend = backend, name,
            action = std::move(action)](const Frame &frame) {
      NamedRange range(backend, name);
      action(frame);
    };
  }

  /// An op's description, and the bits of its scale, softcap and dropout.
  using Key = std::pair<std::string, std::array<uint32_t, 3>>;
  template <typename Operands>
  using Cache = std::map<Key, std::shared_ptr<Prepared<Operands>>>;

  static Key keyOf(const Attention &op, const Segments &positions) {
    return {labelOf(op, positions).name,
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
  bool isTimed;
  std::map<int64_t, std::shared_ptr<TranslatedRoutine>> routines;
  /// The one whose commands are being translated.
  TranslatedRoutine *current = nullptr;
  Cache<GemmOperands> gemms;
  Cache<AttentionOperands> attentions;
  Cache<AttentionGradOperands> gradients;
  std::shared_ptr<Staging> staging = std::make_shared<Staging>();
  int64_t tokens = 0;
};

void addTimes(const Step &step, const std::vector<Instant> &readings,
              Profile &profile) {
  for (auto [label, micro, first, last] : step.timed) {
    Instant begin = readings[first], end = readings[last];
    if (profile.keepsSpans)
      profile.spans.push_back(
          {label->kind, label->name, micro, begin, end, label->token});
    if (label->kind == kRoutineKind)
      continue;
    Profile::Entry &entry = profile.entries[label->kind][label->name];
    ++entry.calls;
    entry.seconds += std::chrono::duration<double>(end - begin).count();
    entry.flops += label->flops;
    entry.bytes += static_cast<double>(label->movedBytes);
  }
}

} // namespace

std::vector<std::function<int64_t()>>
prepareCalls(Backend &backend, const Place &place, std::byte *arena,
             const std::vector<const Call *> &calls, Profile *profile) {
  for (const Group &group : place.manifest.groups) {
    auto [color, key] = membership(place, group);
    backend.addGroup(color, key,
                     group.background ? Lane::Background : Lane::Foreground);
  }
  Translator translator(backend, place, profile != nullptr);
  std::vector<Action> actions;
  double commands = 0;
  for (const Call *call : calls) {
    auto [action, count] = translator.translateRoot(*call);
    actions.push_back(std::move(action));
    commands += count;
  }
  translator.reserve();
  // A recorded operation can only meet other recorded ones.
  bool records =
      backend.minimum(!profile && commands <= kMostRecordedCommands) != 0;

  std::vector<std::function<int64_t()>> prepared;
  for (Action &action : actions) {
    // A replay leaves this as the recording did, and sends as much.
    auto step = std::make_shared<Step>(Step{place, arena});
    std::function<void()> run = [step, action = std::move(action)] {
      step->sentBytes = 0;
      step->timed.clear();
      step->readings = 0;
      action({*step, step->arena, nullptr, 0});
    };
    if (records)
      run = backend.record(std::move(run));
    prepared.emplace_back([&backend, profile, step, run = std::move(run)] {
      run();
      if (profile)
        addTimes(*step, backend.takeClockReadings(), *profile);
      return step->sentBytes;
    });
  }
  return prepared;
}

} // namespace kerf::runtime
