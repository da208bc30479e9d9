#include "passes/state/Bucket.h"
#include "dialects/graph/GraphDialect.h"
#include "passes/state/BucketLayout.h"

using namespace mlir;

namespace kerf {

using dist::Role;
using dist::VariableOp;

std::pair<Bucket *, Bucket::Member *> StageBuckets::find(Value buffer) const {
  auto ref = buffer.getDefiningOp<dist::RefOp>();
  return places.lookup(ref ? ref.getVariableAttr().getAttr() : nullptr);
}

/// Declares the buffer for one of the members' variables. ZeRO splits it from
/// the stage `firstSplit` on.
static VariableOp pack(Bucket &bucket, VariableOp Bucket::Member::*field,
                       int64_t firstSplit, SymbolTable &symbols) {
  VariableOp first = bucket.members.front().*field;
  if (!first)
    return nullptr;
  bool isSplit = bucket.zero >= firstSplit;
  int64_t elements = isSplit ? bucket.chunk : bucket.elements();
  // The optimizer takes whole rows.
  if (!bucket.updates.empty())
    elements = nextMemberStart(elements);
  VariableOp buffer = dist::declareVariable(
      symbols, first.getSymName() + ".bucket", Role::Private,
      first.getType().clone({elements}), first.getStage());
  // Under ZeRO 1 a gradient is collected whole, but only its chunk is
  // completed.
  bool isInPlace = bucket.zero == 1 && first.getRole() == Role::Gradient;
  auto setOwners = [&](VariableOp variable) {
    if (isSplit || isInPlace)
      variable.setOwnersAttr(
          dist::AxesAttr::get(buffer.getContext(), bucket.owners));
    variable.setInPlace(isInPlace);
  };
  setOwners(buffer);
  for (Bucket::Member &member : bucket.members) {
    (member.*field).setWithin(buffer.getSymName());
    (member.*field).setStart(member.start);
    setOwners(member.*field);
  }
  return buffer;
}

static LogicalResult pack(Bucket &bucket, ModuleOp module,
                          SymbolTable &symbols) {
  const Bucket::Member &first = bucket.members.front();
  int64_t end = 0;
  for (auto [i, member] : llvm::enumerate(bucket.members)) {
    if (!member.weight ||
        member.weight.getType().getElementType() !=
            VariableOp(first.weight).getType().getElementType() ||
        bool(member.master) != bool(first.master) ||
        bool(member.gradient) != bool(first.gradient) ||
        bucket.updates.size() != (first.gradient ? bucket.members.size() : 0) ||
        (first.gradient &&
         (bucket.updates[i].getPartial() != bucket.updates[0].getPartial() ||
          bucket.updates[i].getStages() != bucket.updates[0].getStages())))
      return module.emitError("the parameters of a bucket must have one type, "
                              "and be trained and reduced alike");
    member.start = nextMemberStart(end);
    end = member.start + member.weight.getType().getNumElements();
  }

  auto zero = module->getAttrOfType<IntegerAttr>(dist::kZeroAttr);
  auto owners = module->getAttrOfType<dist::AxesAttr>(dist::kZeroAxesAttr);
  if (zero && owners && (zero.getInt() == 3 || first.gradient)) {
    // Experts are split over a part of `dp` already.
    bucket.owners = owners.getValue();
    for (const Axes &axes :
         dist::shardingOf(VariableOp(first.weight).getGlobalAttr().getValue())
             .dims)
      bucket.owners = without(bucket.owners, axes);
    bucket.zero = bucket.owners.empty() ? 0 : zero.getInt();
  }
  bucket.chunk = chunkElements(end, sizeOf(bucket.owners));
  bucket.gradients = pack(bucket, &Bucket::Member::gradient, 2, symbols);
  if (bucket.zero > 0 ||
      isa<FloatType>(VariableOp(first.weight).getType().getElementType())) {
    bucket.masters = pack(bucket, &Bucket::Member::master, 1, symbols);
    bucket.weights = pack(bucket, &Bucket::Member::weight, 3, symbols);
  }
  return success();
}

FailureOr<std::list<StageBuckets>> formBuckets(ModuleOp module,
                                               SymbolTable &symbols) {
  // A parameter without a number is a bucket of its own.
  SmallVector<int64_t> numbers;
  auto parameters =
      llvm::to_vector(graph::getMain(module).getOps<graph::ParameterOp>());
  for (graph::ParameterOp parameter : parameters) {
    auto number = parameter->getAttrOfType<IntegerAttr>(dist::kBucketAttr);
    numbers.push_back(number ? number.getInt() : ~std::ssize(numbers));
  }
  // By stage, bucket and parameter.
  std::map<int64_t, std::map<int64_t, std::map<int64_t, Bucket::Member>>> held;
  for (auto variable : module.getOps<VariableOp>()) {
    Role role = variable.getRole();
    if (role != Role::Weight && role != Role::Master && role != Role::Gradient)
      continue;
    auto source = dyn_cast_or_null<IntegerAttr>(variable.getSourceAttr());
    if (!source || source.getValue().uge(numbers.size()) ||
        !variable.getStage() || !variable.getGlobal())
      return variable.emitOpError("needs a parameter, its type and a stage");
    if (parameters[source.getInt()].getBuffer())
      continue;
    Bucket::Member &member = held[variable.getStageAttr().getInt()]
                                 [numbers[source.getInt()]][source.getInt()];
    (role == Role::Weight   ? member.weight
     : role == Role::Master ? member.master
                            : member.gradient) = variable;
  }
  DenseMap<StringAttr, dist::UpdateOp> updates;
  module.walk([&](dist::UpdateOp update) {
    updates[update.getGradientAttr().getAttr()] = update;
  });

  std::list<StageBuckets> stages;
  for (auto stage : llvm::to_vector(module.getOps<dist::StageOp>())) {
    if (stage.getProgram() != dist::StageProgram::Step)
      continue;
    StageBuckets &all = stages.emplace_back();
    all.stage = stage;
    for (auto &[number, members] : held[stage.getIndexAttr().getInt()]) {
      Bucket &bucket = all.buckets.emplace_back();
      for (Bucket::Member &member : llvm::make_second_range(members)) {
        bucket.members.push_back(member);
        if (member.gradient)
          if (auto update = updates.lookup(member.gradient.getSymNameAttr()))
            bucket.updates.push_back(update);
      }
      if (failed(pack(bucket, module, symbols)))
        return failure();
    }
    for (Bucket &bucket : all.buckets)
      for (Bucket::Member &member : bucket.members)
        for (VariableOp variable : {member.weight, member.gradient})
          if (variable)
            all.places[variable.getSymNameAttr()] = {&bucket, &member};
  }
  return stages;
}

} // namespace kerf
