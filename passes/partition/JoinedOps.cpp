#include "passes/partition/JoinedOps.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {

using namespace graph;

std::optional<size_t> countRowIndices(StringRef output, StringRef input,
                                      StringRef weight) {
  size_t rows = std::ranges::mismatch(output, input).in1 - output.begin();
  if (rows == 0 || rows == output.size() || rows == input.size() ||
      weight != (output.substr(rows) + input.substr(rows)).str())
    return std::nullopt;
  return rows;
}

SmallVector<dist::PartOp> partsOf(Value whole) {
  SmallVector<dist::PartOp> parts;
  for (Operation *user : whole.getUsers())
    if (auto part = dyn_cast<dist::PartOp>(user))
      parts.push_back(part);
  std::ranges::sort(parts, {}, [](dist::PartOp op) { return op.getStart(); });
  uint64_t elements = 0;
  for (dist::PartOp part : parts) {
    if (part.getRows() != parts.front().getRows() ||
        part.getStart() * part.getRows() != elements)
      return {};
    elements += part.getType().getNumElements();
  }
  if (parts.empty() ||
      std::cmp_not_equal(elements, typeOf(whole).getNumElements()))
    return {};
  return parts;
}

namespace {

/// Which of a GEMM's three tensors an op makes from the other two. A bias has
/// no input.
enum class Made : uint8_t { Output, Input, Weight };

/// One op on one part.
struct Member {
  Operation *op = nullptr;
  Value output, input;
  size_t rows = 0;
};
using Members = SmallVector<Member>;

/// `operand` is the weight, or else the output if the op makes the weight.
std::optional<Member> matchProduct(Operation *op, unsigned operand, Made made) {
  auto einsum = dyn_cast_or_null<EinsumOp>(op);
  if (!einsum)
    return std::nullopt;
  IndexSpec spec = einsum.getIndices();
  Indexed given{op->getOperand(operand), spec.operands[operand]},
      other{op->getOperand(1 - operand), spec.operands[1 - operand]},
      result{einsum.getResult(), spec.results[0]};
  const Indexed &output = made == Made::Output  ? result
                          : made == Made::Input ? other
                                                : given;
  const Indexed &input = made == Made::Input ? result : other;
  const Indexed &weight = made == Made::Weight ? result : given;
  std::optional<size_t> rows =
      countRowIndices(output.indices, input.indices, weight.indices);
  if (!rows)
    return std::nullopt;
  return Member{op, output.value, input.value, *rows};
}

/// `use` is of the bias.
std::optional<Member> matchBias(OpOperand &use) {
  auto sum = dyn_cast<AddOp>(use.getOwner());
  if (!sum)
    return std::nullopt;
  IndexSpec spec = sum.getIndices();
  unsigned other = 1 - use.getOperandNumber();
  StringRef result = spec.results[0], own = spec.operands[1 - other];
  if (spec.operands[other] != result || !result.ends_with(own))
    return std::nullopt;
  return Member{sum, sum->getOperand(other), {}, result.size() - own.size()};
}

std::optional<Member> matchSumOfRows(Value value) {
  auto sum = value.getDefiningOp<ReduceOp>();
  if (!sum || sum.getKind() != Reduction::Sum)
    return std::nullopt;
  IndexSpec spec = sum.getIndices();
  if (!spec.operands[0].ends_with(spec.results[0]))
    return std::nullopt;
  return Member{sum,
                sum.getInput(),
                {},
                spec.operands[0].size() - spec.results[0].size()};
}

/// The last sum of which a value is a term, and nothing else.
Value totalOf(Value term) {
  while (term.hasOneUse()) {
    auto sum = dyn_cast<AddOp>(*term.user_begin());
    if (!sum || sum.getType() != term.getType() ||
        !llvm::all_equal(sum->getOperandTypes()) ||
        !llvm::all_equal(sum.getIndices().operands) ||
        sum.getIndices().operands[0] != sum.getIndices().results[0])
      break;
    term = sum;
  }
  return term;
}

Shape rowsOf(const Member &member) {
  return typeOf(member.output).getShape().take_front(member.rows);
}

/// Whether each part has a member, and they agree in their rows, their types
/// and `key`.
template <typename Key>
bool areAlike(const Members &members, size_t parts, Key key) {
  return members.size() == parts &&
         llvm::all_equal(llvm::map_range(members, [&](const Member &member) {
           return std::tuple(rowsOf(member), elementOf(member.output),
                             elementOf(member.op->getResult(0)), key(member));
         }));
}

Value inputOf(const Member &member) { return member.input; }

/// For each part, the first use that matches.
Members matchUses(ArrayRef<dist::PartOp> parts,
                  function_ref<std::optional<Member>(OpOperand &)> match) {
  Members members;
  for (dist::PartOp part : parts)
    for (OpOperand &use : part->getUses())
      if (std::optional<Member> member = match(use)) {
        members.push_back(*member);
        break;
      }
  return members;
}

/// The indices and shapes of the op that stands for some members.
struct Whole {
  explicit Whole(const Members &members) : output(rowsOf(members.front())) {
    const Member &any = members.front();
    rows = elementsOf(output);
    int64_t columns = 0;
    for (const Member &member : members)
      columns += typeOf(member.output).getNumElements() / rows;
    output.push_back(columns);
    weight = {columns};
    if (any.input)
      llvm::append_range(weight,
                         typeOf(any.input).getShape().drop_front(any.rows));
    inputIndices = defaultIndices(std::ssize(output) + std::ssize(weight) - 2);
    outputIndices = inputIndices.substr(0, any.rows) + 'n';
    weightIndices = 'n' + inputIndices.substr(any.rows);
  }

