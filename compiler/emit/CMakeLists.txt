kerf_library(KerfEmit DIALECTS Commands.cpp Emit.cpp Tensors.cpp
  LINK KerfCodegen KerfDistDialect KerfExecDialect KerfFormat KerfGraphDialect)
