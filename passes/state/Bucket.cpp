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

/// The names of the variables that a variable spans, or null.
static ArrayAttr spannedBy(VariableOp variable) {
  return variable.getRole() == Role::Private
             ? dyn_cast_or_null<ArrayAttr>(variable.getSourceAttr())
             : nullptr;
}

/// By the name of each variable that it spans.
using Spans = DenseMap<Attribute, ArrayAttr>;

/// Members that are spanned together move up to the last of them, and close
/// ranks. They keep the room that they had, so the bucket's size stays.
static void closeRanks(Bucket &bucket, const Spans &spans) {
  DenseMap<Attribute, Bucket::Member *> seen;
  int64_t next = 0;
  for (Bucket::Member &member : bucket.members) {
    Attribute name = FlatSymbolRefAttr::get(member.weight.getSymNameAttr());
    seen[name] = &member;
    ArrayAttr span = spans.lookup(name);
    ArrayRef<Attribute> group = span ? span.getValue() : ArrayRef(name);
    if (!llvm::all_of(group, [&](Attribute one) { return seen.contains(one); }))
      continue;
    int64_t start = next;
    for (Attribute one : group) {
      int64_t elements = seen[one]->weight.getType().getNumElements();
      seen[one]->start = start;
      start += elements;
      next += nextMemberStart(elements);
    }
  }
}

static LogicalResult placeSpan(VariableOp span, StageBuckets &stage) {
  Bucket *bucket = nullptr;
  Bucket::Member &whole = stage.spans.emplace_back();
  int64_t elements = 0;
  for (Attribute one : spannedBy(span)) {
    auto name = dyn_cast<FlatSymbolRefAttr>(one);
    auto [home, member] = stage.places.lookup(name ? name.getAttr() : nullptr);
    if (!home ||
        (bucket && (home != bucket || member->start != whole.start + elements)))
      return span.emitOpError("must span parameters of one bucket");
    elements += member->weight.getType().getNumElements();
    if (std::exchange(bucket, home))
      continue;
    bool isWeight = member->weight.getSymName() == name.getValue();
    VariableOp first = isWeight ? member->weight : member->gradient;
    (isWeight ? whole.weight : whole.gradient) = span;
    whole.start = member->start;
    span.setWithinAttr(first.getWithinAttr());
    span.setStartAttr(first.getStartAttr());
    span.setOwnersAttr(first.getOwnersAttr());
    span.setInPlace(first.getInPlace());
  }
  stage.places[span.getSymNameAttr()] = {bucket, &whole};
  return success();
}

static LogicalResult pack(Bucket &bucket, ModuleOp module, const Spans &spans,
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
  closeRanks(bucket, spans);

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
  Spans spans;
  std::map<int64_t, SmallVector<VariableOp>> spanning;
  for (auto variable : module.getOps<VariableOp>()) {
    if (ArrayAttr names = spannedBy(variable); names && variable.getStage()) {
      spanning[variable.getStageAttr().getInt()].push_back(variable);
      for (Attribute name : names)
        spans[name] = names;
    }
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
    for (auto other : module.getOps<dist::StageOp>())
      if (other.getIndex() == stage.getIndex() &&
          other.getProgram() == dist::StageProgram::Evaluate)
        all.evaluation = other;
    for (auto &[number, members] : held[stage.getIndexAttr().getInt()]) {
      Bucket &bucket = all.buckets.emplace_back();
      for (Bucket::Member &member : llvm::make_second_range(members)) {
        bucket.members.push_back(member);
        if (member.gradient)
          if (auto update = updates.lookup(member.gradient.getSymNameAttr()))
            bucket.updates.push_back(update);
      }
      if (failed(pack(bucket, module, spans, symbols)))
        return failure();
    }
    for (Bucket &bucket : all.buckets)
      for (Bucket::Member &member : bucket.members)
        for (VariableOp variable : {member.weight, member.gradient})
          if (variable)
            all.places[variable.getSymNameAttr()] = {&bucket, &member};
    for (VariableOp span : spanning[stage.getIndexAttr().getInt()])
      if (failed(placeSpan(span, all)))
        return failure();
  }
  return stages;
}

} // namespace kerf
