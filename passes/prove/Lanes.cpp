#include "passes/prove/Lanes.h"

using namespace mlir;

namespace kerf::prove {

/// `writes @gradient`, or `reads the frame of @forward0`.
static std::string describe(const Access &access) {
  Operation *owner = access.buffer.owner;
  std::string text = access.writes ? "writes " : "reads ";
  if (isa<exec::AllocOp>(owner)) {
    text += "the frame of ";
    owner = owner->getParentOp();
  }
  return text + "@" + SymbolTable::getSymbolName(owner).str();
}

static const Axes *axesOf(exec::CollectiveOp op) {
  return &cast<dist::AxesAttr>(op.getAxes()).getValue();
}

Lanes::Lanes(const Executable &executable, int64_t stage, int64_t micro,
             Flights flights)
    : executable(executable), stage(stage),
      arenaBytes(executable.stages()[stage]
                     ->getAttrOfType<IntegerAttr>(exec::kBytesAttr)
                     .getInt()),
      comparer(executable.mesh(), micro), flights(std::move(flights)) {}

LogicalResult Lanes::compute(Operation *op, const Access &access) {
  return check(op, Lane::Compute, access);
}

LogicalResult Lanes::start(exec::CollectiveOp op, Buffer source,
                           Buffer target) {
  if (std::optional<uint64_t> root = op.getRoot())
    (op.getKind() == "broadcast" ? source : target).span.root = {
        axesOf(op), static_cast<int64_t>(*root)};
  if (failed(checkInPlace(op, source.span, target.span)))
    return failure();

  Lane lane = op.getRows()         ? Lane::Messages
              : op.getBackground() ? Lane::Background
                                   : Lane::Foreground;
  std::vector<Access> accesses = {{std::move(source), false},
                                  {std::move(target), true}};
  for (const Access &access : accesses)
    if (failed(check(op, lane, access)))
      return failure();
  if (!op.getToken()) {
    drain(lane, flights.end());
    return success();
  }

  int64_t token = op.getTokenAttr().getInt();
  if (auto holder = std::ranges::find(flights, token, &Flight::token);
      holder != flights.end()) {
    InFlightDiagnostic error = refuse(op);
    error << " takes token " << token << " before an exec.wait has freed it";
    error.attachNote(holder->op->getLoc())
        << "held by " << describe(holder->op);
    return error;
  }
  flights.push_back({op, token, lane, std::move(accesses)});
  return success();
}

LogicalResult Lanes::wait(exec::WaitOp op) {
  int64_t token = op.getTokenAttr().getInt();
  auto flight = std::ranges::find(flights, token, &Flight::token);
  if (flight == flights.end())
    return refuse(op) << " waits for token " << token
                      << ", which no collective holds";
  drain(flight->lane, flight);
  flights.erase(flight);
  return success();
}

LogicalResult Lanes::exchange(dist::ExchangeOp op, ArrayRef<Access> accesses) {
  for (auto [message, access] : llvm::zip_equal(*op.getBody(), accesses)) {
    if (failed(check(&message, Lane::Messages, access)))
      return failure();
    messages.emplace_back(&message, access);
  }
  return success();
}

void Lanes::runBeside(dist::ExchangeOp op, ArrayRef<Access> accesses) {
  for (auto [message, access] : llvm::zip_equal(*op.getBody(), accesses))
    messages.emplace_back(&message, access);
}

Flights Lanes::leave() {
  for (Flight &flight : flights)
    for (Access &access : flight.accesses)
      access.buffer.span = comparer.pin(access.buffer.span);
  return std::move(flights);
}

LogicalResult Lanes::check(Operation *op, Lane lane, const Access &access) {
  const Span &span = access.buffer.span;
  if (span.offset < 0 || span.limit() > arenaBytes)
    return refuse(op) << " " << describe(access) << " at bytes " << span.offset
                      << " to " << span.limit() << ", outside the arena of "
                      << arenaBytes << " bytes";
  for (const Flight &flight : flights)
    if (flight.lane != lane)
      for (const Access &other : flight.accesses)
        if (failed(checkPair(op, access, flight.op, other)))
          return failure();
  for (const auto &[message, other] : messages)
    if (failed(checkPair(op, access, message, other)))
      return failure();
  return success();
}

LogicalResult Lanes::checkInPlace(exec::CollectiveOp op, const Span &source,
                                  const Span &target) {
  if (!comparer.overlap(source, target))
    return success();
  // MPI works in place on all members of a group or on none.
  StringRef kind = op.getKind(), rule = "they must lie apart";
  if (kind == "all_reduce") {
    if (comparer.coincide(source, target))
      return success();
    rule = "they must lie apart or be the same";
  } else if (kind == "all_gather" || kind == "reduce_scatter") {
    const Span &small = kind == "all_gather" ? source : target,
               &large = kind == "all_gather" ? target : source;
    if (comparer.coincide(small, large.view(0, small.bytes, axesOf(op))))
      return success();
    rule = "they must lie apart, or the smaller be each rank's own chunk of "
           "the larger";
  }
  return refuse(op) << " has a source that overlaps its target; " << rule;
}

LogicalResult Lanes::checkPair(Operation *op, const Access &access,
                               Operation *other, const Access &otherAccess) {
  if (!(access.writes || otherAccess.writes) ||
      !comparer.overlap(access.buffer.span, otherAccess.buffer.span))
    return success();
  bool isCollective = isa<exec::CollectiveOp>(other),
       isSibling = !isCollective && op->getBlock() == other->getBlock();
  InFlightDiagnostic error = refuse(op);
  error << " " << describe(access) << " while "
        << (isCollective ? "a collective in flight "
            : isSibling  ? "another message of its exchange "
                         : "a message in flight ")
        << describe(otherAccess) << " at the same bytes";
  error.attachNote(other->getLoc())
      << "it races with "
      << (isSibling ? describe(other, comparer.micro()) : describe(other));
  return error;
}

void Lanes::drain(Lane lane, Flights::iterator end) {
  for (Flight &flight : llvm::make_range(flights.begin(), end))
    if (flight.lane == lane)
      flight.accesses.clear();
}

InFlightDiagnostic Lanes::refuse(Operation *op) const {
  return executable.emitError(stage, op)
         << ": " << describe(op, comparer.micro());
}

} // namespace kerf::prove
