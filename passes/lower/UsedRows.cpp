#include "passes/lower/UsedRows.h"

#include "dialects/dist/DistDialect.h"
#include "dialects/graph/ExpertOps.h"
#include "dialects/graph/Formula.h"
#include "passes/lower/KernelBuilder.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;

/// A tensor's leading dimensions, which are a run of rows for each device of
/// the group.
struct Rows {
  ArrayRef<int64_t> shape;
  /// What says how many are used: a source's `places`, or a bank's `counts`.
  Value routing;
  bool isAtBank = false;

  int64_t runs() const { return shape[kSourceDim] * shape[kBankDim]; }
};

class RowSkipper {
public:
  explicit RowSkipper(Block &body) : body(body) {}

  void run() && {
    for (Operation &op : body)
      seed(&op);
    // Recomputation puts the counts' own exchange off until a GEMM needs it.
    for (const Rows &rows : llvm::make_second_range(sorted))
      if (auto exchange = rows.routing.getDefiningOp<dist::AllToAllOp>())
        if (Operation *route = exchange.getInput().getDefiningOp())
          exchange->moveAfter(route);
    for (size_t i = 0; i < sorted.size(); ++i) {
      auto [tensor, rows] = *std::next(sorted.begin(), ptrdiff_t(i));
      spread(tensor.getDefiningOp(), rows);
      for (Operation *user : tensor.getUsers())
        spread(user, rows);
    }

    SmallVector<std::pair<Operation *, Rows>> guarded;
    SmallVector<std::tuple<dist::AllToAllOp, Rows, Rows>> exchanges;
    for (auto &[tensor, rows] : sorted) {
      Operation *op = tensor.getDefiningOp();
      if (!op || !isKnownAt(rows, op))
        continue;
      if (isa<ElementwiseOp>(op) && holdsFloats(tensor) && rows.isAtBank)
        guarded.emplace_back(op, rows);
      if (auto exchange = dyn_cast<dist::AllToAllOp>(op))
        if (Rows sent = sorted.lookup(exchange.getInput());
            sent.routing && sent.isAtBank != rows.isAtBank &&
            isKnownAt(sent, op))
          exchanges.emplace_back(exchange, sent, rows);
    }
    for (const auto &[op, rows] : guarded)
      guard(op, rows);
    for (const auto &[op, sent, received] : exchanges)
      replace(op, sent, received);
  }

private:
  void add(Value tensor, const Rows &rows) {
    ArrayRef<int64_t> shape = typeOf(tensor).getShape();
    if (rows.runs() > 1 && shape.take_front(rows.shape.size()) == rows.shape)
      sorted.insert({tensor, rows});
  }

  void seed(Operation *op) {
    if (auto grouped = dyn_cast<GroupedEinsumOp>(op)) {
      Rows rows{grouped.getLhs().getType().getShape().drop_back(),
                grouped.getCounts(), true};
      add(grouped.getLhs(), rows);
      add(grouped.sumsRows() ? grouped.getRhs() : grouped.getResult(), rows);
    } else if (isa<DispatchOp, CombineOp>(op)) {
      Value places = op->getOperand(1), tensor = isa<DispatchOp>(op)
                                                     ? Value(op->getResult(0))
                                                     : op->getOperand(0);
      add(tensor, {typeOf(tensor).getShape().take_front(
                       kFirstSlotDim + typeOf(places).getRank()),
                   places});
    }
  }

  /// Through the ops that leave each row where it is.
  void spread(Operation *op, const Rows &rows) {
    if (!isa_and_nonnull<ElementwiseOp, ReduceOp, SliceOp, dist::AllGatherOp,
                         dist::AllReduceOp, dist::ReduceScatterOp>(op))
      return;
    for (Value operand : op->getOperands())
      add(operand, rows);
    add(op->getResult(0), rows);
  }

  static bool isKnownAt(const Rows &rows, Operation *op) {
    Operation *maker = rows.routing.getDefiningOp();
    return !maker || maker->isBeforeInBlock(op);
  }

  /// The number of rows in each run, as i32.
  Value usedOf(const Rows &rows) {
    Value &known = used[rows.routing];
    if (known)
      return known;
    OpBuilder builder(rows.routing.getContext());
    builder.setInsertionPointAfterValue(rows.routing);
    Formula f(builder, rows.routing.getLoc());
    Indexed given = indexed(rows.routing), total;
    if (rows.isAtBank) {
      total = f.sum(f.convert(given, builder.getF32Type()), "a");
    } else {
      Indexed banks = f.integer(rows.runs());
      Indexed bank =
          f.sub(given, f.mul(f.map<QuotientOp>({given, banks}), banks));
      // A choice with no place has the bank -1.
      total = f.sum(
          f.select(f.compare(Predicate::Eq, bank, f.iota('p', rows.runs())),
                   f.number(1), f.number(0)),
          "p");
    }
    return known = f.convert(total, builder.getI32Type()).value;
  }

  /// Whether each row is used.
  Value maskOf(const Rows &rows) {
    Value &mask = masks[{rows.routing, rows.shape}];
    if (mask)
      return mask;
    Indexed counts{usedOf(rows), "p"};
    OpBuilder builder(counts.value.getContext());
    builder.setInsertionPointAfterValue(counts.value);
    Formula f(builder, counts.value.getLoc());
    Value isUsed = f.compare(Predicate::Gt, counts,
                             f.iota('r', elementsOf(rows.shape) / rows.runs()))
                       .value;
    return mask = f.create<ReshapeOp>(typeOf(isUsed).clone(rows.shape), isUsed);
  }

  void guard(Operation *op, const Rows &rows) {
    Value mask = maskOf(rows), tensor = op->getResult(0);
    OpBuilder builder(op->getContext());
    builder.setInsertionPointAfter(op);
    Formula f(builder, op->getLoc());
    Value guarded = f.select(indexed(mask), indexed(tensor), f.number(0)).value;
    guarded.setType(tensor.getType());
    guarded.getDefiningOp()->setAttr(kGuardAttr, builder.getUnitAttr());
    tensor.replaceAllUsesExcept(guarded, guarded.getDefiningOp());
  }

  void replace(dist::AllToAllOp op, const Rows &sent, const Rows &received) {
    Value sentRows = usedOf(sent), receivedRows = usedOf(received);
    int64_t slots = elementsOf(sent.shape) / sent.runs();
    op.replaceAllUsesWith(
        OpBuilder(op)
            .create<ExchangeRowsOp>(op.getLoc(), op.getType(), op.getInput(),
                                    sentRows, receivedRows, op.getAxes(), slots)
            .getResult());
    op.erase();
  }

  Block &body;
  llvm::MapVector<Value, Rows> sorted;
  DenseMap<Value, Value> used;
  DenseMap<std::pair<Value, ArrayRef<int64_t>>, Value> masks;
};

} // namespace

void skipUnusedRows(Block &body) { RowSkipper(body).run(); }

} // namespace kerf
