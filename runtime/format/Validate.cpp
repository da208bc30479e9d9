#include "runtime/format/Validate.h"

#include "runtime/format/Error.h"
#include "runtime/format/Stack.h"
#include "runtime/format/Traffic.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <utility>

using std::to_string;

namespace kerf::format {
namespace {

/// Far above real use, and low enough that sums of a few cannot overflow.
constexpr int64_t kMaxSize = int64_t{1} << 56;
constexpr int64_t kMaxCount = int64_t{1} << 24;
constexpr int64_t kMaxCallDepth = 64;

/// What commands need of the memory at some base address.
struct Need {
  int64_t bytes = 0;
  bool aligned = false;
};

/// A routine's needs, those of its callees included. One summary serves every
/// call, so validation is linear in the size of the manifest.
struct Needs {
  Need arena, frame;
  std::map<int64_t, Need> arguments;
  /// The stages that it sends to or receives from, and the groups that it uses.
  std::set<int64_t> peers, groups;
  int64_t callDepth = 0;
};

class Validator {
public:
  explicit Validator(const Manifest &manifest) : manifest(manifest) {}

  void run() {
    checkMesh();
    checkTensors();
    for (const Kernel &kernel : manifest.kernels) {
      subject = "kernel '" + kernel.name + "'";
      for (int d = 0; d < 3; ++d) {
        inRange("a grid size", kernel.grid[d], 0, kMaxSize);
        inRange("a block size", kernel.block[d], 1, kMaxCount);
      }
    }
    for (const Routine &routine : manifest.routines) {
      subject = "routine '" + routine.name + "'";
      check(routine.commands);
      routines.push_back(std::exchange(needs, {}));
    }
    for (int64_t stage = 0; stage < std::ssize(manifest.stages); ++stage)
      checkStage(stage);
  }

private:
  void require(bool holds, std::string_view problem) const {
    if (!holds)
      throw InputError("in the manifest, " + subject + ": " +
                       std::string(problem));
  }

  void inRange(const char *what, int64_t value, int64_t least,
               int64_t most) const {
    if (value < least || value > most)
      require(false, std::string(what) + " is " + to_string(value) +
                         ", outside [" + to_string(least) + ", " +
                         to_string(most) + "]");
  }

  template <typename T>
  const T &at(const char *what, const std::vector<T> &list,
              int64_t index) const {
    inRange(what, index, 0, std::ssize(list) - 1);
    return list[index];
  }

  int64_t product(const Shape &factors) const {
    int64_t product = 1;
    for (int64_t factor : factors) {
      inRange("a size", factor, 0, kMaxSize);
      require(!__builtin_mul_overflow(product, factor, &product) &&
                  product <= kMaxSize,
              "a size overflows");
    }
    return product;
  }

  /// The end of the last of `slots` buffers.
  int64_t endOf(const auto &buffer, int64_t bytes) const {
    inRange("an offset", buffer.offset, 0, kMaxSize);
    inRange("a number of slots", buffer.slots, 1, kMaxCount);
    inRange("a number of bytes", bytes, 0, kMaxSize);
    return buffer.offset + product({buffer.slots - 1, buffer.slotBytes}) +
           bytes;
  }

  //===-- The mesh
  //---------------------------------------------------------===//

  void checkMesh() {
    subject = "the mesh";
    inRange("the number of micro-batches", manifest.microBatches, 1, kMaxCount);
    axisSizes[kMicroAxis] = manifest.microBatches;
    int64_t ranks = 1;
    for (const MeshAxis &axis : manifest.mesh) {
      inRange("an axis's size", axis.size, 1, kMaxCount);
      inRange("the number of ranks", ranks *= axis.size, 1, kMaxCount);
      require(axisSizes.emplace(axis.name, axis.size).second,
              "the name '" + axis.name + "' is taken");
    }
    int64_t stages = axisSizes.emplace(kStageAxis, 1).first->second;
    inRange("the number of stages", std::ssize(manifest.stages), stages,
            stages);

    subject = "a group";
    for (const Group &group : manifest.groups) {
      checkAxes(group.axes);
      refuseAxis("it", group.axes, kMicroAxis);
      if (!group.stages.empty())
        refuseAxis("it", group.axes, kStageAxis);
      for (int64_t stage : group.stages) {
        at("a stage", manifest.stages, stage);
        require(std::ranges::count(group.stages, stage) == 1,
                "it lists a stage twice");
      }
    }
  }

