#include "compiler/emit/ManifestParts.h"
#include "dialects/exec/CommandOps.h"
#include "runtime/format/Error.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace kerf {
namespace {

using Commands = std::vector<format::Command>;

/// Token 0 is for the collectives that are waited for at once.
constexpr int64_t kExchangeToken = 1;

class CommandEmitter {
public:
  CommandEmitter(ModuleOp module, format::Manifest &manifest)
      : symbols(module), mesh(dist::meshOf(module)), manifest(manifest) {
    for (auto [index, kernel] :
         llvm::enumerate(module.getOps<exec::KernelOp>()))
      indices[kernel] = static_cast<int64_t>(index);
  }

  /// Callees come before their callers.
  int64_t routineOf(Operation *owner, const Twine &name) {
    if (auto known = indices.find(owner); known != indices.end())
      return known->second;
    Commands commands = emit(owner->getRegion(0).front());
    manifest.routines.push_back({name.str(), std::move(commands)});
    return indices[owner] = std::ssize(manifest.routines) - 1;
  }

  /// An op that is no command, if there was one.
  Operation *stray = nullptr;

private:
  int64_t routineOf(StringRef function) {
    return routineOf(symbols.lookup(function), function);
  }

  format::Ref refOf(StringRef name) {
    format::Buffer buffer = bufferOf(symbols.lookup<dist::VariableOp>(name));
    return {format::Ref::Base::Arena, 0, buffer.offset, buffer.slots,
            buffer.slots > 1 ? buffer.slotBytes : 0};
  }

  format::Ref refOf(Value buffer) {
    if (auto argument = dyn_cast<BlockArgument>(buffer))
      return {format::Ref::Base::Argument, argument.getArgNumber()};
    if (auto ref = buffer.getDefiningOp<dist::RefOp>())
      return refOf(ref.getVariable());
    if (auto view = buffer.getDefiningOp<exec::ViewOp>()) {
      format::Ref ref = refOf(view.getBuffer());
      ref.offset += view.getOffsetAttr().getInt();
      if (auto axes = cast_or_null<dist::AxesAttr>(view.getChunkAttr())) {
        if (!ref.axes.empty())
          stray = view;
        ref.axes = toFormat(axes.getValue());
        ref.indexBytes = dist::bytesOf(view.getType());
      }
      return ref;
    }

    return {format::Ref::Base::Frame, 0,
            plannedBytes(buffer.getDefiningOp(), exec::kOffsetAttr)};
  }

  std::optional<format::Ref> optionalRefOf(Value buffer) {
    return buffer ? std::optional(refOf(buffer)) : std::nullopt;
  }

  std::vector<format::Ref> refsOf(ValueRange buffers) {
    std::vector<format::Ref> refs;
    for (Value buffer : buffers)
      refs.push_back(refOf(buffer));
    return refs;
  }

