#include "compiler/export/Targets.h"

#include "compiler/export/Syntax.h"

#include <nlohmann/json.hpp>

#include <numeric>

namespace kerf::exporter {
namespace {

using planner::Framework;
using planner::Layout;
using planner::Recompute;
using std::to_string;

int64_t layersOf(const Layout &layout) {
  return std::reduce(layout.stages.begin(), layout.stages.end());
}

int64_t microBatchesOf(const SavedPlan &plan) {
  return plan.workload.batch / (plan.layout.dp * plan.layout.micro);
}

bool isEven(const Layout &layout) {
  return std::ranges::min(layout.stages) == std::ranges::max(layout.stages);
}

/// ZeRO has nothing to split on one replica, nor `sp` on one device.
int64_t zeroOf(const Layout &layout) {
  return layout.dp * layout.cp > 1 ? layout.zero : 0;
}
bool hasSp(const Layout &layout) { return layout.sp && layout.tp > 1; }

/// The part of `dp` that FSDP shards over. The rest holds copies.
int64_t shardsOf(const Layout &layout) {
  return layout.zero == 0 ? 1 : layout.dp / layout.replicas;
}

/// Of the longest part of the pipeline.
int64_t recomputedLayersOf(const Layout &layout) {
  if (layout.recompute == Recompute::None)
    return 0;
  return std::max<int64_t>(std::ranges::max(layout.stages) - layout.kept, 0);
}

void addNote(Json &result, const std::string &note) {
  result["notes"].push_back(note);
}

//===----------------------------------------------------------------------===//
// Megatron-LM
//===----------------------------------------------------------------------===//

struct Arguments {
  Words words;