  void refuseAxis(const std::string &what, const Axes &axes,
                  const std::string &axis) const {
    require(std::ranges::count(axes, axis, &AxisPart::axis) == 0,
            what + " cannot span the axis '" + axis + "'");
  }

  /// Returns the number of indices.
  int64_t checkAxes(const Axes &axes) const {
    int64_t indices = 1;
    for (auto part = axes.begin(); part != axes.end(); ++part) {
      auto axis = axisSizes.find(part->axis);
      require(axis != axisSizes.end(), "there is no axis '" + part->axis + "'");
      int64_t end = product({part->major, part->size});
      require(end > 0 && axis->second % end == 0,
              "a part does not divide the axis '" + part->axis + "'");
      for (auto other = axes.begin(); other != part; ++other)
        require(other->axis != part->axis || part->size == 1 ||
                    other->size == 1 || other->major % end == 0 ||
                    part->major % (other->major * other->size) == 0,
                "parts of the axis '" + part->axis + "' overlap");
      indices *= part->size;
    }
    return indices;
  }

  //===-- Tensors
  //----------------------------------------------------------===//

  void checkNamed(const std::string &kind, const auto &tensors) {
    std::set<std::string> names;
    for (const auto &tensor : tensors) {
      subject = kind + " '" + tensor.name + "'";
      require(names.insert(tensor.name).second, "the name is taken");
      product(tensor.shape);
      if constexpr (requires { tensor.batchDimension; })
        if (tensor.batchDimension)
          at("the batch dimension", tensor.shape, *tensor.batchDimension);
    }
  }

  void checkTensors() {
    checkNamed("weight", manifest.weights);
    for (const Weight &weight : manifest.weights) {
      subject = "weight '" + weight.name + "'";
      require(!weight.stacked ||
                  (weight.name.find(kStackIndex) != std::string::npos &&
                   !weight.shape.empty() && weight.shape[0] <= kMaxCount),
              "a stack needs {} in its name, and a first dimension to count");
    }
    checkNamed("input", manifest.inputs);
    checkNamed("output", manifest.outputs);
    for (const Input &input : manifest.inputs) {
      subject = "input '" + input.name + "'";
      require(input.unlessDefault.empty() || input.defaultValue,
              "it must equal a default value, but has none");
      require(!input.defaultInput ||
                  std::ranges::count(manifest.inputs, *input.defaultInput,
                                     &Input::name),
              "its default is not an input");
    }
  }

  /// Returns the parts of all dimensions.
  Axes checkShard(const Shard &shard) const {
    require(shard.localShape.size() == shard.shape.size() &&
                shard.split.size() == shard.shape.size(),
            "the shape, local shape and split differ in length");
    Axes all;
    for (size_t d = 0; d < shard.shape.size(); ++d) {
      // Rounding up after each part gives the same as rounding up once.
      int64_t chunks = checkAxes(shard.split[d]);
      int64_t chunk = (product({shard.shape[d]}) + chunks - 1) / chunks;
      inRange("a local size, whose chunks must cover its dimension,",
              shard.localShape[d], chunk, chunk);
      all.insert(all.end(), shard.split[d].begin(), shard.split[d].end());
    }
    checkAxes(all);
    return all;
  }

  void checkExtent(const Buffer &buffer, const Shape &shape) const {
    int64_t bytes = product({product(shape), elementBytes(buffer.type)});
    inRange("a buffer's end in the arena", endOf(buffer, bytes), 0, arenaBytes);
    require(buffer.slots == 1 || buffer.slotBytes >= bytes,
            "a buffer's slots overlap");
  }

