#include "passes/planner/ReadProjections.h"
#include "passes/lower/Epilogue.h"
#include "passes/partition/JoinedOps.h"
#include "passes/planner/OpProfile.h"
#include "passes/planner/cost/Joins.h"

#include "llvm/ADT/MapVector.h"

#include <deque>

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;
using planner::Projection;
using Kind = planner::Op::Kind;

/// How an einsum multiplies by the parameter that is one of its operands.
struct WeightLayout {
  size_t rowDims;
  /// The parameter's first dimensions that must come last, to be [own, shared].
  int64_t turn;
};

std::optional<WeightLayout> layoutOf(EinsumOp product, int operand) {
  IndexSpec spec = product.getIndices();
  std::string weight = spec.operands[operand];
  const std::string &input = spec.operands[1 - operand];
  auto turn = static_cast<int64_t>(weight.find_first_not_of(input));
  if (turn < 0)
    return std::nullopt;
  std::ranges::rotate(weight, weight.begin() + turn);
  std::optional<size_t> rows = countRowIndices(spec.results[0], input, weight);
  return rows ? std::optional(WeightLayout{*rows, turn}) : std::nullopt;
}

using Indices = DenseMap<Operation *, int>;
/// Ops that take in a parameter, and whether a checkpoint stores it as a
/// vector.
using Entries = DenseMap<Operation *, bool>;

/// Accepts a GEMM only if its result, and that's gradient, can be columns of a
/// wider matrix without a copy.
class ProjectionReader {
public:
  ProjectionReader(const Indices &indices, const Entries &privateEntries)
      : indices(indices), privateEntries(privateEntries) {}

  /// What siblings have in common: the inputs of the product and of the
  /// weight's gradient, the sum, their rows, whether they have a bias and
  /// train it, and whether that is a vector, which weight decay may spare.
  using Key = std::tuple<Value, Value, int, size_t, Type, int, unsigned>;

  std::optional<std::pair<Key, Projection>> run(EinsumOp product,
                                                int operand) && {
    std::optional<WeightLayout> layout = layoutOf(product, operand);
    Value weight = product->getOperand(operand), output = product;
    if (!layout || !enter(weight))
      return std::nullopt;
    rows = typeOf(output).getShape().take_front(layout->rowDims);
    found.product = indexOf(product);
    for (OpOperand &use : weight.getUses()) {
      Operation *user = use.getOwner();
      addEdge(use);
      if (user == product)
        continue;
      if (!isa<EinsumOp>(user) || !isBackward(user) ||
          found.inputGradient >= 0 || !user->hasOneUse() ||
          !isa<MergeOp>(*user->user_begin()))
        return std::nullopt;
      found.inputGradient = indexOf(user);
      found.sum = indexOf(*user->user_begin());
      addEdge(*user->use_begin());
      gradients.push_back(&user->getOpOperand(1 - use.getOperandNumber()));
    }

    Value savedInput;
    if (Operation *gradient = gradientOf(weight)) {
      auto einsum = dyn_cast<EinsumOp>(gradient);
      if (!einsum)
        return std::nullopt;
      bool isSecond =
          einsum.getIndices().operands[1] == product.getIndices().results[0];
      found.weightGradient = indexOf(einsum);
      gradients.push_back(&einsum->getOpOperand(isSecond));
      savedInput = einsum->getOperand(!isSecond);
    }

    bool isVector = false;
    if (auto sums = findEpilogue(product);
        !sums.empty() && sums[0].isBias && sums[0].term.hasOneUse() &&
        shapeOf(sums[0].term).size() + rows.size() == shapeOf(output).size() &&
        enter(sums[0].term)) {
      Operation *add = sums[0].product->getOwner();
      found.bias = indexOf(add);
      isVector = privateEntries.lookup(sums[0].term.getDefiningOp());
      llvm::for_each(add->getOpOperands(), [&](auto &use) { addEdge(use); });
      output = add->getResult(0);
      if (Operation *gradient = gradientOf(sums[0].term)) {
        if (!isa<ReduceOp>(gradient))
          return std::nullopt;
        found.biasGradient = indexOf(gradient);
        gradients.push_back(&gradient->getOpOperand(0));
      }
    }

    if (!followUses(
            output,
            [&](OpOperand &use) { return takesColumns(use.getOwner()); }) ||
        !followGradient())
      return std::nullopt;
    Key key(product->getOperand(1 - operand), savedInput, found.sum,
            rows.size(), elementOf(output),
            (found.bias >= 0) + (found.biasGradient >= 0), isVector);
    return std::pair(key, std::move(found));
  }

private:
  int indexOf(Operation *op) const { return indices.lookup(op); }

