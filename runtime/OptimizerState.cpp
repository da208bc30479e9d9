#include "runtime/OptimizerState.h"

#include "runtime/Results.h"
#include "runtime/format/Error.h"

#include <set>

namespace kerf::runtime {

using namespace format;

/// `buffer` is this rank's chunk of the member's bucket.
static Buffer windowOnto(Buffer buffer, const Stage &stage,
                         const BucketMember &member) {
  const BucketState &bucket = stage.buckets[member.bucket];
  buffer.window = {bucket.owners, member.start, bucket.rows * kBucketRow};
  return buffer;
}

Manifest stateAsWeights(const Manifest &manifest) {
  Manifest state;
  state.mesh = manifest.mesh;
  state.microBatches = manifest.microBatches;
  std::map<std::string, int64_t> weights;
  for (const Stage &stage : manifest.stages) {
    std::vector<Parameter> &held = state.stages.emplace_back().parameters;
    for (const Parameter &parameter : stage.parameters)
      for (size_t i = 0; parameter.member && i < manifest.states.size(); ++i) {
        Weight weight = manifest.weights[parameter.weight];
        weight.name += "." + manifest.states[i];
        for (std::string &alias : weight.aliases)
          alias += "." + manifest.states[i];
        auto [index, isNew] = weights.try_emplace(weight.name, weights.size());
        if (isNew)
          state.weights.push_back(std::move(weight));

        const BucketMember &member = *parameter.member;
        Parameter &piece = held.emplace_back(parameter);
        piece.weight = index->second;
        piece.copies = {
            windowOnto(stage.buckets[member.bucket].states[i], stage, member)};
      }
  }
  return state;
}

/// `isSet(parameter, buffer)` also gets a window onto the parameter's bucket.
/// Members that share a row must agree.
static void flagRows(const Place &place, const Arena &arena,
                     Buffer BucketState::*flags, const char *meaning,
                     auto &&isSet) {
  const std::vector<Weight> &weights = place.manifest.weights;
  const Stage &stage = place.manifest.stages[place.stage()];
  std::vector<std::vector<const Parameter *>> members(stage.buckets.size());
  for (const Parameter &parameter : stage.parameters)
    if (parameter.member)
      members[parameter.member->bucket].push_back(&parameter);
  for (size_t i = 0; i < members.size(); ++i) {
    std::vector<int64_t> rows(stage.buckets[i].rows);
    std::vector<const Parameter *> setBy(rows.size());
    for (const Parameter *parameter : members[i]) {
      Buffer chunk =
          windowOnto({}, stage, parameter->member.value_or(BucketMember()));
      auto [first, count, start] = holdingAt(place, parameter->shard, chunk);
      if (count <= 0)
        continue;
      int64_t flag = isSet(*parameter, chunk) ? 1 : 0;
      for (int64_t row = start / kBucketRow; row * kBucketRow < start + count;
           ++row) {
        if (setBy[row] && rows[row] != flag)
          throw InputError(
              "the executable has '" + weights[setBy[row]->weight].name +
              "' and '" + weights[parameter->weight].name +
              "' in one row of the optimizer, but only one of them " + meaning +
              "; compile it again");
        rows[row] = flag;
        setBy[row] = parameter;
      }
    }
    arena.store(stage.buckets[i].*flags, 0, rows);
  }
}

void flagCountedRows(const Place &place, const Arena &arena) {
  std::set<const Parameter *> saved;
  for (const SavedView &view : listSaved(place.manifest, /*gradients=*/true))
    saved.insert(&view.parameter);
  flagRows(place, arena, &BucketState::counted,
           "counts in this rank's part of the gradient's norm",
           [&](const Parameter &parameter, const Buffer &chunk) {
             return saved.contains(&parameter) &&
                    isFirstReplica(place, parameter.shard, chunk);
           });
}

void flagDecayedRows(const Place &place, const Arena &arena,
                     bool decaysVectors) {
  flagRows(place, arena, &BucketState::decayed, "is decayed",
           [&](const Parameter &parameter, const Buffer &) {
             const Weight &weight = place.manifest.weights[parameter.weight];
             return decaysVectors ||
                    weight.shape.size() >= (weight.stacked ? 3U : 2U);
           });
}

} // namespace kerf::runtime