  Commands emit(Block &block) {
    Commands commands;
    auto add = [&](auto action) { commands.push_back({std::move(action)}); };
    for (Operation &source : block)
      llvm::TypeSwitch<Operation *>(&source)
          .Case<dist::RefOp, exec::AllocOp, exec::ViewOp, func::ReturnOp>(
              [](auto) {})
          .Case([&](exec::LaunchOp op) {
            add(format::Launch{indices.lookup(symbols.lookup(op.getKernel())),
                               refsOf(op.getBuffers())});
          })
          .Case([&](exec::GemmOp op) {
            format::Gemm gemm = gemmOf(op);
            gemm.bias = optionalRefOf(op.getBias());
            gemm.addend = optionalRefOf(op.getAddend());
            add(std::move(gemm));
          })
          .Case([&](exec::GroupedGemmOp op) {
            format::Gemm gemm = gemmOf(op);
            gemm.groups = {refOf(op.getCounts()), op.getRuns(),
                           op.getLoad().convertToDouble()};
            add(std::move(gemm));
          })
          .Case([&](exec::AttentionOp op) {
            std::vector<format::Ref> d = refsOf(op.getGradients());
            if (d.empty())
              add(attentionOf(op));
            else
              add(format::AttentionGrad{attentionOf(op), d[0], d[1], d[2], d[3],
                                        stridesOf(op, 3)});
          })
          .Case([&](dist::ZeroOp op) {
            add(format::Zero{refOf(op.getBuffer()),
                             dist::bytesOf(op.getBuffer().getType())});
          })
          .Case([&](exec::CopyOp op) {
            add(format::Copy{refOf(op.getSource()), refOf(op.getTarget()),
                             dist::bytesOf(op.getSource().getType())});
          })
          .Case([&](exec::CollectiveOp op) {
            format::Collective collective = collectiveOf(op);
            if (std::vector<format::Ref> used = refsOf(op.getUsed());
                !used.empty())
              collective.used = {used[0], used[1], op.getRowsAttr().getInt()};
            add(std::move(collective));
            if (!op.getToken())
              add(format::Wait{});
          })
          .Case([&](exec::WaitOp op) {
            add(format::Wait{tokenOf(op.getTokenAttr())});
          })
          .Case([&](dist::ExchangeOp op) {
            add(exchangeOf(op));
            if (!op.getBeside())
              add(format::Wait{kExchangeToken});
          })
          .Case([&](func::CallOp op) {
            add(format::Call{routineOf(op.getCallee()),
                             refsOf(op.getOperands()),
                             plannedBytes(op, exec::kOffsetAttr)});
          })
          .Case([&](dist::RunOp op) {
            add(format::Call{routineOf(op.getFunction()),
                             {},
                             0,
                             op.getMicroAttr().getInt()});
            if (auto exchange =
                    dyn_cast_if_present<dist::ExchangeOp>(op->getPrevNode());
                exchange && exchange.getBeside())
              add(format::Wait{kExchangeToken});
          })
          .Case([&](dist::RepeatOp op) {
            add(format::Loop{op.getCountAttr().getInt(), emit(*op.getBody()),
                             static_cast<int64_t>(op.getStride())});
          })
          .Default([&](Operation *op) { stray = op; });
    return commands;
  }

  template <typename Op>
  format::Gemm gemmOf(Op op) {
    ArrayRef<int64_t> sizes = op.getSizes();
    return {refOf(op.getA()),
            refOf(op.getB()),
            refOf(op.getC()),
            dtypeOf(op.getA().getType()),
            dtypeOf(op.getC().getType()),
            sizes[0],
            sizes[1],
            sizes[2],
            sizes[3],
            op.getTransposeA(),
            op.getTransposeB(),
            op.getAccumulate()};
  }

  static format::Strides stridesOf(exec::AttentionOp op, size_t first) {
    std::optional<ArrayRef<int64_t>> all = op.getStrides();
    if (!all)
      return {};
    return {(*all)[first], (*all)[first + 1], (*all)[first + 2]};
  }

  format::Attention attentionOf(exec::AttentionOp op) {
    ArrayRef<int64_t> sizes = op.getSizes();
    auto number = [](FloatAttr x) {
      return x ? static_cast<float>(x.getValueAsDouble()) : 0;
    };
    format::Attention attention{.q = refOf(op.getQ()),
                                .k = refOf(op.getK()),
                                .v = refOf(op.getV()),
                                .out = refOf(op.getOut()),
                                .logSumExp = refOf(op.getStatistic()),
                                .keyMask = optionalRefOf(op.getMask()),
                                .type = dtypeOf(op.getQ().getType()),
                                .batch = sizes[0],
                                .queries = sizes[1],
                                .keys = sizes[2],
                                .kvHeads = sizes[3],
                                .group = sizes[4],
                                .headSize = sizes[5],
                                .scale = number(op.getScaleAttr()),
                                .causal = op.getCausal(),
                                .softcap = number(op.getSoftcapAttr()),
                                .seeds = optionalRefOf(op.getSeeds()),
                                .dropout = number(op.getDropoutAttr()),
                                .strides = stridesOf(op, 0)};
    if (IntegerAttr parts = op.getFoldedAttr())
      attention.queryAxis = {kContextAxis, 1, parts.getInt(), true};
    if (IntegerAttr size = op.getValueSizeAttr())
      attention.otherValueSize = size.getInt();
    if (IntegerAttr window = op.getWindowAttr())
      attention.window = std::min<int64_t>(window.getInt(), INT32_MAX);
    return attention;
  }