  int64_t rows;
  Shape output, weight;
  std::string outputIndices, inputIndices, weightIndices;
};

class Joiner {
public:
  explicit Joiner(Block &body) : body(body), builder(body.getParentOp()) {}

  void run() && {
    for (Value argument : body.getArguments()) {
      joinProducts(argument);
      joinInputGradients(argument);
    }
    for (Value argument : body.getArguments())
      joinBiases(argument);
    for (dist::JoinOp join : llvm::to_vector(body.getOps<dist::JoinOp>()))
      if (join.getRows() == 1)
        joinParameterGradients(join);
  }

private:
  static Members matchProducts(ArrayRef<dist::PartOp> parts, Made made) {
    if (parts.empty() || dist::PartOp(parts.front()).getRows() != 1)
      return {};
    return matchUses(parts, [&](OpOperand &use) {
      return matchProduct(use.getOwner(), use.getOperandNumber(), made);
    });
  }

  void joinProducts(Value weight) {
    SmallVector<dist::PartOp> parts = partsOf(weight);
    Members members = matchProducts(parts, Made::Output);
    if (members.empty() || !areAlike(members, parts.size(), inputOf))
      return;
    Whole whole(members);
    Operation *first = standAt(*std::ranges::min_element(members, isEarlier));
    replaceByParts(members, whole,
                   createLike<EinsumOp>(
                       first, whole.output,
                       whole.inputIndices + "," + whole.weightIndices + "->" +
                           whole.outputIndices,
                       members.front().input, reshape(weight, whole.weight)));
  }

  void joinBiases(Value bias) {
    SmallVector<dist::PartOp> parts = partsOf(bias);
    Members members = matchUses(parts, matchBias);
    auto first = members.empty()
                     ? dist::PartOp()
                     : members.front().output.getDefiningOp<dist::PartOp>();
    if (!first || parts.front().getRows() != 1 ||
        !areAlike(members, parts.size(), inputOf))
      return;
    Whole whole(members);
    Value product = first.getWhole();
    if (shapeOf(product) != whole.output ||
        std::cmp_not_equal(first.getRows(), whole.rows) ||
        !std::ranges::equal(members, partsOf(product), {}, &Member::output,
                            [](dist::PartOp op) -> Value { return op; }))
      return;
    Operation *sum = standAt(*std::ranges::min_element(members, isEarlier));
    replaceByParts(
        members, whole,
        createLike<AddOp>(sum, whole.output,
                          ValueRange{product, reshape(bias, whole.weight)},
                          nullptr));
  }

