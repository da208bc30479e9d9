#include "passes/planner/cost/Habits.h"
#include "passes/planner/cost/FrameworkRules.h"

#include <algorithm>
#include <numeric>
#include <set>

namespace kerf::planner {
namespace {

using Kernels = Framework::Kernels;
using Kind = Op::Kind;
using Role = Tensor::Role;

class Restatement {
public:
  explicit Restatement(Program &program)
      : program(program), kernels(program.framework.kernels),
        users(program.tensors.size()), groups(program.decisions.size()) {
    for (int index = 0; index < std::ssize(program.ops); ++index)
      if (program.ops[index].kind != Kind::View)
        for (int operand : program.ops[index].operands)
          users[sourceOf(operand)].push_back(index);
    // The next block reads what a routine returns.
    for (const Routine &routine : program.routines)
      for (const std::vector<int> *some :
           {&routine.results, &routine.gradients})
        for (int tensor : *some)
          returned.insert(sourceOf(tensor));
    std::iota(groups.begin(), groups.end(), 0);
  }

  void run() && {
    // Kerf's GEMMs take over what they can; a framework's, what it says.
    for (Routine &routine : program.routines)
      routine.siblings.clear();
    for (Op &op : program.ops) {
      op.epilogue = Op::Epilogue::None;
      op.joinedShare = 1;
    }
    if (kernels.fusion != Kernels::Fusion::Compiler) {
      groupDecisions();
      formKernels();
    }
    if (kernels.mergesGemms)
      mergeGemms();
    using enum Kernels::Accumulation;
    if (kernels.fusedAccumulation == None ||
        (kernels.fusedAccumulation == F32 &&
         program.framework.saving.gradientBytes < 4))
      storeGradients();
    for (Op &op : program.ops) {
      if (op.kind == Kind::View)
        program.tensors[op.results[0]].role =
            program.tensors[op.operands[0]].role;
      if (program.framework.saving.repeatsAttention)
        op.isCostly = op.kind != Kind::Attention;
      if (op.kind == Kind::Attention &&
          kernels.attention == Kernels::Attention::Plain)
        spillScores(op);
    }
    if (program.lossBlock && kernels.loss != Spill())
      spillLoss(program.routines[program.blocks[*program.lossBlock].routine]);
  }

private:
  /// The tensor whose buffer a view shares.
  int sourceOf(int tensor) const {
    for (int op = program.tensors[tensor].op;
         op >= 0 && program.ops[op].kind == Kind::View;
         op = program.tensors[tensor].op)
      tensor = program.ops[op].operands[0];
    return tensor;
  }

  Op *makerOf(int tensor) {
    int op = program.tensors[sourceOf(tensor)].op;
    return op < 0 ? nullptr : &program.ops[op];
  }

  bool isParameter(int tensor) const {
    return program.tensors[tensor].role == Role::External;
  }

  /// An op that the model names and that is not decomposed.
  bool isElementwise(const Op &op) const {
    return op.kind == Kind::Stream && !op.isCostly &&
           std::ranges::count_if(
               program.decisions[op.decision].ops,
               [&](int other) { return !program.ops[other].backward; }) == 1;
  }

  /// The decisions of a group share a kernel in each pass.
  void groupDecisions() {
    for (const Op &op : program.ops) {
      if (op.backward || !isElementwise(op))
        continue;
      bool isAffine = std::ranges::any_of(
          op.operands, [&](int operand) { return isParameter(operand); });
      for (int operand : op.operands) {
        const Op *maker = makerOf(operand);
        if (!maker ||
            std::ranges::count_if(users[sourceOf(operand)], [&](int user) {
              return !program.ops[user].backward;
            }) > 1)
          continue;
        bool isChain = kernels.fusion == Kernels::Fusion::Chains &&
                       isElementwise(*maker) &&
                       !epilogues.contains(maker->decision);
        if (isAffine && maker->kind == Kind::Gemm)
          epilogues.insert(op.decision);
        else if (maker->kind == Kind::Stream && (isAffine || isChain))
          groups[op.decision] = groups[maker->decision];
      }
    }
  }