  void addEdge(OpOperand &use) {
    found.edges.emplace_back(indexOf(use.getOwner()), use.getOperandNumber());
  }

  bool enter(Value parameter) {
    Operation *entry = parameter.getDefiningOp();
    if (!privateEntries.contains(entry))
      return false;
    found.entries.push_back(indexOf(entry));
    return true;
  }

  /// What computes the gradient of the parameter that a share takes in.
  Operation *gradientOf(Value share) {
    for (Operation *user : share.getDefiningOp()->getOperand(0).getUsers())
      if (isa<AccumulateOp>(user)) {
        addEdge(user->getOpOperand(0));
        return user->getOperand(0).getDefiningOp();
      }
    return nullptr;
  }

  bool hasRows(Value tensor) const {
    return llvm::equal(typeOf(tensor).getShape().take_front(rows.size()), rows);
  }

  bool isView(Operation *op) const {
    return op && isa<FactorOp>(op) && kindOf(op) == Kind::View &&
           hasRows(op->getOperand(0)) && hasRows(op->getResult(0));
  }

  bool takesColumns(Operation *op) const {
    return isa<AttentionOp, AttentionGradOp>(op)
               ? rows.size() == 2
               : isa<ElementwiseOp, ReduceOp, SliceOp, MergeOp>(op);
  }

  /// Through views.
  bool followUses(Value tensor, function_ref<bool(OpOperand &)> accepts) {
    return llvm::all_of(tensor.getUses(), [&](OpOperand &use) {
      addEdge(use);
      Operation *user = use.getOwner();
      return isView(user) ? followUses(user->getResult(0), accepts)
                          : accepts(use);
    });
  }

  /// Whether the result's gradient is computed for this GEMM alone.
  bool followGradient() {
    if (gradients.empty())
      return true;
    Value source = gradients.front()->get();
    while (isView(source.getDefiningOp()))
      source = source.getDefiningOp()->getOperand(0);
    Operation *producer = source.getDefiningOp();
    if (!producer || !isBackward(producer) || !takesColumns(producer))
      return false;
    size_t reached = 0;
    bool areAllOwn = followUses(source, [&](OpOperand &use) {
      ++reached;
      return llvm::is_contained(gradients, &use);
    });
    return areAllOwn && reached == gradients.size();
  }

  const Indices &indices;
  const Entries &privateEntries;
  Projection found;
  Shape rows;
  /// The uses of the result's gradient.
  SmallVector<OpOperand *> gradients;
};

/// The ops that take in, in every call, a parameter which nothing else uses.
Entries findPrivateEntries(const ModuleProgram &read) {
  Entries entries;
  SmallVector<Operation *> others;
  auto parameters =
      listParameters(read.blocks.front()->getParentOfType<func::FuncOp>());
  for (auto [source, parameter] :
       llvm::zip(parameters, read.program.parameters)) {
    bool isVector = cast<ParameterOp>(source).getView().storedShape.size() < 2;
    bool isPrivate = llvm::count_if(source->getUsers(), [](Operation *user) {
                       return !isa<UpdateOp>(user);
                     }) == 1;
    for (const planner::Parameter::Use &use : parameter.uses) {
      Operation *entry = read.ops[use.op];
      if (entries.try_emplace(entry, isVector).first->second != isVector ||
          !isPrivate || !isArgumentWith(entry->getOperand(0), kParameterAttr))
        others.push_back(entry);
    }
  }
  for (Operation *entry : others)
    entries.erase(entry);
  return entries;
}

void shareOut(ArrayRef<Projection> siblings, planner::Program &program) {
  auto elementsIn = [&](const Projection &projection) {
    const planner::Op &entry = program.ops[projection.entries.front()];
    return real(elementsOf(program.tensors[entry.results.front()].shape));
  };
  double total = 0;
  for (const Projection &projection : siblings)
    total += elementsIn(projection);
  for (const Projection &one : siblings)
    for (int op : {one.product, one.bias, one.inputGradient, one.weightGradient,
                   one.biasGradient})
      if (op >= 0)
        program.ops[op].joinedShare = elementsIn(one) / total;
  if (int sum = siblings.front().sum;
      sum >= 0 && program.ops[sum].operands.size() == siblings.size())
    program.ops[sum].joinedShare = 0;
}