  void checkBuffer(const Buffer &buffer, const Shape &shape = {}) const {
    require(!buffer.window, "only a parameter's buffer may have a window");
    checkExtent(buffer, shape);
  }

  void checkParameterBuffer(const Buffer &buffer, const Shape &localShape,
                            Axes split) const {
    checkSlots(buffer, split);
    if (!buffer.window)
      return checkExtent(buffer, localShape);
    const Window &window = *buffer.window;
    int64_t bucket = product({checkAxes(window.axes), window.count});
    refuseAxis("a window", window.axes, kMicroAxis);
    refuseAxis("a window", window.axes, kStageAxis);
    // The ranks that share a bucket must have the same piece in it.
    split.insert(split.end(), window.axes.begin(), window.axes.end());
    checkAxes(split);
    inRange("its start in a bucket", window.start, 0,
            bucket - product(localShape));
    checkExtent(buffer, {window.inPlace ? bucket : window.count});
  }

  void checkParameter(const Parameter &parameter) {
    const Weight &weight = at("a weight", manifest.weights, parameter.weight);
    subject = "a parameter of weight '" + weight.name + "'";
    const Shard &shard = parameter.shard;
    Axes split = checkShard(shard);
    require(parameter.strides.size() == shard.shape.size(),
            "it needs a stride for each dimension");
    int64_t last = product({parameter.offset});
    if (product(shard.shape) > 0)
      for (size_t d = 0; d < shard.shape.size(); ++d)
        last = product(
            {last + product({shard.shape[d] - 1, parameter.strides[d]})});
    inRange("its last element", last, 0,
            std::max<int64_t>(product(weight.shape) - 1, 0));
    require(product(shard.shape) <= product(weight.shape),
            "it is larger than the weight");
    require(!weight.stacked ||
                (!shard.shape.empty() && shard.shape[0] == weight.shape[0] &&
                 parameter.strides[0] == rowMajorStrides(weight.shape)[0]),
            "its first dimension is not the stack's");
    require(std::isfinite(parameter.initializer.value),
            "its initializer is not finite");
    require(!parameter.copies.empty(), "it has no buffer");
    for (const Buffer &copy : parameter.copies)
      checkParameterBuffer(copy, shard.localShape, split);
    if (parameter.gradient)
      checkParameterBuffer(*parameter.gradient, shard.localShape, split);
  }

  void checkPort(const Port &port, const auto &tensors) {
    const auto &tensor = at("a port's tensor", tensors, port.tensor);
    subject = "a port of '" + tensor.name + "'";
    require(port.shard.shape == tensor.shape, "it has another shape");
    require(isFloat(port.buffer.type) == isFloat(tensor.type),
            "it has another kind of element");
    Axes split = checkShard(port.shard);
    checkBuffer(port.buffer, port.shard.localShape);
    checkSlots(port.buffer, split);
  }

  void checkSlots(const Buffer &buffer, const Axes &axes) const {
    require(buffer.slots == manifest.microBatches ||
                std::ranges::count(axes, kMicroAxis, &AxisPart::axis) == 0,
            "it needs a slot for each micro-batch");
  }

  void checkProgram(const Call &call, int64_t index) {
    needs = {};
    check(call);
    require(needs.arguments.empty(), "a step has no arguments to refer to");
    inRange("the last byte that its commands use",
            std::max(needs.arena.bytes, needs.frame.bytes), 0, arenaBytes);
    require(!needs.peers.contains(index), "it sends a message to itself");
    for (int64_t group : needs.groups) {
      const Shape &stages = manifest.groups[group].stages;
      require(stages.empty() || std::ranges::count(stages, index),
              "it uses a group that leaves it out");
    }
  }

