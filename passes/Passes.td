#ifndef KERF_PASSES_TD
#define KERF_PASSES_TD

include "mlir/Pass/PassBase.td"

class Kerf_Pass<string flag> : Pass<flag, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::kerf::graph::GraphDialect", "::kerf::dist::DistDialect",
    "::mlir::func::FuncDialect"];
}

class Kerf_LowerPass<string flag> : Pass<flag, "::mlir::ModuleOp"> {
  let dependentDialects = [
    "::kerf::graph::GraphDialect", "::kerf::dist::DistDialect",
    "::kerf::exec::ExecDialect"];
}

//===----------------------------------------------------------------------===//
// --kerf-prepare
//===----------------------------------------------------------------------===//

def CheckModel : Kerf_Pass<"graph-check-model"> {
  let summary = "Checks that a module is a model, and keeps what its mode needs";
  let description = [{
    A model has a `@main()`, only `graph` ops and calls, no recursion, and distinct
    names. Training needs a `graph.loss`, and drops each `graph.output`. Forward
    mode drops the loss if it would need an input, such as a target, that the outputs do not.
  }];
  let options = [Option<"train", "train", "bool", "true", "Train, or run forward only">];
}

def RemoveDropout : Kerf_Pass<"graph-remove-dropout"> {
  let summary = "Removes each `graph.dropout`, and attention's";
}

def InlineHelpers : Kerf_Pass<"graph-inline-helpers"> {
  let summary = "Inlines every call that is no layer";
  let description = [{
    A layer is a call from `@main` that passes a parameter. It gets `graph.layer`.
    A wrapper is no layer: a function that has layers of its own, as calls or as repeats,
    and takes more than twice the parameters of any function that is called again.

    A pin on such a parameter moves into the layer, and an argument that a layer does not
    use is dropped.
  }];
}

def RecognizeComposites : Kerf_Pass<"graph-recognize-composites"> {
  let summary = "Replaces a formula that is spelt out by the op that computes it";
  let description = [{
    It finds RMS and layer norms, softmax, a log-softmax that is read at the labels, GeLU
    in both forms, SiLU, RoPE, and attention with a causal mask, hidden keys or dropout.
    Neither the order of a product's parts nor that of the dimensions matters, but a row
    must be the last dimension.
  }];
}

def AbsorbViews : Kerf_Pass<"graph-absorb-views"> {
  let summary = "Moves transposes, reshapes and splits into indices and parameters";
  let description = [{
    A transpose goes into the indices of the ops beside it, and reshapes in a row become
    one. In `@main`, a reshape into heads after a projection, one out of heads before it,
    and the slices of a fused projection become views of its weight and bias.
  }];
}

def InferPorts : Kerf_Pass<"graph-infer-ports"> {
  let summary = "Works out what the runtime must know about inputs and outputs";
  let description = [{
    An input that is looked up in a table, or used as labels, gets the `limit` that
    `kerf run` checks it against. An output gets its `batch` dimension.
  }];
}

def SetSizes : Kerf_Pass<"graph-set-sizes"> {
  let summary = "Resizes the batch and the sequence";
  let description = [{
    The factor rules carry the inputs' `batch` and `sequence` tags to every
    dimension that they determine.
  }];
  let options = [
    Option<"batch", "batch", "int64_t", "0", "Rows in the global batch">,
    Option<"sequence", "sequence", "int64_t", "0", "Positions in a row">];
}

def FoldRepeats : Kerf_Pass<"graph-fold-repeats"> {
  let summary = "Turns the blocks that repeat in `@main` into layers";
  let description = [{
    It finds runs of ops with the same names and types, in which each period's products
    with a weight need those of the period before, and cuts them where the fewest bytes
    cross. Periods that also agree in attributes and wiring become calls of one function.

    What they share, and a constant in which they differ, become arguments. A mask that
    follows from an input in a few elementwise ops is computed again in each layer.
  }];
}

def KeyDropout : Kerf_Pass<"graph-key-dropout"> {
  let summary = "Gives each dropout its own random numbers";
  let description = [{
    Sites are numbered in the order in which they run. A layer takes the `graph.key` of its
    first site as arguments, so its calls still share one function.
  }];
}

def MixPrecision : Kerf_Pass<"graph-mix-precision"> {
  let summary = "Moves parameters, GEMMs and what follows from them to bf16";
  let description = [{
    Reductions, losses and whatever no parameter touches stay f32. The optimizer
    keeps an f32 master copy of each bf16 parameter.
  }];
}

def OutlineBlocks : Kerf_Pass<"graph-outline-blocks"> {
  let summary = "Turns `@main` into a chain of calls";
  let description = [{
    The ops between layers become blocks of their own. Such a block is a layer too if it
    has more than half as many products with a weight as the smallest folded layer, and
    is cut into several if it has twice as many. In a model without layers, each product
    gets one. Each cut is where the fewest bytes cross.

    What depends on no parameter and has no batch dimension, such as a count of
    tokens or a table of positions, moves to a set-up function that runs once a step
    on the whole batch.
  }];
}

