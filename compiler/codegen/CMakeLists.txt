find_package(LLD REQUIRED CONFIG HINTS ${LLVM_CMAKE_DIR}/../lld)

kerf_tablegen(KerfCodegenPassesGen Passes.td
  Passes.h.inc "-gen-pass-decls -name Kernel")

kerf_library(KerfCodegen
  BodyEmitter.cpp
  BufferAccess.cpp
  Codegen.cpp
  ExpandMath.cpp
  GpuSchedule.cpp
  GpuTeam.cpp
  KernelAnalysis.cpp
  LoopBuilder.cpp
  LowerToGpu.cpp
  LowerToHost.cpp
  MachineCode.cpp
  Pipeline.cpp
  Processor.cpp
  SimplifyLoops.cpp
  MLIR LINK KerfExecDialect lldELF lldCommon DEPENDS KerfCodegenPassesGen)