  void checkTraining(const Stage &stage) const {
    auto checkTyped = [&](const Buffer &buffer, DType type,
                          const Shape &shape) {
      require(buffer.type == type && buffer.slots == 1,
              "a buffer of the optimizer has the wrong type or slots");
      checkBuffer(buffer, shape);
    };
    if (stage.squares)
      checkTyped(stage.squares->buffer, DType::F32, {stage.squares->count});
    for (const BucketState &bucket : stage.buckets) {
      require(bucket.states.size() == manifest.states.size(),
              "a bucket needs a buffer for each of the optimizer's states");
      for (const Buffer &state : bucket.states)
        checkTyped(state, DType::F32, {bucket.rows, kBucketRow});
      checkTyped(bucket.decayed, DType::Bool, {bucket.rows});
      checkTyped(bucket.counted, DType::Bool, {bucket.rows});
      checkAxes(bucket.owners);
      refuseAxis("a bucket", bucket.owners, kMicroAxis);
    }
    for (const Parameter &parameter : stage.parameters)
      if (const std::optional<BucketMember> &member = parameter.member) {
        const BucketState &bucket =
            at("a bucket", stage.buckets, member->bucket);
        Axes all = checkShard(parameter.shard);
        all.insert(all.end(), bucket.owners.begin(), bucket.owners.end());
        checkAxes(all);
        inRange("a member's start in its bucket", member->start, 0,
                product({checkAxes(bucket.owners), bucket.rows, kBucketRow}) -
                    product(parameter.shard.localShape));
      }
  }

  void checkStage(int64_t index) {
    const Stage &stage = manifest.stages[index];
    subject = "stage " + to_string(index);
    arenaBytes = product({stage.arenaBytes});
    checkProgram(stage.step, index);
    for (const std::optional<Call> &call : {stage.update, stage.evaluate}) {
      require(call.has_value() == manifest.stages[0].update.has_value(),
              "all stages must update and evaluate, or none");
      if (call)
        checkProgram(*call, index);
    }
    checkTraining(stage);

    for (const Scalar &scalar : stage.scalars) {
      bool isInteger = scalar.kind == Scalar::Kind::Index ||
                       scalar.kind == Scalar::Kind::Seed;
      require(scalar.buffer.type == (isInteger ? DType::I32 : DType::F32),
              "a scalar has the wrong type");
      checkAxes(scalar.axes);
      checkBuffer(scalar.buffer);
      checkSlots(scalar.buffer, scalar.axes);
    }
    for (const Constant &constant : stage.constants)
      checkBuffer({DType::Bool, constant.offset}, {std::ssize(constant.bytes)});
    if (stage.loss) {
      require(stage.loss->type == DType::F32, "the loss is not f32");
      require(!std::exchange(hasLoss, true), "another stage has the loss too");
      checkBuffer(*stage.loss);
    }
    for (const Parameter &parameter : stage.parameters)
      checkParameter(parameter);
    for (const Port &port : stage.inputs)
      checkPort(port, manifest.inputs);
    for (const Port &port : stage.outputs)
      checkPort(port, manifest.outputs);
  }

  //===-- Commands
  //---------------------------------------------------------===//

  /// An aligned base may have an operand at any multiple of `offsetUnit`.
  void use(const Ref &ref, Need need, int64_t offsetUnit = kBufferAlignment) {
    Need *base = ref.base == Ref::Base::Arena ? &needs.arena : &needs.frame;
    if (ref.base == Ref::Base::Argument) {
      inRange("an argument", ref.argument, 0, kMaxCount);
      base = &needs.arguments[ref.argument];
    }
    int64_t indices = checkAxes(ref.axes);
    int64_t lastShift = product({indices - 1, ref.indexBytes});
    base->bytes = std::max(base->bytes, endOf(ref, need.bytes) + lastShift);
    base->aligned |= need.aligned;
    if (need.aligned)
      require(ref.offset % offsetUnit == 0 &&
                  (ref.slots == 1 || ref.slotBytes % kBufferAlignment == 0) &&
                  (indices == 1 || ref.indexBytes % kBufferAlignment == 0),
              "an operand of a GEMM or of attention is not aligned");
  }

  void useOperand(const Ref &ref, DType type, const Shape &shape) {
    require(product(shape) > 0, "an operand is empty");
    use(ref, {product({product(shape), elementBytes(type)}), true});
  }

