// The collectives that a stage has in flight, and the rules that they impose on
// its other commands.

#ifndef KERF_PASSES_PROVE_LANES_H
#define KERF_PASSES_PROVE_LANES_H

#include "passes/prove/Executable.h"
#include "passes/prove/Span.h"

namespace kerf::prove {

struct Buffer {
  /// The `dist.variable` or `exec.alloc` that it is part of.
  mlir::Operation *owner = nullptr;
  Span span;

  auto operator<=>(const Buffer &) const = default;
};

struct Access {
  Buffer buffer;
  bool writes = false;

  auto operator<=>(const Access &) const = default;
};

/// Each runs its own work in order, and beside that of the others.
enum class Lane : uint8_t { Compute, Foreground, Background, Messages };

/// A collective whose token has not been waited for.
struct Flight {
  mlir::Operation *op = nullptr;
  int64_t token = 0;
  Lane lane = Lane::Foreground;
  /// None, once something after it in its lane is known to have finished.
  std::vector<Access> accesses;

  auto operator<=>(const Flight &) const = default;
};

/// In the order in which they started.
using Flights = std::vector<Flight>;

/// Follows the commands of one run or one exchange. Each method checks the next
/// command, and reports the rule that it breaks.
class Lanes {
public:
  Lanes(const Executable &executable, int64_t stage, int64_t micro,
        Flights flights);

  mlir::LogicalResult compute(mlir::Operation *op, const Access &access);
  mlir::LogicalResult start(exec::CollectiveOp op, Buffer source,
                            Buffer target);
  mlir::LogicalResult wait(exec::WaitOp op);
  /// With the access of each message.
  mlir::LogicalResult exchange(dist::ExchangeOp op,
                               llvm::ArrayRef<Access> accesses);
  /// The commands that follow run beside an exchange, which has been checked.
  void runBeside(dist::ExchangeOp op, llvm::ArrayRef<Access> accesses);

  /// What is still in flight, for commands of any other micro-batch to see.
  Flights leave();
  /// See `SpanComparer::period`.
  int64_t period() const { return comparer.period(); }

private:
  mlir::LogicalResult check(mlir::Operation *op, Lane lane,
                            const Access &access);
  mlir::LogicalResult checkInPlace(exec::CollectiveOp op, const Span &source,
                                   const Span &target);
  mlir::LogicalResult checkPair(mlir::Operation *op, const Access &access,
                                mlir::Operation *other,
                                const Access &otherAccess);
  /// Those of `lane` before `end` have finished.
  void drain(Lane lane, Flights::iterator end);
  mlir::InFlightDiagnostic refuse(mlir::Operation *op) const;

  const Executable &executable;
  int64_t stage, arenaBytes;
  SpanComparer comparer;
  Flights flights;
  /// Of the exchange so far, or those that the run has beside it.
  std::vector<std::pair<mlir::Operation *, Access>> messages;
};

} // namespace kerf::prove

#endif // KERF_PASSES_PROVE_LANES_H
