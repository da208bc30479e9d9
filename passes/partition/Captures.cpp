#include "passes/partition/Captures.h"
#include "dialects/dist/DistDialect.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {

Value Captures::get(OpBuilder &builder, Value value) {
  if (value.getParentBlock() == &later.front())
    return value;
  if (Value captured = known.lookupOrNull(value))
    return captured;

  Operation *op = value.getDefiningOp();
  bool isFree =
      graph::isRecomputable(value) ||
      isa_and_nonnull<graph::ConstantOp, graph::ReshapeOp, dist::IndexOp>(op);
  if (!op) {
    known.map(value, addArgument(value.getType(),
                                 {Capture::From::Operand,
                                  cast<BlockArgument>(value).getArgNumber()}));
  } else if (isFree || (isReplayed && isReplayed(op))) {
    for (Value operand : op->getOperands())
      get(builder, operand);
    Operation *copy = builder.clone(*op, known);
    if (!isFree)
      copy->setAttr(dist::kRecomputeAttr, mark);
  } else {
    Operation *terminator = earlier.front().getTerminator();
    OperandRange results = terminator->getOperands();
    unsigned index = llvm::find(results, value) - results.begin();
    if (index == results.size())
      terminator->insertOperands(index, value);
    known.map(value,
              addArgument(value.getType(), {Capture::From::Result, index}));
  }
  return known.lookup(value);
}

Value Captures::addArgument(Type type, Capture capture) {
  captures.push_back(capture);
  return later.front().addArgument(type, later.getLoc());
}

SmallVector<Capture> Captures::finish() && {
  graph::updateSignature(later);
  earlier.removeResAttrsAttr();
  graph::updateSignature(earlier);
  graph::eraseUnusedOps(earlier.front());
  return std::move(captures);
}

func::FuncOp createLaterFunction(SymbolTable &symbols, func::FuncOp earlier,
                                 const Twine &name) {
  auto later =
      func::FuncOp::create(earlier.getLoc(), name.str(),
                           FunctionType::get(earlier.getContext(), {}, {}));
  later.setPrivate();
  symbols.insert(later, ++Block::iterator(earlier));
  return later;
}

} // namespace kerf