  void checkToken(int64_t token) const {
    inRange("a token", token, 0, kMaxCount);
  }
  void checkMicro(int64_t micro) const {
    inRange("a micro-batch", micro, -kMaxCount, kMaxCount);
  }

  void check(const std::vector<Command> &commands) {
    for (const Command &command : commands)
      std::visit([this](const auto &action) { check(action); }, command.action);
  }

  void check(const Launch &launch) {
    at("a kernel", manifest.kernels, launch.kernel);
    for (const Ref &argument : launch.arguments)
      use(argument, {});
  }

  void check(const Gemm &gemm) {
    require(isFloat(gemm.inputType) && isFloat(gemm.outputType),
            "a GEMM needs f32 or bf16");
    require(!gemm.accumulate || gemm.outputType == DType::F32,
            "a GEMM accumulates only into f32");
    int64_t runs = gemm.batch;
    if (gemm.groups) {
      runs = gemm.groups->runs;
      useOperand(gemm.groups->counts, DType::I32, {runs, gemm.batch});
      require(gemm.groups->load > 0, "a grouped GEMM needs a positive load");
      require(gemm.transposeA
                  ? !gemm.transposeB && gemm.outputType == DType::F32
                  : !gemm.accumulate,
              "a grouped GEMM either sums its rows into f32, or overwrites "
              "rows");
    }
    useOperand(gemm.a, gemm.inputType, {runs, gemm.m, gemm.k});
    useOperand(gemm.b, gemm.inputType,
               {gemm.transposeA ? runs : gemm.batch, gemm.k, gemm.n});
    useOperand(gemm.c, gemm.outputType,
               {gemm.transposeA ? gemm.batch : runs, gemm.m, gemm.n});
    require((!gemm.bias && !gemm.addend) ||
                (gemm.batch == 1 && !gemm.groups && !gemm.accumulate),
            "a GEMM with a bias or an addend must overwrite one matrix");
    if (gemm.bias)
      useOperand(*gemm.bias, gemm.outputType, {gemm.n});
    if (gemm.addend)
      useOperand(*gemm.addend, gemm.outputType, {gemm.m, gemm.n});
  }

  /// `shape` is a batch, its positions, and what each of those holds.
  void usePositions(const Ref &ref, DType type, const Shape &shape,
                    int64_t stride) {
    if (stride == 0)
      return useOperand(ref, type, shape);
    require(product(shape) > 0, "an operand is empty");
    int64_t positions = product({shape[0], shape[1]});
    int64_t width = product(shape) / positions, unit = elementBytes(type);
    inRange("attention's stride", stride, width, INT32_MAX);
    require(stride * unit % kStrideAlignment == 0,
            "a stride of attention is not aligned");
    use(ref,
        {product({positions, stride, unit}) - (stride - width) * unit, true},
        kStrideAlignment);
  }

  /// The operands, or their gradients.
  void useHeads(const Attention &op, const Ref &q, const Ref &k, const Ref &v,
                const Ref &out, const Strides &strides) {
    usePositions(q, op.type,
                 {op.batch, op.queries, op.kvHeads, op.group, op.headSize},
                 strides.q);
    usePositions(k, op.type, {op.batch, op.keys, op.kvHeads, op.headSize},
                 strides.k);
    usePositions(v, op.type, {op.batch, op.keys, op.kvHeads, op.valueSize()},
                 strides.v);
    useOperand(out, op.type,
               {op.batch, op.queries, op.kvHeads, op.group, op.valueSize()});
  }

  void check(const Attention &op) {
    require(isFloat(op.type), "attention needs f32 or bf16");
    useHeads(op, op.q, op.k, op.v, op.out, op.strides);
    useOperand(op.logSumExp, DType::F32,
               {op.batch, op.kvHeads, op.group, op.queries});
    if (op.keyMask)
      useOperand(*op.keyMask, DType::I32, {op.batch, op.keys});
    if (op.seeds)
      useOperand(*op.seeds, DType::I32,
                 {op.batch, op.queries, op.kvHeads, op.group});
    inRange("attention's window", op.window, 0, op.causal ? INT32_MAX : 0);
    require(op.softcap >= 0, "attention's softcap is negative");
    require(op.dropout >= 0 && op.dropout <= (op.seeds ? 1 : 0),
            "attention's dropout needs seeds, and a rate from 0 to 1");
    if (op.queryAxis) {
      inRange("the length of the queries' sequence",
              product({checkAxes({*op.queryAxis}), op.queries}), 1, INT32_MAX);
      refuseAxis("a sequence", {*op.queryAxis}, kMicroAxis);
    }
  }

