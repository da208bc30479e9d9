#include "passes/Passes.h"
#include "passes/prepare/DimensionTags.h"
#include "passes/prepare/Piece.h"
#include "passes/prepare/Repeats.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_FOLDREPEATS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

class Folder {
public:
  Folder(ModuleOp module, const OpChain &chain, const Origins &origins)
      : main(getMain(module).front()), symbols(module), tags(module),
        chain(chain), origins(origins) {}

  void fold(ArrayRef<Repeat> repeats) && {
    putInOrder();
    DenseSet<Operation *> loose = chain.hoisted;
    loose.insert_range(mergeEqualConstants());

    std::map<Piece::Structure, func::FuncOp> functions;
    std::vector<std::pair<Piece, func::FuncOp>> layers;
    for (const Repeat &repeat : repeats) {
      DenseSet<Operation *> copied = findCopied(repeat);
      for (ArrayRef<Operation *> ops : repeat) {
        Piece piece(ops, [&](Operation *op) {
          return copied.contains(op) || preparesWeight(op);
        });
        func::FuncOp &function = functions[taggedStructureOf(piece)];
        if (!function)
          function = piece.createFunction("layer", symbols);
        layers.emplace_back(std::move(piece), function);
        for (Operation *op : ops)
          loose.erase(op);
      }
    }

    // From the last, so that each piece's operands still exist.
    llvm::sort(layers, [](auto &a, auto &b) {
      return b.first.ops.front()->isBeforeInBlock(a.first.ops.front());
    });
    Builder builder(main.getParentOp());
    for (const auto &[piece, function] : layers) {
      int64_t products = llvm::count_if(
          piece.ops, [&](Operation *op) { return origins.isProduct(op); });
      func::CallOp call = piece.replaceByCall(function);
      call->setAttr(kLayerAttr, builder.getUnitAttr());
      call->setAttr(kProductsAttr, builder.getI64IntegerAttr(products));
    }
    eraseUnusedOps(main);
    // What a decoder's layers share should not travel through the encoder.
    sinkToFirstUsers(main, [&](Operation *op) {
      return isa<FactorOp>(op) && loose.contains(op);
    });
  }

private:
  /// Declarations, constants, the chain, and last the loss and its like.
  void putInOrder() {
    auto sinks = llvm::filter_to_vector(
        llvm::make_pointer_range(main.without_terminator()), [](Operation *op) {
          return op->getNumOperands() > 0 && op->getNumResults() == 0;
        });
    for (ArrayRef<Operation *> ops :
         {ArrayRef(chain.constants), ArrayRef(chain.ops), ArrayRef(sinks)})
      for (Operation *op : ops)
        op->moveBefore(main.getTerminator());
  }

  /// A table that each layer made for itself becomes one that they share.
  /// Returns the constants that are left.
  SmallVector<Operation *> mergeEqualConstants() {
    std::map<Piece::Structure, Operation *> firsts;
    SmallVector<Operation *> left;
    for (Operation *op : chain.constants) {
      Piece piece(op, [](Operation *) { return false; });
      Piece::Structure key = taggedStructureOf(piece);
      for (Value operand : piece.operands)
        key.push_back(
            reinterpret_cast<uintptr_t>(operand.getAsOpaquePointer()));
      if (auto [first, isNew] = firsts.try_emplace(std::move(key), op);
          isNew || drops(op))
        left.push_back(op);
      else
        op->replaceAllUsesWith(first->second);
    }
    return left;
  }

  /// A function that served a batch in one call and a table in another would
  /// make the table a batch too.
  Piece::Structure taggedStructureOf(const Piece &piece) const {
    Piece::Structure structure = piece.structure();
    for (Value value : llvm::concat<const Value>(piece.operands, piece.results))
      for (int64_t dim = 0; dim < typeOf(value).getRank(); ++dim)
        for (auto tag : {DimensionTags::Batch, DimensionTags::Sequence})
          structure.push_back(tags.holds(tag, value, dim));
    return structure;
  }

  /// What most of the layers use, and had better compute again than be handed:
  /// a number, or a mask that follows from an input, which every stage has.
  DenseSet<Operation *> findCopied(const Repeat &repeat) const {
    DenseMap<Value, size_t> users;
    for (ArrayRef<Operation *> ops : repeat)
      for (Piece piece(ops, [&](Operation *op) { return preparesWeight(op); });
           Value operand : piece.operands)
        ++users[operand];
    DenseSet<Operation *> copied;
    for (auto [value, count] : users)
      if (SmallVector<Operation *> formula; count > 1 &&
                                            2 * count >= repeat.size() &&
                                            collectCheapFormula(value, formula))
        copied.insert_range(formula);
    return copied;
  }

  /// A weight that a layer was handed ready would not count as one there.
  bool preparesWeight(Operation *op) const {
    return isa<FactorOp>(op) && origins.isWeight(op->getResult(0)) &&
           !drops(op) &&
           (isa<ElementwiseOp>(op) || !chain.hoisted.contains(op));
  }

  bool collectCheapFormula(Value value,
                           SmallVectorImpl<Operation *> &formula) const {
    constexpr size_t kMostOps = 16;
    Operation *op = value.getDefiningOp();
    if (isFree(op)) {
      formula.push_back(op);
      return true;
    }
    if (isa<InputOp>(op) || origins.isConstant(value))
      return true;
    formula.push_back(op);
    return isa<ElementwiseOp>(op) && formula.size() <= kMostOps &&
           llvm::all_of(op->getOperands(), [&](Value operand) {
             return collectCheapFormula(operand, formula);
           });
  }

  Block &main;
  SymbolTable symbols;
  DimensionTags tags;
  const OpChain &chain;
  const Origins &origins;
};

struct FoldRepeats : impl::FoldRepeatsBase<FoldRepeats> {
  void runOnOperation() override {
    Block &main = getMain(getOperation()).front();
    Origins origins(main);
    OpChain chain(main, origins);
    if (std::vector<Repeat> repeats = findRepeats(chain, origins);
        !repeats.empty())
      Folder(getOperation(), chain, origins).fold(repeats);
  }
};

} // namespace
} // namespace kerf