def SortTokens : Kerf_Pass<"graph-sort-tokens"> {
  let summary = "Sorts tokens by expert, so that each `graph.expert_linear` is a grouped GEMM";
  let description = [{
    Tokens are dispatched once for all products with the same choices. They stay sorted
    through the elementwise ops between two products, and are combined for any other op.
  }];
  let options = [
    Option<"ep", "ep", "int64_t", "1", "The number of devices that share out the experts">,
    Option<"capacity", "capacity", "double", "0",
           "The rows for each device, in even shares; 0 is the worst case">];
}

def SpecializeBlocks : Kerf_Pass<"graph-specialize-blocks"> {
  let summary = "Marks which arguments are parameters and which need gradients";
  let description = "A function is copied where its calls differ in that.";
  let options = [Option<"train", "train", "bool", "true", "Train, or run forward only">];
}

def ShareValues : Kerf_Pass<"graph-share-values"> {
  let summary = "Adds a `graph.share` wherever several ops must agree on a sharding";
  let description = [{
    That is each argument and result of a block, and each value with several uses.
    Every op then gets a `graph.id`.
  }];
}

def Differentiate : Kerf_Pass<"graph-differentiate"> {
  let summary = "Adds the backward pass";
  let description = [{
    Each block also returns a `graph.pullback`, and `@main` pulls them in reverse.
    A backward op has the `graph.id` and the factor names of its forward op.
  }];
}

def AddOptimizer : Kerf_Pass<"graph-add-optimizer"> {
  let summary = "Adds a `graph.update` for each parameter that gets a gradient";
  let options = [Option<"optimizer", "optimizer", "std::string", "\"adamw\"",
                        "adamw or sgd">];
}

def Decompose : Kerf_Pass<"graph-decompose"> {
  let summary = "Writes softmax, norms, cross-entropy, RoPE and means in simple ops";
  let description = [{
    The pieces keep the op's `graph.id` and factor names, so they are cut alike, and
    the all-reduce of a split row's statistic follows from their own rules.
  }];
}

def Rematerialize : Kerf_Pass<"graph-rematerialize"> {
  let summary = "Computes cheap values again in the backward pass, rather than saving them";
  let description = [{
    A pullback gets its own copy of the elementwise ops that make a value, if only
    kernels read it there, and if what those ops read is saved anyway or takes no more
    room. The forward pass then writes less, and the backward pass reads no more.
  }];
}

//===----------------------------------------------------------------------===//
// Planning
//===----------------------------------------------------------------------===//

def PlanModel : Kerf_Pass<"graph-plan"> {
  let summary = "Searches for the fastest layout and writes it into the module";
  let options = [
    Option<"cluster", "cluster", "std::string", "\"cpu:1\"", "As for `kerf plan`">,
    Option<"layout", "layout", "std::string", "", "Pins, as for `kerf plan`">];
}

//===----------------------------------------------------------------------===//
// --kerf-partition
//===----------------------------------------------------------------------===//

def InsertReshards : Kerf_Pass<"dist-insert-reshards"> {
  let summary = "Gives each tensor a sharding, and reshards where strategies differ";
  let description = [{
    Users that want a value in the same sharding get the same reshard, forward and
    backward. Shares disappear, and merges become sums.
  }];
}

def LowerReshards : Kerf_Pass<"dist-lower-reshards"> {
  let summary = "Replaces each reshard by slices and collectives";
}

def Localize : Kerf_Pass<"dist-localize"> {
  let summary = "Leaves one device's program, with local shapes";
  let description = [{
    Sizes that do not divide are padded, and the padding is masked before it is
    reduced. Positions along a split factor are offset by the device's index.
  }];
}

def ClosePullbacks : Kerf_Pass<"dist-close-pullbacks"> {
  let summary = "Turns each pullback into a function";
  let description = [{
    What a pullback captures becomes a result of the forward function and an argument
    of the backward one, unless it is computed again. That is so for what costs nothing,
    and under a call's `dist.recompute` for more. `full` keeps only the block's
    arguments. `selective` also keeps the results of GEMMs, attention and reductions, and
    of each collective but an all-gather.

    A block that has a product with `dist.chunk_rows` runs whole in its backward
    function, which then returns the loss too.
  }];
}

def ChunkRows : Kerf_LowerPass<"dist-chunk-rows"> {
  let summary = "Computes a wide product, and all that needs it, some rows at a time";
  let description = [{
    From a `graph.einsum` with `dist.chunk_rows`, it finds the ops that use values of that
    size and those between them. They become a function that is called for each chunk,
    so a head's logits and their gradient are never held whole. Each of those ops must
    treat the rows apart, or else sum them into a parameter's gradient.
  }];
}

def JoinProducts : Kerf_Pass<"dist-join-products"> {
  let summary = "Makes one GEMM of those that share an operand";
  let description = [{
    Parameters with one number in `dist.joined` become one argument, transposed if their own
    dimensions do not come first, and so do their gradients. What is done to each part of a
    joined tensor is then done to the whole: the products, the sum of their input's gradients,
    their weights' gradients, and their biases. Parts that are all saved are saved as one.
  }];
}