  void check(const AttentionGrad &op) {
    check(op.forward);
    useHeads(op.forward, op.dq, op.dk, op.dv, op.dOut, op.strides);
  }

  void check(const Zero &zero) { use(zero.target, {zero.bytes}); }

  void check(const Copy &copy) {
    use(copy.source, {copy.bytes});
    use(copy.target, {copy.bytes});
  }

  void check(const Collective &op) {
    using enum Collective::Kind;
    int64_t ranks = groupSize(at("a group", manifest.groups, op.group));
    product({op.count, elementBytes(op.type), ranks});
    use(op.source, {sourceBytes(op, ranks)});
    use(op.target, {targetBytes(op, ranks)});
    bool hasRoot = op.kind == Broadcast || op.kind == Reduce;
    inRange("a collective's root", op.root, 0, hasRoot ? ranks - 1 : 0);
    int64_t targets = op.kind == Permute ? ranks : 0;
    inRange("a collective's number of targets", std::ssize(op.targets), targets,
            targets);
    std::vector<bool> taken(targets);
    for (int64_t target : op.targets) {
      inRange("a permute's target", target, 0, ranks - 1);
      require(!taken[target], "a permute has a target twice");
      taken[target] = true;
    }
    if (op.used) {
      const Group &group = manifest.groups[op.group];
      require(op.kind == AllToAll && !group.background && !spansStages(group) &&
                  op.used->rows > 0 && op.count % op.used->rows == 0,
              "only a stage's all-to-all of whole rows, in the foreground, can "
              "leave some out");
      for (const Ref &counts : {op.used->sent, op.used->received})
        use(counts, {ranks * elementBytes(DType::I32)});
    }
    checkToken(op.token);
    needs.groups.insert(op.group);
  }

  void check(const Exchange &exchange) {
    checkToken(exchange.token);
    for (const Message &message : exchange.messages) {
      at("a message's stage", manifest.stages, message.stage);
      checkMicro(message.micro);
      use(message.buffer, {message.bytes});
      needs.peers.insert(message.stage);
    }
  }

  void check(const Wait &wait) const { checkToken(wait.token); }

  void check(const Call &call) {
    const Needs &callee = at("a called routine", routines, call.routine);
    checkMicro(call.micro);
    for (const Ref &argument : call.arguments)
      use(argument, {});
    for (auto [index, need] : callee.arguments) {
      require(index < std::ssize(call.arguments),
              "a call has too few arguments");
      use(call.arguments[index], need);
    }
    use({Ref::Base::Arena}, callee.arena);
    use({Ref::Base::Frame, 0, call.frame}, callee.frame);
    needs.peers.insert(callee.peers.begin(), callee.peers.end());
    needs.groups.insert(callee.groups.begin(), callee.groups.end());
    needs.callDepth = std::max(needs.callDepth, callee.callDepth + 1);
    inRange("the depth of calls", needs.callDepth, 0, kMaxCallDepth);
  }

  void check(const Loop &loop) {
    inRange("a loop's count", loop.count, 0, kMaxCount);
    inRange("a loop's stride", loop.stride, -kMaxCount, kMaxCount);
    check(loop.body);
  }

  const Manifest &manifest;
  /// What is being checked, for messages.
  std::string subject;
  std::map<std::string, int64_t> axisSizes;
  /// Of the routines checked so far, and of the one in hand.
  std::vector<Needs> routines;
  Needs needs;
  int64_t arenaBytes = 0;
  bool hasLoss = false;
};

} // namespace

void validate(const Manifest &manifest) { Validator(manifest).run(); }

} // namespace kerf::format
