// The JSON names of a manifest's fields and enumerators. Reading and writing
// both follow this one description, so they cannot disagree.
//
// `field(key, member)` is required, unless the member is a `std::optional`.
// `field(key, member, usual)` is left out when the member has its usual value.

#ifndef KERF_RUNTIME_FORMAT_MANIFESTSCHEMA_H
#define KERF_RUNTIME_FORMAT_MANIFESTSCHEMA_H

#include "runtime/format/Manifest.h"

#include <string_view>

namespace kerf::format::schema {

/// The usual value of a list that is mostly empty.
struct Empty {};

/// In the order of the enumerators, or of the variant's alternatives.
using Names = std::vector<std::string_view>;

inline Names names(Target) { return {"cpu", "cuda"}; }
inline Names names(Mode) { return {"train", "forward"}; }
inline Names names(DType) { return {"f32", "bf16", "i32", "bool"}; }
inline Names names(Ref::Base) { return {"arena", "frame", "argument"}; }
inline Names names(Collective::Reduction) { return {"sum", "max"}; }
inline Names names(Collective::Kind) {
  return {"all_reduce", "all_gather", "reduce_scatter", "all_to_all",
          "broadcast",  "reduce",     "permute"};
}
inline Names names(Initializer::Kind) {
  return {"constant", "normal", "uniform"};
}
inline Names names(Scalar::Kind) {
  return {"index",  "learning_rate", "weight_decay",
          "debias", "seed",          "gradient_scale"};
}
inline Names names(const Command &) {
  return {"launch", "gemm", "attention",  "attention_grad",
          "zero",   "copy", "collective", "exchange",
          "wait",   "call", "loop"};
}

void describe(MeshAxis &axis, auto &field) {
  field("name", axis.name);
  field("size", axis.size);
}

void describe(AxisPart &part, auto &field) {
  field("axis", part.axis);
  field("major", part.major);
  field("size", part.size);
  field("folded", part.folded, false);
}

void describe(Group &group, auto &field) {
  field("axes", group.axes);
  field("stages", group.stages);
  field("background", group.background, false);
}

void describe(Ref &ref, auto &field) {
  field("base", ref.base);
  field("argument", ref.argument, 0);
  field("offset", ref.offset);
  field("slots", ref.slots, 1);
  field("slot_bytes", ref.slotBytes, 0);
  field("axes", ref.axes, Empty{});
  field("index_bytes", ref.indexBytes, 0);
}

void describe(Launch &launch, auto &field) {
  field("kernel", launch.kernel);
  field("arguments", launch.arguments);
}

void describe(RowGroups &groups, auto &field) {
  field("counts", groups.counts);
  field("runs", groups.runs);
  field("load", groups.load);
}

void describe(Gemm &gemm, auto &field) {
  field("a", gemm.a);
  field("b", gemm.b);
  field("c", gemm.c);
  field("input_type", gemm.inputType);
  field("output_type", gemm.outputType);
  field("batch", gemm.batch);
  field("m", gemm.m);
  field("n", gemm.n);
  field("k", gemm.k);
  field("transpose_a", gemm.transposeA);
  field("transpose_b", gemm.transposeB);
  field("accumulate", gemm.accumulate);
  field("groups", gemm.groups);
  field("bias", gemm.bias);
  field("addend", gemm.addend);
}

void describe(Strides &strides, auto &field) {
  field("q", strides.q);
  field("k", strides.k);
  field("v", strides.v);
}

void describe(Attention &attention, auto &field) {
  field("q", attention.q);
  field("k", attention.k);
  field("v", attention.v);
  field("out", attention.out);
  field("log_sum_exp", attention.logSumExp);
  field("key_mask", attention.keyMask);
  field("type", attention.type);
  field("batch", attention.batch);
  field("queries", attention.queries);
  field("keys", attention.keys);
  field("kv_heads", attention.kvHeads);
  field("group", attention.group);
  field("head_size", attention.headSize);
  field("scale", attention.scale);
  field("causal", attention.causal);
  field("query_axis", attention.queryAxis);
  field("value_size", attention.otherValueSize);
  field("window", attention.window, int64_t{0});
  field("softcap", attention.softcap, 0.0F);
  field("seeds", attention.seeds);
  field("dropout", attention.dropout, 0.0F);
  field("strides", attention.strides, Strides());
}

void describe(AttentionGrad &gradient, auto &field) {
  field("forward", gradient.forward);
  field("d_out", gradient.dOut);
  field("dq", gradient.dq);
  field("dk", gradient.dk);
  field("dv", gradient.dv);
  field("strides", gradient.strides, Strides());
}

void describe(Zero &zero, auto &field) {
  field("target", zero.target);
  field("bytes", zero.bytes);
}

void describe(Copy &copy, auto &field) {
  field("source", copy.source);
  field("target", copy.target);
  field("bytes", copy.bytes);
}

void describe(UsedRows &used, auto &field) {
  field("sent", used.sent);
  field("received", used.received);
  field("rows", used.rows);
}

void describe(Collective &collective, auto &field) {
  field("kind", collective.kind);
  field("reduction", collective.reduction);
  field("group", collective.group);
  field("type", collective.type);
  field("count", collective.count);
  field("source", collective.source);
  field("target", collective.target);
  field("token", collective.token);
  field("root", collective.root, 0);
  field("targets", collective.targets, Empty{});
  field("used", collective.used);
}

void describe(Message &message, auto &field) {
  field("send", message.send);
  field("stage", message.stage);
  field("buffer", message.buffer);
  field("micro", message.micro, 0);
  field("bytes", message.bytes);
}

void describe(Exchange &exchange, auto &field) {
  field("messages", exchange.messages);
  field("token", exchange.token);
}

void describe(Wait &wait, auto &field) { field("token", wait.token); }

void describe(Call &call, auto &field) {
  field("routine", call.routine);
  field("arguments", call.arguments);
  field("frame", call.frame);
  field("micro", call.micro, 0);
}

void describe(Loop &loop, auto &field) {
  field("count", loop.count);
  field("body", loop.body);
  field("stride", loop.stride, 1);
}

void describe(Routine &routine, auto &field) {
  field("name", routine.name);
  field("commands", routine.commands);
}

void describe(Kernel &kernel, auto &field) {
  field("name", kernel.name);
  field("grid", kernel.grid);
  field("block", kernel.block);
  field("moved_bytes", kernel.movedBytes, 0);
}

void describe(Shard &shard, auto &field) {
  field("shape", shard.shape);
  field("local_shape", shard.localShape);
  field("split", shard.split);
}

void describe(Window &window, auto &field) {
  field("axes", window.axes);
  field("start", window.start);
  field("count", window.count);
  field("in_place", window.inPlace, false);
}

void describe(Buffer &buffer, auto &field) {
  field("type", buffer.type);
  field("offset", buffer.offset);
  field("slots", buffer.slots, 1);
  field("slot_bytes", buffer.slotBytes, 0);
  field("window", buffer.window);
}

void describe(Weight &weight, auto &field) {
  field("name", weight.name);
  field("aliases", weight.aliases);
  field("shape", weight.shape);
  field("stacked", weight.stacked, false);
}

void describe(Initializer &initializer, auto &field) {
  field("kind", initializer.kind);
  field("value", initializer.value);
}

void describe(BucketState &bucket, auto &field) {
  field("owners", bucket.owners, Empty{});
  field("rows", bucket.rows);
  field("states", bucket.states);
  field("decayed", bucket.decayed);
  field("counted", bucket.counted);
}

void describe(BucketMember &member, auto &field) {
  field("bucket", member.bucket);
  field("start", member.start);
}

void describe(Parameter &parameter, auto &field) {
  field("weight", parameter.weight);
  field("offset", parameter.offset);
  field("strides", parameter.strides);
  field("initializer", parameter.initializer);
  field("shard", parameter.shard);
  field("copies", parameter.copies);
  field("gradient", parameter.gradient);
  field("member", parameter.member);
}

void describe(Input &input, auto &field) {
  field("name", input.name);
  field("type", input.type);
  field("shape", input.shape);
  field("batch_dimension", input.batchDimension);
  field("default_input", input.defaultInput);
  field("default_value", input.defaultValue);
  field("limit", input.limit);
  field("ignored", input.ignored);
  field("unless_default", input.unlessDefault, "");
}

void describe(Output &output, auto &field) {
  field("name", output.name);
  field("type", output.type);
  field("shape", output.shape);
  field("batch_dimension", output.batchDimension);
}

void describe(Port &port, auto &field) {
  field("tensor", port.tensor);
  field("shard", port.shard);
  field("buffer", port.buffer);
}

void describe(Scalar &scalar, auto &field) {
  field("kind", scalar.kind);
  field("axes", scalar.axes);
  field("beta", scalar.beta, 0);
  field("buffer", scalar.buffer);
}

void describe(Constant &constant, auto &field) {
  field("offset", constant.offset);
  field("bytes", constant.bytes);
}

void describe(Sums &sums, auto &field) {
  field("buffer", sums.buffer);
  field("count", sums.count);
}

void describe(Stage &stage, auto &field) {
  field("arena_bytes", stage.arenaBytes);
  field("step", stage.step);
  field("parameters", stage.parameters);
  field("inputs", stage.inputs);
  field("outputs", stage.outputs);
  field("scalars", stage.scalars);
  field("constants", stage.constants);
  field("loss", stage.loss);
  field("update", stage.update);
  field("evaluate", stage.evaluate);
  field("buckets", stage.buckets, Empty{});
  field("squares", stage.squares);
}

void describe(Manifest &manifest, auto &field) {
  field("target", manifest.target);
  field("mode", manifest.mode);
  field("requirements", manifest.requirements);
  field("learning_rate", manifest.learningRate);
  field("weight_decay", manifest.weightDecay);
  field("states", manifest.states, Empty{});
  field("mesh", manifest.mesh);
  field("micro_batches", manifest.microBatches);
  field("groups", manifest.groups);
  field("kernels", manifest.kernels);
  field("routines", manifest.routines);
  field("weights", manifest.weights);
  field("inputs", manifest.inputs);
  field("outputs", manifest.outputs);
  field("stages", manifest.stages);
}

} // namespace kerf::format::schema

#endif // KERF_RUNTIME_FORMAT_MANIFESTSCHEMA_H