  /// Only what leaves a group is stored. Its backward kernel computes the rest
  /// again from what the forward kernel read, but for a reduction's statistics.
  void formKernels() {
    std::set<std::tuple<int, bool, int>> read;
    std::set<std::pair<int, bool>> launched;
    for (Op &op : program.ops) {
      if (op.kind != Kind::Stream)
        continue;
      int group = groups[op.decision];
      bool isEpilogue = !op.backward && epilogues.contains(op.decision);
      op.launches =
          !isEpilogue && launched.insert({group, op.backward}).second ? 1 : 0;
      op.passes = isEpilogue ? 0 : kernels.streamPasses;
      for (size_t i = 0; i < op.operands.size(); ++i) {
        int source = sourceOf(op.operands[i]);
        op.isAtHand[i] = !read.insert({group, op.backward, source}).second ||
                         program.tensors[source].role == Role::Fused;
      }
      for (int result : op.results) {
        bool leaves = returned.contains(result) ||
                      std::ranges::any_of(users[result], [&](int index) {
                        const Op &user = program.ops[index];
                        return user.kind != Kind::Stream ||
                               groups[user.decision] != group;
                      });
        program.tensors[result].role =
            leaves || op.isCostly ? Role::Stored : Role::Fused;
      }
    }
  }

  void mergeGemms() {
    std::map<int, std::vector<const Decision *>> byOperand;
    for (const Decision &decision : program.decisions)
      if (decision.weightOp >= 0 &&
          program.ops[decision.weightOp].kind == Kind::Gemm)
        byOperand[sourceOf(program.ops[decision.weightOp]
                               .operands[1 - decision.weightOperand])]
            .push_back(&decision);
    auto elementsIn = [&](const Decision *decision) {
      const Op &op = program.ops[decision->weightOp];
      return static_cast<double>(elementsOf(
          program.tensors[op.operands[decision->weightOperand]].shape));
    };
    for (const auto &[operand, merged] : byOperand) {
      double total = 0;
      for (const Decision *decision : merged)
        total += elementsIn(decision);
      for (const Decision *decision : merged)
        for (int op : decision->ops)
          program.ops[op].launches = elementsIn(decision) / total;
    }
    // One GEMM has summed the gradients that its pieces give.
    for (Op &op : program.ops)
      if (op.backward && op.kind == Kind::Stream && op.takesPartial &&
          std::ranges::all_of(op.operands, [&](int operand) {
            const Op *maker = makerOf(operand);
            return maker && maker->kind == Kind::Gemm && maker->launches < 1;
          }))
        op.launches = op.passes = 0;
  }

  /// Each gradient is written in its parameter's type, and then added.
  void storeGradients() {
    for (Op &op : program.ops) {
      if (op.kind != Kind::Accumulate)
        continue;
      const Op *maker = makerOf(op.operands[0]);
      op.launches = maker && maker->kind == Kind::Gemm ? maker->launches : 1;
      const Op &entry = program.ops[program.decisions[op.decision].ops.front()];
      for (int tensor : {op.operands[0], sourceOf(op.operands[0])}) {
        program.tensors[tensor].role = Role::Stored;
        program.tensors[tensor].elementBytes =
            program.tensors[entry.operands[0]].elementBytes;
      }
    }
  }

  /// A score for each point but those along the heads' own dimension.
  void spillScores(Op &op) {
    std::string width = op.rule.operands[0].back() + op.rule.operands[2].back();
    for (const Factor &factor : op.rule.factors)
      if (width.find(factor.name) == std::string::npos)
        op.spillFactors += factor.name;
    op.spill = kernels.scores;
  }

  /// The loss's kernels are those of the largest reduction in its block that no
  /// GEMM follows.
  void spillLoss(const Routine &routine) {
    const Op *largest = nullptr;
    auto sizeOf = [&](const Op &op) {
      return elementsOf(program.tensors[op.operands[0]].shape);
    };
    for (int index : routine.ops) {
      const Op &op = program.ops[index];
      if (op.backward)
        break;
      if (op.kind == Kind::Gemm)
        largest = nullptr;
      else if (op.kind == Kind::Stream && !op.operands.empty() &&
               (!largest || sizeOf(op) > sizeOf(*largest)))
        largest = &op;
    }
    if (!largest)
      return;
    std::string factors;
    for (const std::string &names : largest->rule.operands[0])
      factors += names;
    for (bool backward : {false, true})
      for (int index : program.decisions[largest->decision].ops)
        if (Op &op = program.ops[index];
            op.backward == backward &&
            std::ranges::all_of(factors, [&](char name) {
              return op.rule.find(name) != nullptr;
            })) {
          op.spillFactors = factors;
          op.spill = kernels.loss;
          break;
        }
  }

  Program &program;
  const Kernels &kernels;
  /// For each tensor, the ops that read it or a view of it.
  std::vector<std::vector<int>> users;
  std::set<int> returned;
  /// For each decision, the first of its group.
  std::vector<int> groups;
  /// The decisions whose forward op a GEMM does on its way out, as a bias.
  std::set<int> epilogues;
};

} // namespace

void adoptHabits(Program &program, Framework framework) {
  program.framework = std::move(framework);
  program.traits = traitsOf(program);
  if (!program.framework.isKerf())
    Restatement(program).run();
}

} // namespace kerf::planner
