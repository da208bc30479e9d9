// Ops that read, or add to, the positions that a tensor of integers names.

#include "dialects/graph/Formula.h"

using namespace mlir;

namespace kerf::graph {

//===----------------------------------------------------------------------===//
// EmbeddingOp
//===----------------------------------------------------------------------===//

static void refineTableRule(FactorRule &rule) {
  rule.linear = {{0}};
  rule.positions = {1, 'v', std::nullopt};
}

IndexSpec EmbeddingOp::getIndices() {
  std::string ids = defaultIndices(getIds().getType().getRank());
  return {{"vw", ids}, {ids + "w"}};
}

void EmbeddingOp::refineRule(FactorRule &rule) { refineTableRule(rule); }

void EmbeddingOp::differentiate(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    Indexed ids = d.operand(1);
    if (IntegerAttr row = getFrozenRowAttr())
      ids = d.select(d.compare(Predicate::Eq, ids, d.integer(row.getInt())),
                     d.integer(-1), ids);
    return {d.create<ScatterOp>(d.tensor(shapeOf(getTable())),
                                d.cotangent().value, ids.value),
            "vw"};
  });
}

//===----------------------------------------------------------------------===//
// TakeOp, ScatterOp
//===----------------------------------------------------------------------===//

/// `table` has the index that the positions count along, and `rows` has theirs.
static LogicalResult verifyLookup(FactorOp op, const std::string &table,
                                  const std::string &rows) {
  IndexSpec spec = op.getIndices();
  if (llvm::is_contained(spec.str(), kNoFactor))
    return op.emitOpError("needs a letter for each index");
  if (except(table, rows).size() != 1)
    return op.emitOpError()
           << "needs exactly one index of \"" << table << "\" that \"" << rows
           << "\" lacks, for the positions to count along";
  if (!except(spec.operands[1], rows).empty() ||
      !except(rows, table + spec.operands[1]).empty())
    return op.emitOpError()
           << "needs positions with the indices \"" << except(rows, table)
           << "\", and any others of \"" << rows << '"';
  return success();
}

static void refineLookupRule(FactorRule &rule, const std::string &table,
                             const std::string &rows) {
  std::string picked = except(table, rows);
  rule.setKind(picked, FactorKind::Whole);
  rule.linear = {{0}};
  rule.positions = {1, picked.front(), std::nullopt};
}

IndexSpec TakeOp::getIndices() { return IndexSpec::parse(getSpec()); }

void TakeOp::refineRule(FactorRule &rule) {
  IndexSpec spec = getIndices();
  refineLookupRule(rule, spec.operands[0], spec.results[0]);
}

LogicalResult TakeOp::verify() {
  IndexSpec spec = getIndices();
  return verifyLookup(*this, spec.operands[0], spec.results[0]);
}

/// The indices of the transposed op.
static std::string transposedSpec(IndexSpec spec) {
  std::swap(spec.operands[0], spec.results[0]);
  return spec.str();
}

void TakeOp::differentiate(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    // Rows are added up in f32.
    Indexed sums{
        d.create<ScatterOp>(
            d.tensor(shapeOf(getInput())), d.cotangent().value, getPositions(),
            StringAttr::get(getContext(), transposedSpec(getIndices()))),
        d.operand(0).indices};
    return elementOf(getInput()).isF32()
               ? sums
               : d.convert(sums, elementOf(getInput()));
  });
}

IndexSpec ScatterOp::getIndices() {
  if (std::optional<StringRef> spec = getSpec())
    return IndexSpec::parse(*spec);
  std::string ids = defaultIndices(getIds().getType().getRank());
  return {{ids + "w", ids}, {"vw"}};
}

void ScatterOp::refineRule(FactorRule &rule) {
  IndexSpec spec = getIndices();
  if (getSpec())
    refineLookupRule(rule, spec.results[0], spec.operands[0]);
  else
    refineTableRule(rule);
}

LogicalResult ScatterOp::verify() {
  IndexSpec spec = getIndices();
  return verifyLookup(*this, spec.results[0], spec.operands[0]);
}

void ScatterOp::differentiate(Derivative &d) {
  d.give(0, [&]() -> Indexed {
    Value dy = d.cotangent().value;
    return {d.create<TakeOp>(d.tensor(shapeOf(getRows()), elementOf(dy)),
                             transposedSpec(getIndices()), dy, getIds()),
            d.operand(0).indices};
  });
}

} // namespace kerf::graph
