#include "passes/prepare/Piece.h"
#include "dialects/graph/GraphDialect.h"

#include "mlir/IR/IRMapping.h"

using namespace mlir;

namespace kerf {

using namespace graph;

bool isFree(Operation *op) {
  auto constant = dyn_cast_or_null<ConstantOp>(op);
  return isa_and_nonnull<IotaOp>(op) ||
         (constant && constant.getValue().isSplat());
}

static void addToBody(Piece &piece, Operation *op, DenseSet<Value> &known,
                      function_ref<bool(Operation *)> isCopied) {
  for (Value operand : op->getOperands()) {
    if (!known.insert(operand).second)
      continue;
    if (Operation *source = operand.getDefiningOp(); source && isCopied(source))
      addToBody(piece, source, known, isCopied);
    else
      piece.operands.push_back(operand);
  }
  known.insert_range(op->getResults());
  piece.body.push_back(op);
}

Piece::Piece(ArrayRef<Operation *> ops,
             function_ref<bool(Operation *)> isCopied)
    : ops(ops) {
  DenseSet<Operation *> own(ops.begin(), ops.end());
  DenseSet<Value> known;
  for (Operation *op : ops) {
    addToBody(*this, op, known, isCopied);
    for (Value result : op->getResults())
      if (llvm::any_of(result.getUsers(),
                       [&](Operation *user) { return !own.contains(user); }))
        results.push_back(result);
  }
}

Piece::Structure Piece::structure() const {
  Structure words;
  // Names, attributes and types are uniqued, so their addresses tell them
  // apart.
  auto addUniqued = [&](auto handle) {
    words.push_back(reinterpret_cast<uintptr_t>(handle.getAsOpaquePointer()));
  };
  DenseMap<Value, size_t> numbers;
  auto define = [&](ValueRange values) {
    words.push_back(values.size());
    for (Value value : values) {
      numbers.try_emplace(value, numbers.size());
      addUniqued(value.getType());
    }
  };
  auto use = [&](ValueRange values) {
    words.push_back(values.size());
    for (Value value : values)
      words.push_back(numbers.at(value));
  };
  define(operands);
  for (Operation *op : body) {
    addUniqued(op->getName());
    addUniqued(op->getAttrDictionary());
    use(op->getOperands());
    define(op->getResults());
  }
  use(results);
  return words;
}

func::FuncOp Piece::createFunction(StringRef name, SymbolTable &symbols) const {
  Location location = ops.front()->getLoc();
  auto function = func::FuncOp::create(
      location, name, FunctionType::get(location.getContext(), {}, {}));
  function.setPrivate();
  symbols.insert(function, Block::iterator(ops.front()->getParentOp()));
  Block *block = function.addEntryBlock();

  IRMapping mapping;
  for (Value operand : operands)
    mapping.map(operand,
                block->addArgument(operand.getType(), operand.getLoc()));
  OpBuilder builder = OpBuilder::atBlockEnd(block);
  for (Operation *op : body)
    builder.clone(*op, mapping);
  builder.create<func::ReturnOp>(location,
                                 llvm::map_to_vector(results, [&](Value value) {
                                   return mapping.lookup(value);
                                 }));
  updateSignature(function);
  return function;
}

func::CallOp Piece::replaceByCall(func::FuncOp function) const {
  auto call =
      OpBuilder(ops.back())
          .create<func::CallOp>(ops.front()->getLoc(), function, operands);
  for (auto [before, after] : llvm::zip(ValueRange(results), call.getResults()))
    before.replaceAllUsesWith(after);
  for (Operation *op : llvm::reverse(ops))
    op->erase();
  return call;
}

} // namespace kerf
