// A model as the planner sees it: plain data, with one copy of each distinct
// block however often it repeats.

#ifndef KERF_PASSES_PLANNER_PROGRAM_H
#define KERF_PASSES_PLANNER_PROGRAM_H

#include "dialects/layout/FactorRule.h"
#include "passes/planner/cost/Framework.h"
#include "passes/planner/cost/Traits.h"

#include <array>
#include <map>

namespace kerf::planner {

/// The dimensions that layout keys of their own split: the batch by `dp` and
/// `micro`, and the sequence by `cp`.
enum Tag : uint8_t { Batch, Sequence };
template <typename Value>
using ByTag = std::array<Value, 2>;

struct Tensor {
  enum class Role : uint8_t {
    /// Gets a buffer of its own, unless its op is a view.
    Stored,
    /// Lives only in the registers of the kernel that uses it.
    Fused,
    /// A parameter, or what the runtime or the step's set-up supplies.
    External,
  };
  Shape shape;
  int64_t elementBytes = 4;
  Role role = Role::Stored;
  /// The op and result that make it, or -1 for a routine's argument.
  int op = -1, result = 0;
};

struct Op {
  enum class Kind : uint8_t {
    /// Its result is its operand's buffer.
    View,
    /// Bound by memory: elementwise ops, reductions and slices.
    Stream,
    /// Reads or updates the rows of a table that its ids name.
    Lookup,
    Gemm,
    Attention,
    /// Adds to a parameter's gradient.
    Accumulate,
  };
  Kind kind = Kind::Stream;
  FactorRule rule;
  int decision = 0;
  bool backward = false;
  std::vector<int> operands, results;
  /// For each operand, whether its kernel has it already: from the op that
  /// computes it, or from an earlier op that reads it.
  std::vector<bool> isAtHand;
  /// For a GEMM or attention: at each point of the iteration space.
  double flopsPerPoint = 0;
  /// For each tag, the group of operands through which a sum over it passes.
  ByTag<std::optional<int>> sumGroups;
  /// Whether its decision's `partial` axes apply to this op.
  bool takesPartial = false;
  /// A GEMM whose tensors must be transposed first.
  bool copiesOperands = false;
  /// For a sum that the GEMM before it can add on its way out: what it adds.
  enum class Epilogue : uint8_t { None, Bias, Addend };
  Epilogue epilogue = Epilogue::None;
  /// Whether a later kernel counts on having its result at hand.
  bool handsOn = false;
  /// For an op of a `Projection`: its share of the op that all siblings become.
  double joinedShare = 1;
  /// Whether selective recomputation saves its results.
  bool isCostly = false;
  /// The kernels that it accounts for: none if it is part of another op's, and
  /// a share of one for a GEMM that is that share of a wider one.
  double launches = 1;
  /// Its traffic over the least possible: 0 if another op's kernel does it.
  double passes = 1;
  /// For each point of these factors.
  Spill spill;
  std::string spillFactors;
};

/// The ops that share one strategy: a forward op's decomposition and
/// derivative.
struct Decision {
  /// For errors: `graph.reduce at model.mlir:12`.
  std::string source;
  /// For reports: `rms_norm`, as the model has it.
  std::string name;
  std::vector<int> ops;
  std::vector<Factor> factors;
  /// The factor that each tag's axes split, or 0.
  ByTag<char> tagged = {};
  /// All the factors that run along the sequence.
  std::string sequence;
  /// The factors that the tensor axis splits only under a grid or a pin: those
  /// that it both sums over and keeps, as a norm does its row, and a table's
  /// width.
  std::string reserved;
  /// The factors that the tensor axis never splits.
  std::string barred;
  /// For experts' weights, and for tokens that are sorted by expert: the factor
  /// that `ep` splits. The batch's factor gets the rest of `dp`.
  char banked = 0;
  /// The factors along which sorted tokens lie. The tensor axis splits none.
  std::string slots;
  /// The share of those slots that even routing uses.
  double load = 1;
  /// For a GEMM or lookup with a parameter: that op and operand, and the
  /// parameter's factors which the result has, and those which it lacks.
  int weightOp = -1, weightOperand = 0;
  std::string columns, rows;
  /// Those of them that another op needs whole.
  std::string wholeElsewhere;
  /// It is a parameter, or is made from parameters alone.
  bool isWeight = false;
  /// It is a value with several users, inside a block.
  bool isJunction = false;
  /// Its value is an output of the model.
  bool isOutput = false;
  /// What a `graph.pin` asks for.
  std::optional<Strategy> pin;
};

/// A GEMM with a weight, which may become one with others of the same input.
struct Projection {
  /// Its ops, or -1. `sum` adds up the gradients of the input.
  int product = -1, bias = -1, inputGradient = -1, sum = -1,
      weightGradient = -1, biasGradient = -1;
  /// The ops that take its weight and its bias into the routine.
  std::vector<int> entries;
  /// The ops' operands, as (op, operand), that no reshard may come before.
  std::vector<std::pair<int, int>> edges;
};

/// A distinct block.
struct Routine {
  std::string name;
  /// Forward, then backward.
  std::vector<int> ops;
  /// The tensors that its forward and its backward pass hand to other blocks.
  std::vector<int> results, gradients;
  /// Projections that share their input, in order.
  std::vector<std::vector<Projection>> siblings = {};
};

/// One call of a routine. The model is a chain of them.
struct Block {
  int routine = 0;
  /// What `stages=` counts. Other blocks stay with the layer before them, or
  /// with the first.
  bool isLayer = false;
  /// Its entry in `Program::kinds`.
  int kind = 0;
};

/// A tensor of one block that is the operand of an op in another.
struct Transfer {
  int fromBlock = 0, toBlock = 0;
  int tensor = 0;
  int op = 0, operand = 0;
  /// It is one of several gradients that are added on the way.
  bool isSummed = false;
};

struct Parameter {
  struct Use {
    int block = 0;
    /// The op that takes the parameter into its block.
    int op = 0;
  };
  Shape shape;
  int64_t elementBytes = 4;
  bool isTrained = false;
  std::vector<Use> uses;
};

/// An input or output, held for all of a step's micro-batches.
struct Port {
  int block = 0;
  int op = 0, operand = 0;
};

/// What blocks have in common that cost the same, however they are cut.
struct BlockKind {
  /// The first of them, and their number.
  int block = 0;
  int64_t count = 0;
  /// What comes into that block.
  std::vector<Transfer> transfers;
  std::vector<Port> ports;
  /// The tensors that go past it on their way between other blocks, and those
  /// that cross between it and the next.
  std::vector<int> passing, crossingForward, crossingBackward;
};

/// The ops of the loss's block that can take their rows a chunk at a time.
struct RowLoop {
  /// In order. There are none if the model has no such loop.
  std::vector<int> ops;
  /// The GEMM whose result is wide.
  int product = 0;
  /// The tensors that have rows, and the leading dimensions that make those up.
  std::map<int, size_t> rowDims;
};

struct Program {
  std::vector<Tensor> tensors;
  std::vector<Op> ops;
  std::vector<Decision> decisions;
  std::vector<Routine> routines;
  std::vector<Block> blocks;
  std::vector<Transfer> transfers;
  std::vector<Parameter> parameters;
  std::vector<Port> ports;
  /// What the step's set-up holds on each device.
  int64_t setupBytes = 0;
  int64_t batch = 1;
  /// 0 if the model has none.
  int64_t sequence = 0;
  /// The greatest number that divides each mixture's experts; 0 without any.
  int64_t experts = 0;
  /// The sorted tokens' shapes depend on it, so a program is for one `ep`.
  int64_t ep = 1;
  /// The axes of a `graph.mesh`, as parts of the tensor axis.
  Axes mesh;
  /// The block that computes the loss, if there is one.
  std::optional<int> lossBlock;
  RowLoop rowLoop;
  bool train = false;
  /// The f32 tensors that the optimizer keeps for each parameter.
  int64_t optimizerStates = 0;

  /// `adoptHabits` sets these.
  Framework framework;
  Traits traits;

  /// `findBlockKinds` sets these.
  std::vector<BlockKind> kinds;
  /// All but those which only one block uses that is not the first of its kind.
  std::vector<int> distinctParameters;

  int64_t layers() const;
};

/// The arithmetic of one step's GEMMs and attention, on all devices together.
double flopsOf(const Program &program);
double flopsOf(const Program &program, const Routine &routine);

} // namespace kerf::planner

#endif // KERF_PASSES_PLANNER_PROGRAM_H
