#include "passes/prove/Executable.h"

#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace kerf::prove {

Executable::Executable(ModuleOp module, dist::StageProgram program)
    : symbols(module), devices(dist::meshOf(module)),
      programs(module.getOps<dist::StageOp>()) {
  llvm::erase_if(programs, [&](dist::StageOp stage) {
    return stage.getProgram() != program;
  });
  llvm::erase_if(devices.axes, [](const AxisPart &part) {
    return part.axis == kMicroAxis || part.axis == kStepAxis;
  });
  llvm::stable_sort(programs, [](dist::StageOp a, dist::StageOp b) {
    return a.getIndex() < b.getIndex();
  });
}

LogicalResult Executable::verify() {
  // Loose functions are never run, so there is nothing to prove of them.
  if (programs.empty())
    return success();
  int64_t count = devices.sizeOf(kStageAxis);
  auto indices = llvm::map_to_vector(programs, [](dist::StageOp stage) {
    return stage.getIndexAttr().getInt();
  });
  if (!llvm::equal(indices, llvm::seq(count)))
    return mlir::emitError(symbols.getOp()->getLoc())
           << "a mesh with pp=" << count
           << " needs one dist.stage for each index from 0 to " << count - 1
           << ", not for " << ArrayRef(indices);

  for (int64_t stage : indices) {
    WalkResult result = programs[stage]->getRegion(0).walk([&](Operation *op) {
      if (auto run = dyn_cast<dist::RunOp>(op))
        return WalkResult(verifyCall(stage, run, run.getFunctionAttr()));
      if (isa<dist::ExchangeOp, dist::RepeatOp, dist::SendOp, dist::ReceiveOp>(
              op))
        return WalkResult::advance();
      return WalkResult(emitError(stage, op)
                        << " has " << describe(op)
                        << " in its schedule; it belongs in a function");
    });
    if (result.wasInterrupted())
      return failure();
  }
  return success();
}

LogicalResult Executable::verifyCall(int64_t stage, Operation *call,
                                     FlatSymbolRefAttr callee) {
  auto function = lookup<func::FuncOp>(callee);
  if (!function || !function.getBody().hasOneBlock())
    return emitError(stage, call)
           << " runs " << callee << ", which needs a body of one block";
  if (auto [known, isNew] = isVerified.try_emplace(function, false); !isNew) {
    if (known->second)
      return success();
    return emitError(stage, call) << " never ends: " << callee << " recurses";
  }

  for (Operation &op : function.front()) {
    LogicalResult result =
        llvm::TypeSwitch<Operation *, LogicalResult>(&op)
            .Case([&](func::CallOp inner) {
              return verifyCall(stage, inner, inner.getCalleeAttr());
            })
            .Case([&](exec::CollectiveOp collective) {
              return verifyAxes(stage, collective, collective.getAxes());
            })
            .Case([&](exec::ViewOp view) {
              return verifyAxes(stage, view, view.getChunkAttr());
            })
            .Case<dist::RefOp, dist::ZeroOp, exec::AllocOp, exec::AttentionOp,
                  exec::CopyOp, exec::GemmOp, exec::GroupedGemmOp,
                  exec::LaunchOp, exec::WaitOp, func::ReturnOp>(
                [](auto) { return success(); })
            .Default([&](Operation *other) {
              return emitError(stage, other)
                     << " runs " << describe(other) << ", which is no command";
            });
    if (failed(result))
      return failure();
  }
  isVerified[function] = true;
  return success();
}

LogicalResult Executable::verifyAxes(int64_t stage, Operation *op,
                                     Attribute axes) const {
  if (!axes)
    return success();
  Mesh own = devices;
  own.axes = withoutAxis(own.axes, kStageAxis);
  for (const AxisPart &part : cast<dist::AxesAttr>(axes).getValue())
    if (own.sizeOf(part.axis) % (part.major * part.size) != 0)
      return emitError(stage, op)
             << " runs " << describe(op) << ", but " << kerf::toString({part})
             << " is no part of a stage's devices, "
             << kerf::toString(own.axes);
  return success();
}