  void add(const std::string &flag) { words.push_back("--" + flag); }
  void add(const std::string &flag, const std::string &value) {
    words.insert(words.end(), {"--" + flag, value});
  }
  void add(const std::string &flag, int64_t value) {
    add(flag, to_string(value));
  }
};

/// Those of the model's flags that Megatron checks a layout against.
void addModel(Arguments &flags, const SavedPlan &plan) {
  auto [queries, keys] = plan.traits.heads.front();
  flags.add("num-layers", layersOf(plan.layout));
  flags.add("num-attention-heads", queries);
  if (keys != queries) {
    flags.add("group-query-attention");
    flags.add("num-query-groups", keys);
  }
  if (plan.traits.experts > 0)
    flags.add("num-experts", plan.traits.experts);
  if (!plan.traits.hasTiedParameter)
    flags.add("untie-embeddings-and-output-weights");
  if (plan.workload.dtype == "bf16")
    flags.add("bf16");
}

void addStages(Arguments &flags, const Layout &layout) {
  if (!isEven(layout)) {
    Words parts;
    for (int64_t layers : layout.stages)
      parts.push_back("t*" + to_string(layers));
    flags.add("pipeline-model-parallel-layout",
              "E" + joinWords(parts, "|") + "L");
  } else if (layout.chunks > 1) {
    flags.add("num-layers-per-virtual-pipeline-stage", layout.stages.front());
  }
}

void addZero(Arguments &flags, const Layout &layout) {
  if (zeroOf(layout) == 0)
    return;
  flags.add("use-distributed-optimizer");
  if (layout.replicas > 1)
    flags.add("num-distributed-optimizer-instances", layout.replicas);
  if (layout.zero == 1)
    return;
  flags.add("use-megatron-fsdp");
  flags.add("data-parallel-sharding-strategy",
            layout.zero == 2 ? "optim_grads" : "optim_grads_params");
  flags.add("ckpt-format", "fsdp_dtensor");
}

void addRecomputation(Arguments &flags, const Layout &layout) {
  int64_t layers = recomputedLayersOf(layout);
  if (layers == 0)
    return;
  flags.add("recompute-granularity", nameOf(layout.recompute));
  if (layout.recompute != Recompute::Full)
    return;
  flags.add("recompute-method", layout.kept > 0 ? "block" : "uniform");
  flags.add("recompute-num-layers", layout.kept > 0 ? layers : 1);
}

void addHabits(Arguments &flags, const Layout &layout,
               const Framework &habits) {
  if (habits.overlap.buckets && layout.dp * layout.cp > 1)
    flags.add("overlap-grad-reduce");
  if (habits.overlap.weights && zeroOf(layout) > 0)
    flags.add("overlap-param-gather");
  if (habits.overlap.activations && hasSp(layout))
    flags.add("tp-comm-overlap");
  // Two stages interleave only if their messages overlap.
  if (!habits.overlap.activations && layout.chunks > 1 && layout.pp > 2)
    flags.add("no-overlap-p2p-communication");
  if (habits.saving.gradientBytes == 2)
    flags.add("grad-reduce-in-bf16");
  if (habits.kernels.attention == Framework::Kernels::Attention::Plain)
    flags.add("attention-backend", "unfused");
}

void toMegatron(const SavedPlan &plan, const Framework &habits, Json &result) {
  const Layout &layout = plan.layout;
  Arguments flags;
  flags.add("tensor-model-parallel-size", layout.tp);
  flags.add("pipeline-model-parallel-size", layout.pp);
  flags.add("context-parallel-size", layout.cp);
  if (plan.traits.experts > 0) {
    flags.add("expert-model-parallel-size", layout.ep);
    flags.add("expert-tensor-parallel-size", layout.tp);
  }
  if (hasSp(layout))
    flags.add("sequence-parallel");
  flags.add("micro-batch-size", layout.micro);
  flags.add("global-batch-size", plan.workload.batch);
  flags.add("seq-length", plan.workload.sequence);
  addStages(flags, layout);
  addZero(flags, layout);
  addRecomputation(flags, layout);
  addHabits(flags, layout, habits);
  addModel(flags, plan);
  result["arguments"] = flags.words;

  // Its layers rely on the order in which kernels start; its FSDP cannot.
  const std::string variable = "CUDA_DEVICE_MAX_CONNECTIONS";
  std::string text;
  result["environment"] = Json::object();
  if (zeroOf(layout) > 1) {
    result["environment"][variable] = nullptr;
    text = "unset " + variable + "\n";
  } else if (layout.tp * layout.cp > 1) {
    result["environment"][variable] = "1";
    text = "export " + variable + "=1\n";
  }
  result["text"] = text + toShellArray("LAYOUT_ARGS", flags.words);
  if (layout.kept > 0 && !isEven(layout))
    addNote(result,
            "Megatron recomputes the same number of layers in each stage, so "
            "the shorter ones recompute more than was planned");
}

//===----------------------------------------------------------------------===//
// torchtitan
//===----------------------------------------------------------------------===//

std::vector<Words> modulesOfParts(const Layout &layout) {
  std::vector<Words> parts;
  int64_t layer = 0;
  for (int64_t count : layout.stages) {
    Words &names = parts.emplace_back();
    for (int64_t end = layer + count; layer < end; ++layer)
      names.push_back("layers." + to_string(layer));
  }
  parts.front().insert(parts.front().begin(), "tok_embeddings");
  parts.back().insert(parts.back().end(), {"norm", "lm_head"});
  return parts;
}

void toTorchtitan(const SavedPlan &plan, const Framework &, Json &result) {
  const Layout &layout = plan.layout;
  // Its experts lie on the devices that FSDP, `cp` and `tp` split over.
  int64_t shards = std::lcm(
      shardsOf(layout), layout.ep / std::gcd(layout.ep, layout.cp * layout.tp));
  if (shards != shardsOf(layout))
    addNote(result, "torchtitan shards over at least the devices of ep, so "
                    "ZeRO splits over " +
                        to_string(shards) + " replicas");
  Json config;
  Json &axes = config["parallelism"] = {
      {"data_parallel_replicate_degree", layout.dp / shards},
      {"data_parallel_shard_degree", shards},
      {"fsdp_reshard_after_forward", layout.zero == 3 ? "always" : "never"},
      {"tensor_parallel_degree", layout.tp},
      {"enable_sequence_parallel", hasSp(layout)},
      {"context_parallel_degree", layout.cp},
      {"expert_parallel_degree", layout.ep},
      {"pipeline_parallel_degree", layout.pp}};
  if (layout.pp > 1) {
    axes["pipeline_parallel_schedule"] =
        layout.chunks > 1                        ? "Interleaved1F1B"
        : layout.schedule == ScheduleKind::GPipe ? "GPipe"
                                                 : "1F1B";
    axes["module_fqns_per_model_part"] = modulesOfParts(layout);
  }

  int64_t sequence = plan.workload.sequence, batch = plan.workload.batch;
  int64_t inPipeline = layout.pp > 1 ? microBatchesOf(plan) : 1;
  Json inTokens = {
      {"training",
       {{"max_context_length", sequence},
        {"num_tokens_per_microbatch_per_dp_rank", layout.micro * sequence},
        {"num_tokens_per_train_step", batch * sequence}}},
      {"parallelism", {{"num_pp_microbatches", inPipeline}}}};
  Json inRows = {
      {"training",
       {{"seq_len", sequence},
        {"local_batch_size", layout.micro * inPipeline},
        {"global_batch_size", batch}}},
      {"parallelism", {{"pipeline_parallel_microbatch_size", layout.micro}}}};
  if (layout.pp > 1 || layout.ep > 1)
    config["training"]["disable_cuda_graphs"] = true;

  std::string policy =
      layout.recompute == Recompute::Full ? "FullAC" : "SelectiveAC";
  bool recomputes = layout.recompute != Recompute::None;
  result["text"] =
      (recomputes
           ? "from torchtitan.distributed.activation_checkpoint import " +
                 policy + "\n\n\n"
           : "") +
      "def with_layout(config):\n" +
      toPythonAssignments("    config.", config) +
      "    config.activation_checkpoint = " +
      (recomputes ? policy + ".Config()" : "None") +
      "\n    # Until August 2026, torchtitan counted the batch in rows.\n"
      "    if hasattr(config.training, \"local_batch_size\"):\n" +
      toPythonAssignments("        config.", inRows) + "    else:\n" +
      toPythonAssignments("        config.", inTokens) + "    return config\n";
  config.merge_patch(inTokens);
  config["activation_checkpoint"] = nameOf(layout.recompute);
  result["config"] = config;
  result["older_batch_config"] = inRows;
}

//===----------------------------------------------------------------------===//
// DeepSpeed and nanotron
//===----------------------------------------------------------------------===//

void toDeepSpeed(const SavedPlan &plan, const Framework &habits, Json &result) {
  const Layout &layout = plan.layout;
  Json config = {
      {"train_batch_size", plan.workload.batch},
      {"train_micro_batch_size_per_gpu", layout.micro},
      {"gradient_accumulation_steps", microBatchesOf(plan)},
      {"bf16", {{"enabled", plan.workload.dtype == "bf16"}}},
      {"zero_optimization",
       {{"stage", layout.zero}, {"overlap_comm", habits.overlap.buckets}}}};
  if (layout.tp > 1) {
    config["tensor_parallel"]["autotp_size"] = layout.tp;
    addNote(result, "give the " + to_string(layout.tp) +
                        " ranks of a tensor-parallel group the same batch");
  }
  if (layout.ep > 1)
    config["expert_parallel"] = {{"enabled", true}, {"autoep_size", layout.ep}};
  bool recomputes = layout.recompute == Recompute::Full;
  if (layout.pp > 1) {
    config["pipeline"]["activation_checkpoint_interval"] = recomputes ? 1 : 0;
    result["num_stages"] = layout.pp;
    addNote(result,
            "the stages are set in code: PipelineModule(layers, num_stages=" +
                to_string(layout.pp) +
                ", partition_method=\"type:CLASS\"), with the class of the "
                "model's layers");
  } else if (recomputes) {
    addNote(result, "recomputation is set in code: checkpoint each layer, as "
                    "gradient_checkpointing_enable() does");
  }
  result["config"] = config;
  result["text"] = config.dump(2) + "\n";
}

void toNanotron(const SavedPlan &plan, const Framework &habits, Json &result) {
  const Layout &layout = plan.layout;
  Json config = {
      {"parallelism",
       {{"dp", layout.dp},
        {"pp", layout.pp},
        {"tp", layout.tp},
        {"context_parallel_size", layout.cp},
        {"expert_parallel_size", layout.ep},
        {"pp_engine", layout.schedule == ScheduleKind::GPipe ? "afab" : "1f1b"},
        {"tp_mode", hasSp(layout) ? "REDUCE_SCATTER" : "ALL_REDUCE"},
        {"tp_linear_async_communication", hasSp(layout)},
        {"tp_recompute_allgather", habits.saving.regathers},
        {"recompute_layer", layout.recompute == Recompute::Full}}},
      {"tokens",
       {{"sequence_length", plan.workload.sequence},
        {"micro_batch_size", layout.micro},
        {"batch_accumulation_per_replica", microBatchesOf(plan)}}},
      {"optimizer",
       {{"zero_stage", layout.zero},
        {"accumulate_grad_in_fp32", habits.saving.gradientBytes == 4}}}};
  if (layout.pp > 1)
    addNote(result, "nanotron cuts the stages by an estimate of its own, which "
                    "may move layers from the last");
  result["config"] = config;
  result["text"] = toYaml(config);
}

//===----------------------------------------------------------------------===//
// DTensor
//===----------------------------------------------------------------------===//

void toDTensor(const SavedPlan &plan, const Framework &, Json &result) {
  const Layout &layout = plan.layout;
  Json config = {{"mesh",
                  {{"replicate", layout.dp / shardsOf(layout)},
                   {"shard", shardsOf(layout)},
                   {"tp", layout.tp}}},
                 {"micro_batch_size", layout.micro},
                 {"micro_batches", microBatchesOf(plan)},
                 {"reshard_after_forward", layout.zero == 3},
                 {"sequence_parallel", hasSp(layout)},
                 {"layers", layersOf(layout)},
                 {"recomputed_layers", recomputedLayersOf(layout)}};
  // Names are distinct, so there is no need to search the object for each.
  Json::object_t parameters;
  for (const report::Weight &weight : plan.weights) {
    auto split = std::ranges::mismatch(weight.shape, weight.localShape).in1;
    std::string placement =
        split == weight.shape.end()
            ? "Replicate()"
            : "Shard(" + to_string(split - weight.shape.begin()) + ")";
    parameters.emplace_back(weight.name,
                            Json{{"shape", weight.shape}, {"tp", placement}});
  }
  std::string text = "{\n";
  for (const auto &[key, value] : config.items())
    text += "  " + Json(key).dump() + ": " + value.dump() + ",\n";
  Words lines;
  for (const auto &[name, value] : parameters)
    lines.push_back("    " + Json(name).dump() + ": " + value.dump());
  result["text"] =
      text + "  \"parameters\": {\n" + joinWords(lines, ",\n") + "\n  }\n}\n";
  config["parameters"] = std::move(parameters);
  result["config"] = std::move(config);
  if (zeroOf(layout) == 1 && microBatchesOf(plan) > 1)
    addNote(
        result,
        "zero=1 reduces the gradients once a step: call "
        "set_requires_gradient_sync(False) for all micro-batches but the last");
}

struct Target {
  const char *name;
  void (*write)(const SavedPlan &, const Framework &, Json &);
  bool onlyTrains, onlyHasTransformers;
};

constexpr std::array<Target, 5> kTargets = {
    {{"megatron", toMegatron, true, true},
     {"torchtitan", toTorchtitan, true, true},
     {"deepspeed", toDeepSpeed, true, false},
     {"nanotron", toNanotron, true, true},
     {"dtensor", toDTensor, false, false}}};

const Target &targetOf(const std::string &name) {
  return *std::ranges::find(kTargets, name, &Target::name);
}

} // namespace

Words targetNames() {
  Words names;
  for (const Target &target : kTargets)
    names.emplace_back(target.name);
  return names;
}

std::optional<std::string> whyNeverRuns(const std::string &target,
                                        const SavedPlan &plan) {
  if (targetOf(target).onlyTrains && !plan.workload.trains())
    return "the settings of " + target + " are for training, not for --mode " +
           plan.workload.mode;
  if (targetOf(target).onlyHasTransformers &&
      (plan.traits.heads.size() != 1 || plan.workload.sequence == 0))
    return target + " builds its own transformers, which have a sequence and "
                    "one shape of attention";
  return std::nullopt;
}

Json exportPlan(const std::string &target, const SavedPlan &plan,
                const Framework &habits) {
  Json result = {{"format", "kerf-export"},
                 {"version", 1},
                 {"target", target},
                 {"ranks", plan.layout.devices()},
                 {"layout", toJson(plan.layout)},
                 {"notes", Json::array()}};
  if (!plan.fits)
    addNote(result, "the plan does not fit in its devices' memory");
  if (plan.layout.idle > 0)
    addNote(result, "start " + counted(plan.layout.devices(), "rank") +
                        "; the plan leaves " +
                        counted(plan.layout.idle, "device") + " idle");
  if (plan.workload.framework != habits.name)
    addNote(result, "the plan's time and memory were predicted for " +
                        plan.workload.framework + "; plan with --framework " +
                        target + " for its own");
  targetOf(target).write(plan, habits, result);
  return result;
}

} // namespace kerf::exporter
