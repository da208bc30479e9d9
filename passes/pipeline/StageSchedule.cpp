#include "passes/pipeline/StageSchedule.h"

#include "mlir/IR/Builders.h"

using namespace mlir;

namespace kerf {
namespace {

using Event = Timetable::Event;

/// One piece of work, or the messages of one exchange.
using Item = std::vector<Timetable::Entry>;

/// 1F1B's steady state has four items: two pieces of work, each with its
/// exchange.
constexpr size_t kLongestPeriod = 4;

std::vector<Item> listItems(const Timetable &timetable, int64_t stage,
                            StageParts &parts) {
  std::vector<Item> items;
  for (int64_t round = 0; round < timetable.rounds(); ++round) {
    if (const std::optional<Work> &work = timetable.work(round, stage))
      items.push_back(
          {{work->backward ? Event::Backward : Event::Forward, work->micro}});
    Item exchange = timetable.messages(round, stage);
    std::erase_if(exchange, [&](const Timetable::Entry &entry) {
      return parts.messages[entry.event].empty();
    });
    if (!exchange.empty())
      items.push_back(std::move(exchange));
  }
  return items;
}

/// How often the first `period` items recur, one micro-batch later each time.
size_t countRepeats(ArrayRef<Item> items, size_t period) {
  size_t end = period;
  for (; end < items.size(); ++end) {
    Item expected = items[end - period];
    for (Timetable::Entry &entry : expected)
      ++entry.micro;
    if (items[end] != expected)
      break;
  }
  return end / period;
}

void createItem(OpBuilder &builder, const Item &item, int64_t stage,
                StageParts &parts) {
  Location location = builder.getUnknownLoc();
  if (auto [event, micro] = item.front();
      event == Event::Forward || event == Event::Backward) {
    func::FuncOp work =
        event == Event::Forward ? parts.forward : parts.backward;
    builder.create<dist::RunOp>(location, work.getName(), micro);
    return;
  }
  OpBuilder::InsertionGuard guard(builder);
  builder.createBlock(&builder.create<dist::ExchangeOp>(location).getRegion());
  for (auto [event, micro] : item) {
    int64_t peer =
        event == Event::SendForward || event == Event::ReceiveBackward
            ? stage + 1
            : stage - 1;
    for (dist::VariableOp variable : parts.messages[event])
      if (event == Event::SendForward || event == Event::SendBackward)
        builder.create<dist::SendOp>(location, variable.getSymName(), peer,
                                     micro);
      else
        builder.create<dist::ReceiveOp>(location, variable.getSymName(), peer,
                                        micro);
  }
}

} // namespace

void createStage(OpBuilder &builder, const Timetable &timetable, int64_t stage,
                 StageParts &parts) {
  Location location = builder.getUnknownLoc();
  OpBuilder::InsertionGuard guard(builder);
  Block *body = builder.createBlock(
      &builder.create<dist::StageOp>(location, stage).getRegion());
  builder.create<dist::RunOp>(location, parts.begin.getName(), 0);

  std::vector<Item> items = listItems(timetable, stage, parts);
  for (ArrayRef<Item> rest = items; !rest.empty();) {
    size_t period = 1, repeats = 1;
    for (size_t tried = 1; tried <= kLongestPeriod; ++tried)
      if (size_t count = countRepeats(rest, tried);
          count > 1 && count * tried > repeats * period)
        std::tie(period, repeats) = std::pair(tried, count);
    if (repeats > 1)
      builder.createBlock(
          &builder.create<dist::RepeatOp>(location, repeats).getRegion());
    for (const Item &item : rest.take_front(period))
      createItem(builder, item, stage, parts);
    builder.setInsertionPointToEnd(body);
    rest = rest.drop_front(period * repeats);
  }
  builder.create<dist::RunOp>(location, parts.end.getName(), 0);
}

} // namespace kerf