def SplitWeightGradients : Kerf_Pass<"dist-split-weight-gradients"> {
  let summary = "Gives the gradients of parameters a function of their own";
  let description = [{
    It acts only under the `zero-bubble` schedule, which runs that function later. The
    function takes each GEMM or scatter that no input's gradient needs, what follows from
    those, and every `dist.accumulate`.
  }];
}

//===----------------------------------------------------------------------===//
// --kerf-stage
//===----------------------------------------------------------------------===//

def FormStages : Kerf_Pass<"dist-form-stages"> {
  let summary = "Splits `@main` into each stage's functions, variables and schedule";
  let description = [{
    A value that outlives a piece of work gets a variable with a slot for each
    micro-batch in flight; one that another stage needs is passed along the stages
    between. An exchange runs beside the next piece of work, unless that needs it.
  }];
}

def BucketParameters : Kerf_LowerPass<"dist-bucket-parameters"> {
  let summary = "Packs parameters into buckets, reduces their gradients, and applies ZeRO";
  let description = [{
    A bucket's reduction starts as soon as its last gradient is written, and runs in the
    background. Under ZeRO each device owns a chunk of every bucket: of its optimizer
    state at stage 1, of its gradient too at stage 2, and at stage 3 of its weights,
    which are then gathered one block ahead of their use.
  }];
}

def ExpandUpdates : Kerf_LowerPass<"dist-expand-updates"> {
  let summary = "Writes out the optimizer's formula and the gradient's norm, and declares their state";
  let description = [{
    Each is one pass over a bucket, as rows that belong to one parameter. The runtime flags
    the rows that decay, and those that this device counts in the norm.
  }];
}

def UndropEvaluation : Kerf_LowerPass<"dist-undrop-evaluation"> {
  let summary = "Gives each `evaluate` program copies of its functions without dropout";
}

//===----------------------------------------------------------------------===//
// --kerf-lower
//===----------------------------------------------------------------------===//

def LowerRouting : Kerf_LowerPass<"exec-lower-routing"> {
  let summary = "Writes `graph.route` as a counting sort, and dispatch and combine as kernels";
}

def PackOperands : Kerf_LowerPass<"exec-pack-operands"> {
  let summary = "Copies operands where a command cannot take them as they are";
  let description = [{
    That is a transpose for a GEMM or a collective, and a dense copy of a `dist.part` for
    what cannot step over other columns. A `dist.join` becomes a buffer that its pieces are
    inserted into.
  }];
}

def Fuse : Kerf_LowerPass<"exec-fuse"> {
  let summary = "Fuses elementwise ops, reductions, slices and lookups into kernels";
  let description = [{
    A kernel grows from its last op towards its producers for as long as they fit one
    loop nest. A neighbour with the same loops joins it if both read one tensor. Equal
    kernels are emitted once.
  }];
}

def Bufferize : Kerf_LowerPass<"exec-bufferize"> {
  let summary = "Replaces tensors by buffers, and ops by commands";
  let description = [{
    A value that is returned or stored is computed in that place. A GEMM whose result
    is accumulated adds onto the gradient, one whose result gets a bias or a residual adds
    those itself, and an all-reduce works in place if it can.
  }];
}

def ReuseBuffers : Kerf_LowerPass<"exec-reuse-buffers"> {
  let summary = "Lets kernels write their results over operands that nothing else needs";
  let description = [{
    Both must be temporary buffers of one type, and each point of the kernel must store
    where it loads.
  }];
}

def OverlapCollectives : Kerf_LowerPass<"exec-overlap-collectives"> {
  let summary = "Runs the tensor axis's collectives beside GEMMs";
  let description = [{
    It acts only under a `dist.overlap`. A gather or a sum then starts before the last GEMM
    that adds to a parameter's gradient, if no other collective has come since, and is waited
    for after it. Failing that, the GEMM right after a gather, or right before a sum, is cut
    by rows into at most so many pieces, and one piece travels while another is multiplied.
    No more bytes are sent, and no buffer is added.
  }];
}

def PlanArena : Kerf_LowerPass<"exec-plan-arena"> {
  let summary = "Gives each variable, frame and temporary buffer its offset";
  let description = "Buffers whose lives do not overlap share bytes.";
}

def ProveCollectives : Kerf_LowerPass<"exec-prove-collectives"> {
  let summary = "Proves that all ranks' collectives and messages match, and cannot deadlock";
  let description = [{
    It takes every one of them as blocking, so the result holds whatever overlaps.
  }];
}

def ProveNoRaces : Kerf_LowerPass<"exec-prove-no-races"> {
  let summary = "Proves that commands which may run at once do not race on the arena";
  let description = [{
    No command touches bytes that a collective or a message in flight writes, or writes
    bytes that one reads, and each collective is waited for once.
  }];
}

#endif // KERF_PASSES_TD