  void joinInputGradients(Value weight) {
    SmallVector<dist::PartOp> parts = partsOf(weight);
    Members members = matchProducts(parts, Made::Input);
    if (members.empty() ||
        !areAlike(members, parts.size(),
                  [](const Member &member) { return totalOf(member.input); }))
      return;
    Whole whole(members);
    Value output = joinOutputs(members, whole);
    Operation *last = standAt(*std::ranges::max_element(members, isEarlier));
    Value sum =
        createLike<EinsumOp>(last, shapeOf(last->getResult(0)),
                             whole.outputIndices + "," + whole.weightIndices +
                                 "->" + whole.inputIndices,
                             output, reshape(weight, whole.weight));
    last->getResult(0).replaceAllUsesWith(sum);
    for (const Member &member : members) {
      if (member.op != last) {
        OpOperand &term = *member.op->use_begin();
        Operation *add = term.getOwner();
        add->getResult(0).replaceAllUsesWith(
            add->getOperand(1 - term.getOperandNumber()));
        add->erase();
      }
      member.op->erase();
    }
  }

  void joinParameterGradients(dist::JoinOp join) {
    Members members;
    for (Value piece : join.getPieces()) {
      std::optional<Member> member = matchSumOfRows(piece);
      for (unsigned operand : {0, 1})
        if (!member)
          member = matchProduct(piece.getDefiningOp(), operand, Made::Weight);
      if (member && piece.hasOneUse())
        members.push_back(*member);
    }
    if (!areAlike(members, join->getNumOperands(), inputOf))
      return;
    Whole whole(members);
    Value output = joinOutputs(members, whole), input = members.front().input;
    Operation *last = standAt(*std::ranges::max_element(members, isEarlier));
    std::string result = "->" + whole.weightIndices;
    join.replaceAllUsesWith(
        input ? createLike<EinsumOp>(last, whole.weight,
                                     whole.outputIndices + "," +
                                         whole.inputIndices + result,
                                     output, input)
              : createLike<ReduceOp>(last, whole.weight, Reduction::Sum,
                                     whole.outputIndices + result, output));
    join.erase();
    for (const Member &member : members)
      member.op->erase();
  }

  static bool isEarlier(const Member &one, const Member &other) {
    return one.op->isBeforeInBlock(other.op);
  }

  Operation *standAt(const Member &member) {
    builder.setInsertionPoint(member.op);
    return member.op;
  }

  /// With the element type of `model`, and its marks.
  template <typename Op, typename... Args>
  Value createLike(Operation *model, const Shape &shape, Args &&...args) {
    auto op = builder.create<Op>(model->getLoc(),
                                 typeOf(model->getResult(0)).clone(shape),
                                 std::forward<Args>(args)...);
    op->setDiscardableAttrs(model->getDiscardableAttrDictionary());
    return op;
  }

  Value reshape(Value tensor, const Shape &shape) {
    if (shapeOf(tensor) == shape)
      return tensor;
    return builder.create<ReshapeOp>(tensor.getLoc(),
                                     typeOf(tensor).clone(shape), tensor);
  }

  void replaceByParts(const Members &members, const Whole &whole, Value value) {
    SmallVector<Value> parts;
    int64_t start = 0;
    for (const Member &member : members) {
      RankedTensorType type = typeOf(member.op->getResult(0));
      parts.push_back(builder.create<dist::PartOp>(member.op->getLoc(), type,
                                                   value, whole.rows, start));
      start += type.getNumElements() / whole.rows;
    }
    for (auto [member, part] : llvm::zip(members, parts)) {
      member.op->getResult(0).replaceAllUsesWith(part);
      member.op->erase();
    }
  }

  /// One join serves the gradients of the input, the weight and the bias.
  Value joinOutputs(const Members &members, const Whole &whole) {
    auto pieces = llvm::map_to_vector(
        members, [](const Member &member) { return member.output; });
    RankedTensorType type = typeOf(pieces.front()).clone(whole.output);
    for (Operation *user : pieces.front().getUsers())
      if (auto join = dyn_cast<dist::JoinOp>(user);
          join && join.getType() == type &&
          std::cmp_equal(join.getRows(), whole.rows) &&
          llvm::equal(join.getPieces(), pieces))
        return join;
    Operation *last = nullptr;
    for (Value piece : pieces)
      if (Operation *op = piece.getDefiningOp();
          op && (!last || last->isBeforeInBlock(op)))
        last = op;
    builder.setInsertionPoint(last ? last->getNextNode() : &body.front());
    return builder.create<dist::JoinOp>(members.front().op->getLoc(), type,
                                        pieces, whole.rows);
  }

  Block &body;
  OpBuilder builder;
};

} // namespace

void joinOps(Block &body) {
  Joiner(body).run();
  eraseUnusedOps(body);
}

} // namespace kerf