void readEpilogues(ModuleProgram &read, const Indices &indices) {
  using enum planner::Op::Epilogue;
  std::vector<planner::Op> &ops = read.program.ops;
  for (Operation *source : read.ops)
    if (auto einsum = dyn_cast<EinsumOp>(source))
      for (const EpilogueSum &sum : findEpilogue(einsum))
        ops[indices.lookup(sum.product->getOwner())].epilogue =
            sum.isBias ? Bias : Addend;
  for (const planner::Op &op : ops)
    for (size_t i = 0; op.epilogue == None && i < op.operands.size(); ++i) {
      int maker = read.program.tensors[op.operands[i]].op;
      while (maker >= 0 && ops[maker].kind == Kind::View)
        maker = read.program.tensors[ops[maker].operands.front()].op;
      if (maker >= 0 && op.isAtHand[i] && ops[maker].backward == op.backward)
        ops[maker].handsOn = true;
    }
}

} // namespace

void readProjections(ModuleProgram &read) {
  planner::Program &program = read.program;
  Indices indices;
  for (auto [index, op] : llvm::enumerate(read.ops))
    indices[op] = static_cast<int>(index);
  readEpilogues(read, indices);

  Entries privateEntries = findPrivateEntries(read);
  for (auto [index, routine] : llvm::enumerate(program.routines)) {
    // The loss's block may be taken a chunk of rows at a time.
    if (program.lossBlock &&
        std::cmp_equal(program.blocks[*program.lossBlock].routine, index))
      continue;
    llvm::MapVector<ProjectionReader::Key, std::vector<Projection>> groups;
    for (int op : routine.ops) {
      const planner::Decision &decision =
          program.decisions[program.ops[op].decision];
      auto product = dyn_cast<EinsumOp>(read.ops[op]);
      if (!product || decision.weightOp != op)
        continue;
      if (auto found = ProjectionReader(indices, privateEntries)
                           .run(product, decision.weightOperand))
        groups[found->first].push_back(std::move(found->second));
    }
    for (std::vector<Projection> &siblings : llvm::make_second_range(groups))
      if (siblings.size() > 1) {
        shareOut(siblings, program);
        routine.siblings.push_back(std::move(siblings));
      }
  }
}

void markJoinedParameters(ModuleOp module, const ModuleProgram &read,
                          const planner::Plan &plan) {
  const planner::Program &program = read.program;
  std::deque<Sharding> shardings;
  auto shardingOf = [&](int op, int tensor, bool isResult) -> const Sharding & {
    const FactorRule &rule = program.ops[op].rule;
    Strategy strategy = dist::strategyOf(read.ops[op]);
    return shardings.emplace_back(isResult
                                      ? rule.resultSharding(strategy, tensor)
                                      : rule.operandSharding(strategy, tensor));
  };
  auto choiceOf = [&](int decision) -> const Strategy & {
    return plan.choices[decision];
  };

  // By entry: the entry of the first member's like parameter, a place, a turn.
  DenseMap<int, std::array<int64_t, 3>> marks;
  for (const planner::Routine &routine : program.routines)
    for (const planner::Join &join :
         planner::findJoins(program, routine, choiceOf, shardingOf))
      for (auto [place, member] : llvm::enumerate(join)) {
        const planner::Decision &decision =
            program.decisions[program.ops[member->product].decision];
        std::optional<WeightLayout> layout = layoutOf(
            cast<EinsumOp>(read.ops[member->product]), decision.weightOperand);
        for (auto [i, entry] : llvm::enumerate(member->entries))
          marks[entry] = {join.front()->entries[i], static_cast<int64_t>(place),
                          i == 0 && layout ? layout->turn : 0};
      }

  std::map<std::pair<int, int64_t>, int64_t> numbers;
  for (auto [source, parameter] :
       llvm::zip(listParameters(getMain(module)), program.parameters))
    for (const planner::Parameter::Use &use : parameter.uses)
      if (auto found = marks.find(use.op); found != marks.end()) {
        std::array<int64_t, 3> mark = found->second;
        mark[0] = numbers.try_emplace({use.block, mark[0]}, numbers.size())
                      .first->second;
        source->setAttr(dist::kJoinedAttr,
                        DenseI64ArrayAttr::get(module.getContext(), mark));
      }
}

} // namespace kerf
