#include "passes/planner/cost/Framework.h"

#include "passes/planner/input/Presets.h"
#include "runtime/format/Error.h"

#include <nlohmann/json.hpp>

#include <set>

namespace kerf::planner {
namespace {

using Kernels = Framework::Kernels;

const Presets &frameworks() {
  static const Presets kFrameworks(
#include "Frameworks.json.inc"
  );
  return kFrameworks;
}

/// These leave `value` as it is if the key is absent.
void read(JsonObject &fields, const std::string &key, bool &value) {
  value = fields.flag(key, value);
}

void read(JsonObject &fields, const std::string &key, double &value,
          double least = 0) {
  value = fields.number(key, least, 1000, value);
}

template <typename Enum>
void read(JsonObject &fields, const std::string &key, Enum &value,
          const Words &names) {
  std::string name =
      fields.choice(key, names, names[static_cast<size_t>(value)]);
  value = static_cast<Enum>(std::ranges::find(names, name) - names.begin());
}

void readType(JsonObject &fields, const std::string &key, int64_t &bytes) {
  if (fields.has(key))
    bytes = fields.choice(key, {"f32", "bf16"}) == "f32" ? 4 : 2;
}

/// The values of a layout key, spelt as in a layout.
template <typename Value>
void readValues(JsonObject &fields, const std::string &key,
                const std::string &layoutKey, std::optional<Value> Pins::*pin,
                std::vector<Value> &values) {
  for (const std::string &text : fields.texts(key))
    try {
      values.push_back((parsePins(layoutKey + "=" + text).*pin).value());
    } catch (const InputError &error) {
      fields.refuse(key, std::string("; ") + error.what());
    }
}

template <typename Value>
void readSection(JsonObject &parent, const std::string &key, Value &value,
                 void (*readFields)(JsonObject &, Value &)) {
  if (!parent.has(key))
    return;
  JsonObject fields = parent.object(key);
  readFields(fields, value);
  fields.refuseUnreadKeys();
}

void readSpill(JsonObject &fields, Spill &spill) {
  read(fields, "forward_bytes", spill.forwardBytes);
  read(fields, "backward_bytes", spill.backwardBytes);
  read(fields, "saved_bytes", spill.savedBytes);
  read(fields, "scratch_bytes", spill.scratchBytes);
}

void readKernels(JsonObject &fields, Kernels &kernels) {
  read(fields, "fusion", kernels.fusion, {"compiler", "ops", "chains"});
  read(fields, "attention", kernels.attention, {"tuned", "portable", "plain"});
  read(fields, "merges_gemms", kernels.mergesGemms);
  read(fields, "fused_accumulation", kernels.fusedAccumulation,
       {"none", "f32", "all"});
  kernels.attentionShare =
      fields.number("attention_share", 0.001, 1, kernels.attentionShare);
  read(fields, "pads_parameters", kernels.padsParameters);
  read(fields, "stream_passes", kernels.streamPasses, 1);
  read(fields, "update_passes", kernels.updatePasses, 1);
  read(fields, "measures_norm", kernels.measuresNorm);
  readSection(fields, "scores", kernels.scores, readSpill);
  readSection(fields, "loss", kernels.loss, readSpill);
  kernels.hostSeconds =
      fields.quantity("host_time", Unit::Seconds, kernels.hostSeconds);
  kernels.collectiveHostSeconds = fields.quantity(
      "collective_host_time", Unit::Seconds, kernels.collectiveHostSeconds);
}

void readSaving(JsonObject &fields, Framework::Saving &saving) {
  read(fields, "repeats_attention", saving.repeatsAttention);
  read(fields, "repeats_all", saving.repeatsAll);
  read(fields, "regathers", saving.regathers);
  readType(fields, "gradients", saving.gradientBytes);
  readType(fields, "reduced_gradients", saving.reducedBytes);
  saving.bucketBytes = fields.integer("bucket_bytes", 0, 16, 0);
  read(fields, "gathers_masters", saving.gathersMasters);
  read(fields, "allocates_late", saving.allocatesLate);
  read(fields, "cached_share", saving.cachedShare);
}

void readOverlap(JsonObject &fields, Framework::Overlap &overlap) {
  read(fields, "buckets", overlap.buckets);
  read(fields, "weights", overlap.weights);
  read(fields, "backward", overlap.backward);
  read(fields, "activations", overlap.activations);
  read(fields, "messages", overlap.messages);
  read(fields, "products", overlap.products);
}

void readRules(JsonObject &fields, Framework::Rules &rules) {
  readValues(fields, "scheme", "scheme", &Pins::scheme, rules.schemes);
  readValues(fields, "schedule", "schedule", &Pins::schedule, rules.schedules);
  readValues(fields, "recompute", "recompute", &Pins::recompute,
             rules.recomputations);
  readValues(fields, "zero", "zero", &Pins::zero, rules.zero);
  readValues(fields, "zero_in_pipeline", "zero", &Pins::zero,
             rules.zeroInPipeline);
  read(fields, "tp", rules.hasTp);
  read(fields, "pp", rules.hasPp);
  read(fields, "cp", rules.hasCp);
  read(fields, "sp", rules.hasSp);
  read(fields, "ep", rules.hasEp);
  read(fields, "order", rules.hasOrder);
  read(fields, "thrift", rules.hasThrift);
  read(fields, "stages", rules.hasStages);
  read(fields, "keeps_selectively", rules.keepsSelectively);
  read(fields, "experts", rules.experts, {"any", "with_sp", "without_tp"});
  read(fields, "pads_widths", rules.padsWidths);
  read(fields, "pads_tables", rules.padsTables);
  read(fields, "fills_each_stage", rules.fillsEachStage);
  read(fields, "replicas", rules.hasReplicas);
  read(fields, "kept", rules.hasKept);
  read(fields, "heads", rules.heads, {"any", "queries", "keys"});
  read(fields, "splits_evenly", rules.splitsEvenly);
  read(fields, "ties_stages", rules.tiesStages);
  read(fields, "fills_pipeline", rules.fillsPipeline);
  read(fields, "interleaves_in_groups", rules.interleavesInGroups);
}

/// `plain` are its kernels under `attention=plain`.
Framework findFramework(const std::string &typed, Kernels &plain) {
  bool isFile = typed.ends_with(".json");
  Framework framework;
  framework.name = isFile ? typed : lowercase(typed);
  if (!isFile && !frameworks().find(framework.name))
    throw InputError("unknown framework '" + typed + "'; " +
                     suggest(framework.name, frameworks().names()));
  JsonObject fields = frameworks().expand(
      isFile ? JsonObject::readFile(typed)
             : JsonObject({{"preset", framework.name}}, typed));
  readSection(fields, "kernels", framework.kernels, readKernels);
  plain = framework.kernels;
  readSection(fields, "plain_kernels", plain, readKernels);
  plain.attention = Kernels::Attention::Plain;
  readSection(fields, "saving", framework.saving, readSaving);
  readSection(fields, "overlap", framework.overlap, readOverlap);
  readSection(fields, "rules", framework.rules, readRules);
  read(fields, "scatters_messages", framework.scattersMessages);
  framework.networkShare = fields.number("network_share", 0.001, 1, 1);
  fields.refuseUnreadKeys();
  return framework;
}

void applySetting(Framework &framework, const Kernels &plain,
                  const std::string &key, const std::string &value) {
  auto is = [&](const std::string &chosen, const std::string &other) {
    if (value != chosen && value != other)
      throw InputError("unknown " + key + " '" + value + "'; " +
                       suggest(value, {other, chosen}));
    return value == chosen;
  };
  if (key == "attention") {
    Kernels::Attention &attention = framework.kernels.attention;
    if (is("plain", "fused"))
      framework.kernels = plain;
    else if (attention == Kernels::Attention::Plain)
      attention = Kernels::Attention::Tuned;
  } else if (key == "overlap") {
    // No setting of a framework's turns off what its layers do by themselves.
    if (is("off", "on"))
      framework.overlap = {.buckets = false,
                           .backward = framework.overlap.backward,
                           .messages = false,
                           .products = false};
  } else if (key == "grads") {
    framework.saving.gradientBytes = framework.saving.reducedBytes =
        is("bf16", "f32") ? 2 : 4;
  } else {
    throw InputError("unknown setting '" + key + "'; " +
                     suggest(key, {"attention", "overlap", "grads"}));
  }
}

} // namespace

Framework readFramework(const std::string &spec) {
  Words items = split(spec, ',');
  Kernels plain;
  Framework framework =
      findFramework(items.empty() ? "" : items.front(), plain);
  std::set<std::string> seen;
  for (size_t i = 1; i < items.size(); ++i) {
    Words sides = split(lowercase(items[i]), '=');
    if (sides.size() != 2)
      throw InputError("'" + items[i] +
                       "' is not KEY=VALUE; settings look like "
                       "megatron,attention=plain,overlap=off,grads=bf16");
    if (!seen.insert(sides[0]).second)
      throw InputError(sides[0] + " is set twice; keep one");
    Framework before = framework;
    applySetting(framework, plain, sides[0], sides[1]);
    if (framework != before)
      framework.name += "," + sides[0] + "=" + sides[1];
  }
  return framework;
}

} // namespace kerf::planner
