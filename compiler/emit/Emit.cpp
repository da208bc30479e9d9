#include "compiler/emit/Emit.h"
#include "compiler/codegen/Codegen.h"
#include "compiler/emit/ManifestParts.h"
#include "dialects/exec/CommandOps.h"

#include "mlir/IR/TypeUtilities.h"

using namespace mlir;

namespace kerf {

format::DType dtypeOf(Type tensorOrBuffer) {
  Type element = getElementTypeOrSelf(tensorOrBuffer);
  if (isa<FloatType>(element))
    return element.isBF16() ? format::DType::BF16 : format::DType::F32;
  return element.isInteger(1) ? format::DType::Bool : format::DType::I32;
}

format::Axes toFormat(const Axes &axes) {
  format::Axes parts;
  for (const AxisPart &part : axes)
    parts.push_back({part.axis.str(), part.major, part.size});
  return parts;
}

int64_t plannedBytes(Operation *op, StringRef attribute) {
  return op->getAttrOfType<IntegerAttr>(attribute).getInt();
}

format::Buffer bufferOf(dist::VariableOp variable) {
  return {dtypeOf(variable.getType()),
          plannedBytes(variable, exec::kOffsetAttr),
          static_cast<int64_t>(variable.getSlots()),
          plannedBytes(variable, exec::kBytesAttr)};
}

FailureOr<format::Executable> emitExecutable(ModuleOp module,
                                             StringRef architecture,
                                             const Processor &processor) {
  auto stages = llvm::to_vector(module.getOps<dist::StageOp>());
  if (stages.empty() || !stages.front()->hasAttr(exec::kBytesAttr))
    return module.emitError(
        "the module has no arena; run --kerf-lower before emitting it");
  FailureOr<KernelCode> code = architecture.empty()
                                   ? generateHostCode(module, processor)
                                   : generatePtx(module, architecture);
  if (failed(code))
    return failure();

  format::Executable executable;
  executable.code = std::move(code->code);
  format::Manifest &manifest = executable.manifest;
  manifest.target =
      architecture.empty() ? format::Target::Cpu : format::Target::Cuda;
  manifest.requirements = std::move(code->requirements);
  manifest.kernels = std::move(code->kernels);
  for (const AxisPart &axis : dist::meshOf(module).axes)
    if (axis.axis == kMicroAxis)
      manifest.microBatches = axis.size;
    else
      manifest.mesh.push_back({axis.axis.str(), axis.size});
  manifest.stages.resize(dist::meshOf(module).sizeOf(kStageAxis));
  for (dist::StageOp stage : stages) {
    int64_t &bytes = manifest.stages[stage.getIndex()].arenaBytes;
    bytes = std::max(bytes, plannedBytes(stage, exec::kBytesAttr));
  }
  emitTensors(module, manifest);
  if (failed(emitCommands(module, manifest)))
    return failure();
  return executable;
}

} // namespace kerf