  format::Collective collectiveOf(exec::CollectiveOp op) {
    using Kind = format::Collective::Kind;
    using Reduction = format::Collective::Reduction;
    auto kind = llvm::StringSwitch<std::optional<Kind>>(op.getKind())
                    .Case("all_reduce", Kind::AllReduce)
                    .Case("all_gather", Kind::AllGather)
                    .Case("reduce_scatter", Kind::ReduceScatter)
                    .Case("all_to_all", Kind::AllToAll)
                    .Case("broadcast", Kind::Broadcast)
                    .Case("reduce", Kind::Reduce)
                    .Case("permute", Kind::Permute)
                    .Default(std::nullopt);
    if (!kind)
      throw Failure("an executable has no collective '" + op.getKind().str() +
                    "'; this is a bug in Kerf");
    const Axes &axes = cast<dist::AxesAttr>(op.getAxes()).getValue();
    auto [group, isNew] = groups.try_emplace(
        {op.getAxes(), op.getStagesAttr(), op.getBackgroundAttr()},
        manifest.groups.size());
    if (isNew)
      manifest.groups.push_back(
          {toFormat(axes), op.getStages().value_or(ArrayRef<int64_t>()).vec(),
           op.getBackground()});
    int64_t count = op.getSource().getType().getNumElements();
    if (*kind == Kind::ReduceScatter || *kind == Kind::AllToAll)
      count /= sizeOf(axes);
    return {
        *kind,
        op.getMax() ? Reduction::Max : Reduction::Sum,
        group->second,
        dtypeOf(op.getSource().getType()),
        count,
        refOf(op.getSource()),
        refOf(op.getTarget()),
        tokenOf(op.getTokenAttr()),
        static_cast<int64_t>(op.getRoot().value_or(0)),
        *kind == Kind::Permute
            ? targetsOf(axes, cast<dist::AxesAttr>(op.getToAttr()).getValue())
            : std::vector<int64_t>()};
  }

  static int64_t tokenOf(IntegerAttr token) {
    return token ? token.getInt() + kExchangeToken + 1 : 0;
  }

  /// The device whose index on `from` is i sends to the one whose index on `to`
  /// is i.
  std::vector<int64_t> targetsOf(const Axes &from, const Axes &to) const {
    std::vector<int64_t> targets(sizeOf(from));
    for (int64_t index = 0; index < std::ssize(targets); ++index) {
      int64_t rank = 0, digits = index;
      for (const AxisPart &part : llvm::reverse(from)) {
        rank += digits % part.size * mesh.strideOf(part);
        digits /= part.size;
      }
      targets[mesh.indexOf(rank, to)] = index;
    }
    return targets;
  }

  format::Exchange exchangeOf(dist::ExchangeOp op) {
    format::Exchange exchange{{}, kExchangeToken};
    for (Operation &message : *op.getBody())
      llvm::TypeSwitch<Operation *>(&message)
          .Case<dist::SendOp, dist::ReceiveOp>([&](auto typed) {
            auto variable =
                symbols.lookup<dist::VariableOp>(typed.getVariable());
            exchange.messages.push_back(
                {isa<dist::SendOp>(message), typed.getPeerAttr().getInt(),
                 refOf(typed.getVariable()), typed.getMicroAttr().getInt(),
                 dist::bytesOf(variable.getType())});
          });
    return exchange;
  }

  SymbolTable symbols;
  Mesh mesh;
  format::Manifest &manifest;
  /// Of kernels and of routines.
  DenseMap<Operation *, int64_t> indices;
  DenseMap<std::tuple<Attribute, Attribute, Attribute>, int64_t> groups;
};

} // namespace

LogicalResult emitCommands(ModuleOp module, format::Manifest &manifest) {
  CommandEmitter emitter(module, manifest);
  for (auto op : module.getOps<dist::StageOp>()) {
    using enum dist::StageProgram;
    format::Stage &stage = manifest.stages[op.getIndex()];
    dist::StageProgram program = op.getProgram();
    StringRef name = program == Step ? "stage" : stringifyEnum(program);
    format::Call &call = program == Step     ? stage.step
                         : program == Update ? stage.update.emplace()
                                             : stage.evaluate.emplace();
    call = {emitter.routineOf(op, name + Twine(op.getIndex())),
            {},
            plannedBytes(op, exec::kOffsetAttr)};
  }
  if (emitter.stray)
    return emitter.stray->emitOpError("is no command");
  return success();
}

} // namespace kerf
