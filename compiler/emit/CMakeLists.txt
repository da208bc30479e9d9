kerf_library(KerfEmit MLIR Commands.cpp Emit.cpp Tensors.cpp
  LINK KerfCodegen KerfDistDialect KerfExecDialect KerfFormat KerfGraphDialect)
