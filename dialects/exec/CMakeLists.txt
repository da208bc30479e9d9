kerf_tablegen(KerfExecKernelOpsGen KernelOps.td
  ExecDialect.h.inc "-gen-dialect-decls"
  ExecDialect.cpp.inc "-gen-dialect-defs"
  KernelEnums.h.inc "-gen-enum-decls"
  KernelEnums.cpp.inc "-gen-enum-defs"
  KernelOps.h.inc "-gen-op-decls"
  KernelOps.cpp.inc "-gen-op-defs")

kerf_tablegen(KerfExecCommandOpsGen CommandOps.td
  CommandOps.h.inc "-gen-op-decls"
  CommandOps.cpp.inc "-gen-op-defs")

kerf_library(KerfExecDialect CommandOps.cpp ExecDialect.cpp KernelOps.cpp
  MLIR LINK KerfDistDialect DEPENDS KerfExecCommandOpsGen KerfExecKernelOpsGen)
