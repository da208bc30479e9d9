#include "passes/planner/ReadRouting.h"

#include "dialects/graph/ExpertOps.h"

#include <numeric>

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;
using planner::Decision;

class RoutingReader {
public:
  explicit RoutingReader(ModuleProgram &read)
      : read(read), program(read.program) {}

  void run() && {
    for (auto [source, op] : llvm::zip(read.ops, program.ops)) {
      decisions[source] = &program.decisions[op.decision];
      if (auto grouped = dyn_cast<GroupedEinsumOp>(source))
        op.flopsPerPoint =
            2 * grouped.getLoad().convertToDouble() /
            static_cast<double>(shapeOf(grouped.getCounts()).back());
      if (!op.backward)
        visit(source, op);
    }
    while (program.experts > 0 && bankTiedWeights())
      ;
  }

private:
  void visit(Operation *source, planner::Op &op) {
    Decision &decision = *decisions[source];
    if (auto route = dyn_cast<RouteOp>(source)) {
      Shape counts = shapeOf(route.getCounts());
      program.ep = counts[kBankDim];
      program.experts = std::gcd(program.experts, program.ep * counts.back());
      leadingDims[route.getCounts()] = counts.size();
      keepAtSource(decision, op.rule.results[1], op.rule.operands[0]);
    } else if (isa<DispatchOp, CombineOp>(source)) {
      bool isDispatch = isa<DispatchOp>(source);
      Value places = source->getOperand(1),
            sorted = isDispatch ? Value(source->getResult(0))
                                : source->getOperand(0);
      size_t leading = leadingDims[sorted] =
          kFirstSlotDim + shapeOf(places).size();
      keepAtSource(decision,
                   isDispatch ? op.rule.results[0] : op.rule.operands[0],
                   op.rule.operands[1]);
      decision.load = static_cast<double>(typeOf(places).getNumElements()) /
                      static_cast<double>(elementsOf(
                          typeOf(sorted).getShape().take_front(leading)));
      loads[sorted] = decision.load;
      op.isAtHand.assign(op.operands.size(), false);
    } else {
      for (auto [operand, dims] :
           llvm::zip(source->getOperands(), op.rule.operands))
        if (size_t leading = leadingDims.lookup(operand)) {
          keepAtBank(decision, ArrayRef(dims).take_front(leading));
          leadingDims[source->getResult(0)] = leading;
          loads[source->getResult(0)] = decision.load =
              loads.lookup_or(operand, 1);
          break;
        }
    }
    if (auto grouped = dyn_cast<GroupedEinsumOp>(source))
      bankWeights(grouped.getRhs());
  }

  /// The batch's factor is the one within a source, and `cp` never splits it.
  static void retag(Decision &decision, char source, char batch) {
    if (decision.tagged[planner::Batch])
      decision.tagged[planner::Batch] = batch;
    std::erase(decision.sequence, source);
    std::erase(decision.sequence, batch);
  }

  /// For an op between tokens and sorted rows, which runs where the tokens are.
  static void keepAtSource(Decision &decision, const TensorFactors &sorted,
                           const TensorFactors &choices) {
    decision.banked = sorted[kSourceDim].front();
    decision.slots = sorted[kBankDim] + llvm::join(choices, "");
    retag(decision, decision.banked, choices.front().back());
  }

  /// For an op on sorted rows or their counts, which runs where the experts
  /// are.
  static void keepAtBank(Decision &decision, ArrayRef<std::string> leading) {
    decision.banked = leading[kBankDim].front();
    decision.slots = llvm::join(leading, "");
    bool isCounts = leading.size() == kFirstSlotDim + 1;
    retag(decision, leading[kSourceDim].front(),
          isCounts ? '\0' : leading[kFirstSlotDim].front());
  }

  static void bank(Decision &share) {
    share.slots = defaultIndices(1);
    share.banked = share.slots.front();
  }

  /// Weights that are computed stay whole, and each device takes its experts'.
  void bankWeights(Value weights) {
    auto share = weights.getDefiningOp<ShareOp>();
    if (share && isArgumentWith(share.getInput(), kParameterAttr))
      bank(*decisions[share]);
  }

  /// A parameter lies one way, whichever block uses it.
  bool bankTiedWeights() {
    bool changed = false;
    auto shareOf = [&](planner::Parameter::Use use) -> Decision & {
      return program.decisions[program.ops[use.op].decision];
    };
    for (const planner::Parameter &parameter : program.parameters)
      if (llvm::any_of(parameter.uses,
                       [&](auto use) { return shareOf(use).banked != 0; }))
        for (planner::Parameter::Use use : parameter.uses) {
          changed |= !shareOf(use).banked;
          bank(shareOf(use));
        }
    return changed;
  }

  ModuleProgram &read;
  planner::Program &program;
  DenseMap<Operation *, Decision *> decisions;
  /// Of sorted rows and their counts: the dimensions before any width.
  DenseMap<Value, size_t> leadingDims;
  DenseMap<Value, double> loads;
};

} // namespace

void readRouting(ModuleProgram &read) { RoutingReader(read).run(); }

} // namespace kerf
