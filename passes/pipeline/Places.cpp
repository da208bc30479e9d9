#include "passes/pipeline/Places.h"
#include "dialects/dist/DistDialect.h"
#include "dialects/graph/GraphDialect.h"

using namespace mlir;

namespace kerf {
namespace {

using namespace graph;

bool isEverywhere(Operation *op) {
  return isa<InputOp, ParameterOp, dist::ShardOp, dist::JoinOp,
             dist::GradientOp, dist::IndexOp, ConstantOp, KeyOp>(op) ||
         op->hasAttr(kSetupAttr) ||
         (op->getNumResults() == 1 && isRecomputable(op->getResult(0)));
}

Place placeOfCall(func::CallOp call) {
  auto part = call->getAttrOfType<IntegerAttr>(dist::kStageAttr);
  Place place{part ? part.getInt() : 0};
  if (call->hasAttr(dist::kBackwardAttr))
    place.phase =
        call->hasAttr(dist::kWeightsAttr) ? Phase::Weights : Phase::Backward;
  return place;
}

/// The last part, and the last phase, that compute something which `op` needs.
Place lastPlaceBefore(Operation *op, const Places &places) {
  if (auto known = places.find(op); known != places.end())
    return known->second;
  Place last;
  for (Value operand : op->getOperands()) {
    auto [part, phase] = lastPlaceBefore(operand.getDefiningOp(), places);
    last = {std::max(last.part, part), std::max(last.phase, phase)};
  }
  return last;
}

} // namespace

Places placeOps(Block &main) {
  Places places;
  for (auto call : main.getOps<func::CallOp>())
    if (!isEverywhere(call))
      places[call] = placeOfCall(call);
  for (Operation &op : llvm::reverse(main.without_terminator())) {
    if (isa<LossOp, OutputOp, AssignOp>(op)) {
      Place last = lastPlaceBefore(&op, places);
      places[&op] = last;
    } else if (!isEverywhere(&op) && !isa<func::CallOp, UpdateOp>(op) &&
               !op.use_empty()) {
      Place place = places.lookup(
          *llvm::min_element(op.getUsers(), [](Operation *a, Operation *b) {
            return a->isBeforeInBlock(b);
          }));
      // The weights' phase is put off, so no other user may have to wait for
      // it.
      places[&op] = {place.part, std::min(place.phase, Phase::Backward)};
    }
  }
  return places;
}

} // namespace kerf
