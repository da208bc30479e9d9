#include "passes/Passes.h"

using namespace mlir;

namespace kerf {

#define GEN_PASS_DEF_SPECIALIZEBLOCKS
#include "passes/Passes.h.inc"

namespace {

using namespace graph;

/// What a call passes for one argument.
struct Role {
  bool isParameter, isActive;
  auto operator<=>(const Role &) const = default;
};

void mark(func::FuncOp function, ArrayRef<Role> roles) {
  UnitAttr unit = UnitAttr::get(function.getContext());
  for (auto [i, role] : llvm::enumerate(roles)) {
    if (role.isParameter)
      function.setArgAttr(i, kParameterAttr, unit);
    if (role.isActive)
      function.setArgAttr(i, kActiveAttr, unit);
  }
  DenseSet<Value> active = findActiveValues(function);
  for (OpOperand &returned : function.front().getTerminator()->getOpOperands())
    if (active.contains(returned.get()))
      function.setResultAttr(returned.getOperandNumber(), kActiveAttr, unit);
}

struct SpecializeBlocks : impl::SpecializeBlocksBase<SpecializeBlocks> {
  using Base::Base;

  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    func::FuncOp main = getMain(getOperation());
    DenseSet<Value> active;
    for (ParameterOp parameter : listParameters(main))
      if (train && !parameter.getFrozen())
        active.insert(parameter);

    std::map<std::pair<std::string, std::vector<Role>>, func::FuncOp> versions;
    DenseMap<Operation *, OwningOpRef<func::FuncOp>> unmarked;
    for (auto call : main.getOps<func::CallOp>()) {
      std::vector<Role> roles;
      for (Value operand : call.getOperands())
        roles.push_back(
            {operand.getDefiningOp<ParameterOp>() && !isBuffer(operand),
             active.contains(operand)});
      func::FuncOp &version = versions[{call.getCallee().str(), roles}];
      if (!version) {
        version = symbols.lookup<func::FuncOp>(call.getCallee());
        if (auto original = unmarked.find(version);
            original != unmarked.end()) {
          version = original->second->clone();
          symbols.insert(version, Block::iterator(main));
        } else {
          unmarked[version] = version.clone();
        }
        mark(version, roles);
      }
      call.setCallee(version.getName());
      for (OpResult result : call.getResults())
        if (version.getResultAttr(result.getResultNumber(), kActiveAttr))
          active.insert(result);
    }
  }
};

} // namespace
} // namespace kerf
