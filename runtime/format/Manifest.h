// What a compiled model tells the runtime: the mesh, where each tensor lives,
// and the commands that each pipeline stage replays in a step.

#ifndef KERF_RUNTIME_FORMAT_MANIFEST_H
#define KERF_RUNTIME_FORMAT_MANIFEST_H

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace kerf::format {

enum class Target : uint8_t { Cpu, Cuda };
enum class Mode : uint8_t { Train, Forward };
/// `Bool` takes one byte.
enum class DType : uint8_t { F32, BF16, I32, Bool };

using Shape = std::vector<int64_t>;

/// Every buffer starts at a multiple of this.
inline constexpr int64_t kBufferAlignment = 256;

//===----------------------------------------------------------------------===//
// The mesh
//===----------------------------------------------------------------------===//

/// The mesh axis whose coordinate selects a rank's stage.
inline constexpr const char *kStageAxis = "pp";
/// An axis in time rather than in the mesh: its coordinate is the micro-batch.
inline constexpr const char *kMicroAxis = "micro";

struct MeshAxis {
  std::string name;
  int64_t size = 1;
};

/// A digit of an axis's coordinate. On an axis of size n, coordinate c has the
/// digit `c / (n / (major * size)) % size`.
struct AxisPart {
  std::string axis;
  int64_t major = 1;
  int64_t size = 1;
  /// Where it splits a dimension into n chunks: chunk i has its first half,
  /// rounded up, at place i among the first halves, and the rest at place n-1-i
  /// among the second halves that follow those.
  bool folded = false;
};

/// Digits, most significant first. Read as one number, they give a rank's
/// index among the ranks that differ only in those digits.
using Axes = std::vector<AxisPart>;

/// The ranks that take part in a collective together, ordered by their index
/// on `axes`. With `stages`, the group spans those stages too, and the position
/// in that list is the most significant digit; other stages are left out.
struct Group {
  Axes axes;
  std::vector<int64_t> stages;
  /// Its collectives have a lane of their own, and do not hold up the others.
  bool background = false;
};

//===----------------------------------------------------------------------===//
// Commands
//===----------------------------------------------------------------------===//

/// An address: `base + offset + (micro % slots) * slotBytes + index(axes) *
/// indexBytes`, where `micro` is the current micro-batch. That starts each step
/// at 0, and `Loop`, `Call` and `Message` add to it for their own extent.
struct Ref {
  enum class Base : uint8_t { Arena, Frame, Argument };
  Base base = Base::Arena;
  int64_t argument = 0;
  int64_t offset = 0;
  int64_t slots = 1;
  int64_t slotBytes = 0;
  Axes axes;
  int64_t indexBytes = 0;
};

/// Runs a generated kernel.
struct Launch {
  int64_t kernel = 0;
  std::vector<Ref> arguments;
};

/// Makes a `Gemm`'s batch ragged. Its *rows* are m, or k if `a` is transposed.
/// The two operands that have rows are then [runs, rows, width] instead. A run
/// starts with its rows for matrix 0 of the batch, then has those for matrix 1,
/// and so on; the rows after those are left alone. A run with more rows than it
/// holds is an overflow, which ends the step.
struct RowGroups {
  /// i32 [runs, batch].
  Ref counts;
  int64_t runs = 1;
  /// The share of a run's rows that even routing uses.
  double load = 1;
};

/// Row-major, densely packed `c[batch, m, n] (+)= a[batch, m, k] · b[batch, k,
/// n]`. A transposed operand is stored with its last two dimensions swapped.
struct Gemm {
  Ref a, b, c;
  DType inputType = DType::F32;
  DType outputType = DType::F32;
  int64_t batch = 1, m = 1, n = 1, k = 1;
  bool transposeA = false, transposeB = false;
  /// Only into f32: libraries differ in how often they round a bf16 sum.
  bool accumulate = false;
  std::optional<RowGroups> groups = std::nullopt;
  /// Added to the product, in `outputType`: `bias` is [n], and `addend` is like
  /// `c`, which it does not overlap. Only for one matrix that is overwritten.
  std::optional<Ref> bias = std::nullopt, addend = std::nullopt;
};

/// Operands with `Strides` start, and step, at multiples of so many bytes.
inline constexpr int64_t kStrideAlignment = 16;

/// The elements from one position of a sequence to the next, for operands that
/// are some columns of a wider matrix; 0 for dense ones. The rows of a batch
/// follow each other at the same stride. The columns between are left alone.
struct Strides {
  int64_t q = 0, k = 0, v = 0;
  bool operator==(const Strides &) const = default;
};

/// But for `strides`, operands are dense: `q` and `out` are [batch, queries,
/// kvHeads, group, headSize], `k` and `v` are [batch, keys, kvHeads, headSize],
/// `logSumExp` is f32 [batch, kvHeads, group, queries], and `keyMask` is i32
/// [batch, keys], 0 where a key is hidden. Under `causal`, query i sees keys 0
/// to i. A query that sees no key gives zeros.
struct Attention {
  Ref q, k, v, out, logSumExp;
  std::optional<Ref> keyMask;
  DType type = DType::F32;
  int64_t batch = 1, queries = 1, keys = 1, kvHeads = 1, group = 1,
          headSize = 1;
  float scale = 1;
  bool causal = false;
  /// If the queries are this rank's chunk of a longer sequence: the folded part
  /// that splits it. A query then counts by its position in that sequence,
  /// which for padding may lie past the last key.
  std::optional<AxisPart> queryAxis;
  /// The last size of `v` and `out`, if it is not `headSize`.
  std::optional<int64_t> otherValueSize;
  /// Unless 0, a causal query sees only the last so many of its keys.
  int64_t window = 0;
  /// Unless 0, a scaled score x becomes softcap·tanh(x / softcap).
  float softcap = 0;
  /// i32 [batch, queries, kvHeads, group]. With them, a probability is dropped
  /// at the rate `dropout`, by a hash of its query's seed and its key's
  /// position, and the others are divided by 1 - `dropout`.
  std::optional<Ref> seeds;
  float dropout = 0;

  Strides strides = {};

  int64_t valueSize() const { return otherValueSize.value_or(headSize); }
  /// Its own strides or its gradients', with those of dense operands filled in.
  Strides complete(const Strides &some) const {
    return {some.q ? some.q : kvHeads * group * headSize,
            some.k ? some.k : kvHeads * headSize,
            some.v ? some.v : kvHeads * valueSize()};
  }
};

/// Reads everything in `forward`, and overwrites `dq`, `dk` and `dv`.
struct AttentionGrad {
  Attention forward;
  Ref dOut, dq, dk, dv;
  /// Of `dq`, `dk` and `dv`.
  Strides strides = {};
};

struct Zero {
  Ref target;
  int64_t bytes = 0;
};

struct Copy {
  Ref source, target;
  int64_t bytes = 0;
};

/// Makes an all-to-all ragged. Each chunk holds `rows` equal rows, of which
/// only the first travel; the target's others are left alone.
struct UsedRows {
  /// i32, for each index in the group. One rank's `sent` is the other's
  /// `received`.
  Ref sent, received;
  int64_t rows = 1;
};

/// Starts once all earlier commands have finished, and may then run beside
/// later ones until a `Wait` for its token. In each of the two lanes,
/// collectives complete in the order in which they start. One with `used` takes
/// the lane of exchanges instead.
///
/// With P ranks in the group, `source` and `target` hold, in elements:
/// all-reduce `count` and `count` (they may be the same buffer); all-gather
/// `count` and P·`count`; reduce-scatter P·`count` and `count`; all-to-all
/// P·`count` each; the others `count` each. The smaller buffer of an all-gather
/// or a reduce-scatter may be this rank's chunk of the larger.
struct Collective {
  enum class Kind : uint8_t {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Permute
  };
  enum class Reduction : uint8_t { Sum, Max };
  Kind kind = Kind::AllReduce;
  Reduction reduction = Reduction::Sum;
  int64_t group = 0;
  DType type = DType::F32;
  int64_t count = 0;
  Ref source, target;
  int64_t token = 0;
  /// The index in the group whose source a broadcast reads, or whose target a
  /// reduce writes. On the other ranks that buffer is left alone.
  int64_t root = 0;
  /// For a permute: the index that each index in the group sends to.
  std::vector<int64_t> targets;
  std::optional<UsedRows> used = std::nullopt;
};

/// To or from the rank of `stage` that has this rank's other coordinates.
struct Message {
  bool send = false;
  int64_t stage = 0;
  Ref buffer;
  int64_t micro = 0;
  int64_t bytes = 0;
};

/// Messages that progress together. It starts like a `Collective`, but in a
/// third lane. Between two ranks, sends match receives in order.
struct Exchange {
  std::vector<Message> messages;
  int64_t token = 0;
};

/// Later commands start after the collective or exchange with this token has
/// finished. The token is then free again.
struct Wait {
  int64_t token = 0;
};

/// Runs a routine, whose frame starts `frame` bytes into the caller's.
struct Call {
  int64_t routine = 0;
  std::vector<Ref> arguments;
  int64_t frame = 0;
  int64_t micro = 0;
};

struct Command;

/// Iteration i adds i·`stride` to the current micro-batch.
struct Loop {
  int64_t count = 0;
  std::vector<Command> body;
  int64_t stride = 1;
};

struct Command {
  std::variant<Launch, Gemm, Attention, AttentionGrad, Zero, Copy, Collective,
               Exchange, Wait, Call, Loop>
      action;
};

/// A routine calls only routines that come before it in the manifest.
struct Routine {
  std::string name;
  std::vector<Command> commands;
};

/// A function in the executable's code.
///
/// On a CPU it is `void name(void *const *arguments, int64_t begin, int64_t
/// end)`; the runtime shares the tasks [0, grid[0]) among its threads. On CUDA
/// it is a PTX entry with one pointer for each argument.
struct Kernel {
  std::string name;
  std::array<int64_t, 3> grid = {1, 1, 1};
  std::array<int64_t, 3> block = {1, 1, 1};
  /// What a launch must read and write, each element once. For profiles.
  int64_t movedBytes = 0;
};

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// A rank's dense piece of a global tensor. Each part in `split[d]` cuts what
/// the parts before it leave of dimension d into equal chunks, rounding their
/// size up. What a chunk has beyond that is padding, which is zero when loaded
/// and never saved.
struct Shard {
  Shape shape, localShape;
  std::vector<Axes> split;
};

/// The share of a bucket that ZeRO leaves a rank. A bucket is the flattened
/// pieces of several parameters, cut into chunks of `count` elements, and a
/// rank owns the chunk of its index on `axes`.
struct Window {
  Axes axes;
  /// Where this parameter's piece starts in the bucket, in elements.
  int64_t start = 0;
  int64_t count = 0;
  /// The buffer is the whole bucket, in which only that chunk counts, rather
  /// than just the chunk.
  bool inPlace = false;
};

/// A buffer in the arena. With several slots, slot i belongs to micro-batch i.
struct Buffer {
  DType type = DType::F32;
  int64_t offset = 0;
  int64_t slots = 1;
  int64_t slotBytes = 0;
  /// Only for a parameter's copies and gradient.
  std::optional<Window> window;
};

/// A tensor of the checkpoint.
struct Weight {
  std::string name;
  /// Other names under which a file may hold it.
  std::vector<std::string> aliases;
  Shape shape;
  /// Files hold a tensor for each index of its first dimension, which replaces
  /// the `{}` in its names.
  bool stacked = false;
};

/// Drawn for each element from the seed, the weight's name and the element's
/// position in the weight, so that every layout starts from the same values.
struct Initializer {
  enum class Kind : uint8_t { Constant, Normal, Uniform };
  Kind kind = Kind::Constant;
  /// The constant, the standard deviation, or b for [-b, b].
  double value = 0;
};

/// A bucket is cut into *rows* of this many elements. Parameters share a row
/// only if they have as many dimensions, and are split alike.
inline constexpr int64_t kBucketRow = kBufferAlignment / 2;

/// What the optimizer keeps for a bucket of trained parameters. A rank has
/// `rows` of the bucket: the chunk of its index on `owners`.
struct BucketState {
  Axes owners;
  int64_t rows = 0;
  /// f32, one for each of `Manifest::states`.
  std::vector<Buffer> states;
  /// A bool for each row, which the runtime sets: whether weight decay applies
  /// to it, and whether this rank counts it in the gradient's norm.
  Buffer decayed, counted;
};

/// Where a trained parameter's piece lies in one of `Stage::buckets`.
struct BucketMember {
  int64_t bucket = 0;
  /// In elements.
  int64_t start = 0;
};

/// A rank's piece of a parameter. Global element i of the parameter is element
/// `offset + Σ i[d]·strides[d]` of its weight.
struct Parameter {
  int64_t weight = 0;
  int64_t offset = 0;
  Shape strides;
  Initializer initializer;
  Shard shard;
  /// All are loaded; the first is the one to save.
  std::vector<Buffer> copies;
  /// After a step, the gradient of the global batch's loss.
  std::optional<Buffer> gradient;
  std::optional<BucketMember> member = std::nullopt;
};

/// A tensor that `--inputs` holds.
struct Input {
  std::string name;
  DType type = DType::F32;
  /// For one step.
  Shape shape;
  /// The file may hold any number of rows along this dimension.
  std::optional<int64_t> batchDimension;
  /// If the file lacks this input: the input to use instead, or a constant.
  std::optional<std::string> defaultInput;
  std::optional<double> defaultValue;
  /// Indices must lie in [0, limit) or equal `ignored`.
  std::optional<int64_t> limit, ignored;
  /// When not empty, every element must equal `defaultValue`, and this says
  /// what to do about a file in which one does not.
  std::string unlessDefault;
};

struct Output {
  std::string name;
  DType type = DType::F32;
  Shape shape;
  std::optional<int64_t> batchDimension;
};

/// A rank's piece of `Manifest::inputs[tensor]` or `Manifest::outputs[tensor]`.
/// Its split may use the micro-batch axis.
struct Port {
  int64_t tensor = 0;
  Shard shard;
  Buffer buffer;
};

/// A number that the runtime writes into the arena before a step.
struct Scalar {
  enum class Kind : uint8_t {
    /// i32: the index on `axes`, in each slot.
    Index,
    /// f32.
    LearningRate,
    WeightDecay,
    /// f32: 1 - beta^step, where steps count from 1.
    Debias,
    /// i32: the step plus a hash of `--seed`.
    Seed,
    /// f32: what the update multiplies gradients by, to clip them.
    GradientScale,
  };
  Kind kind = Kind::Index;
  Axes axes;
  double beta = 0;
  Buffer buffer;
};

/// Constant bytes that are written into the arena once.
struct Constant {
  int64_t offset = 0;
  std::vector<uint8_t> bytes;
};

/// f32 partial sums, in any order.
struct Sums {
  Buffer buffer;
  int64_t count = 0;
};

/// The program of every rank with one coordinate on the stage axis. The arena
/// starts as zeros.
struct Stage {
  int64_t arenaBytes = 0;
  /// A step is this call; its `frame` is an offset into the arena.
  Call step;
  std::vector<Parameter> parameters;
  std::vector<Port> inputs, outputs;
  std::vector<Scalar> scalars;
  std::vector<Constant> constants;
  /// After a step, the f32 loss of the global batch, on each rank of the one
  /// stage that has it.
  std::optional<Buffer> loss;
  /// In training, a step changes no parameter or state: `update` follows it and
  /// does. `evaluate` gives only the loss, without dropout.
  std::optional<Call> update, evaluate;
  std::vector<BucketState> buckets;
  /// After a step, the squares of the gradients in the counted rows.
  std::optional<Sums> squares;
};

struct Manifest {
  Target target = Target::Cpu;
  Mode mode = Mode::Train;
  /// For a CPU, the instruction-set features that the code needs, by LLVM's
  /// names (`avx2`). For CUDA, the oldest architecture that can run it
  /// (`sm_80`).
  std::vector<std::string> requirements;
  /// The optimizer's defaults.
  double learningRate = 0, weightDecay = 0;
  /// The names of what it keeps for each trained element.
  std::vector<std::string> states;
  /// Ranks are numbered row-major.
  std::vector<MeshAxis> mesh;
  int64_t microBatches = 1;
  std::vector<Group> groups;
  std::vector<Kernel> kernels;
  std::vector<Routine> routines;
  std::vector<Weight> weights;
  std::vector<Input> inputs;
  std::vector<Output> outputs;
  std::vector<Stage> stages;
};

} // namespace kerf::format

#endif // KERF_RUNTIME_FORMAT_MANIFEST_H
