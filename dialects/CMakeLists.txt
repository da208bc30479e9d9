add_subdirectory(layout)
add_subdirectory(graph)
add_subdirectory(dist)
add_subdirectory(exec)

kerf_precompile(Dialects ${KERF_MLIR_HEADERS}
  <dialects/dist/DistDialect.h> <dialects/exec/CommandOps.h> <dialects/exec/KernelOps.h>
  <dialects/graph/GraphDialect.h>
  LINK KerfDistDialect KerfExecDialect KerfGraphDialect)