std::string Executable::nameOf(int64_t stage) const {
  // A stage's ranks come in one run for each coordinate of the axes before it.
  constexpr int64_t kRunsShown = 3;
  int64_t ranks = sizeOf(devices.axes), stages = devices.sizeOf(kStageAxis);
  int64_t length =
      stages == 1 ? ranks : devices.strideOf({kStageAxis, 1, stages});
  int64_t runs = ranks / (stages * length);
  std::string text =
      formatv("stage {0} (rank{1} ", stage, ranks == stages ? "" : "s");
  for (int64_t run = 0; run < std::min(runs, kRunsShown); ++run) {
    int64_t first = (run * stages + stage) * length;
    text += (run ? ", " : "") + std::to_string(first);
    if (length > 1)
      text += " to " + std::to_string(first + length - 1);
  }
  return text + (runs > kRunsShown ? ", ...)" : ")");
}

InFlightDiagnostic Executable::emitError(int64_t stage, Operation *op) const {
  return mlir::emitError(op->getLoc()) << nameOf(stage);
}

static LogicalResult
unroll(Block &block, int64_t micro,
       function_ref<LogicalResult(Operation *, int64_t)> visit) {
  for (Operation &op : block) {
    if (auto repeat = dyn_cast<dist::RepeatOp>(op)) {
      auto stride = static_cast<int64_t>(repeat.getStride());
      for (int64_t i : llvm::seq(repeat.getCountAttr().getInt()))
        if (failed(unroll(*repeat.getBody(), micro + i * stride, visit)))
          return failure();
    } else if (failed(visit(&op, micro))) {
      return failure();
    }
  }
  return success();
}

LogicalResult unroll(dist::StageOp stage,
                     function_ref<LogicalResult(Operation *, int64_t)> visit) {
  return unroll(*stage.getBody(), 0, visit);
}

std::string toString(MemRefType buffer) {
  return formatv("{0}x{1}", buffer.getNumElements(), buffer.getElementType());
}

std::string signatureOf(exec::CollectiveOp collective) {
  auto spell = [](Attribute axes) {
    return kerf::toString(join(cast<dist::AxesAttr>(axes).getValue()));
  };
  std::string text = formatv("{0}{1} of {2} over {3}", collective.getKind(),
                             collective.getMax() ? " max" : "",
                             toString(collective.getSource().getType()),
                             spell(collective.getAxes()));
  if (auto to = dyn_cast_or_null<dist::AxesAttr>(collective.getToAttr()))
    text += " to " + spell(to);
  if (std::optional<uint64_t> root = collective.getRoot())
    text += " with root " + std::to_string(*root);
  if (std::optional<ArrayRef<int64_t>> stages = collective.getStages())
    text += formatv(" across stages [{0:$[, ]}]",
                    llvm::make_range(stages->begin(), stages->end()));
  return collective.getBackground() ? "background " + text : text;
}

std::string describe(Operation *op) {
  if (isa<dist::SendOp, dist::ReceiveOp>(op)) {
    Message message(op);
    return formatv("the {0} of {1} {2} stage {3}", op->getName().stripDialect(),
                   message.variable, message.isSend ? "to" : "from",
                   message.peer);
  }
  std::string text = op->getName().getStringRef().str();
  if (auto collective = dyn_cast<exec::CollectiveOp>(op))
    text = "the " + signatureOf(collective);
  else if (auto launch = dyn_cast<exec::LaunchOp>(op))
    text += " @" + launch.getKernel().str();
  if (auto function = op->getParentOfType<func::FuncOp>())
    text += " in @" + function.getName().str();
  return text;
}

std::string describe(Operation *op, int64_t micro) {
  if (isa<dist::SendOp, dist::ReceiveOp>(op))
    micro += Message(op).micro;
  return describe(op) + " for micro-batch " + std::to_string(micro);
}

Message::Message(Operation *op) : isSend(isa<dist::SendOp>(op)) {
  llvm::TypeSwitch<Operation *>(op).Case<dist::SendOp, dist::ReceiveOp>(
      [&](auto typed) {
        variable = typed.getVariableAttr();
        peer = typed.getPeerAttr().getInt();
        micro = typed.getMicroAttr().getInt();
      });
}

} // namespace kerf::prove
