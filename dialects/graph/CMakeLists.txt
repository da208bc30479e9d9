kerf_tablegen(KerfGraphInterfacesGenerated GraphDialect.td
  GraphInterfaces.h.inc -gen-op-interface-decls
  GraphInterfaces.cpp.inc -gen-op-interface-defs)
kerf_tablegen(KerfGraphGenerated GraphOps.td
  GraphDialect.h.inc -gen-dialect-decls
  GraphDialect.cpp.inc -gen-dialect-defs
  GraphEnums.h.inc -gen-enum-decls
  GraphEnums.cpp.inc -gen-enum-defs
  GraphTypes.h.inc -gen-typedef-decls
  GraphTypes.cpp.inc -gen-typedef-defs
  GraphOps.h.inc -gen-op-decls
  GraphOps.cpp.inc -gen-op-defs)
kerf_tablegen(KerfGraphExpertsGenerated ExpertOps.td
  ExpertOps.h.inc -gen-op-decls
  ExpertOps.cpp.inc -gen-op-defs)

kerf_library(KerfGraphDialect MLIR
  BatchNormOp.cpp
  ElementwiseOps.cpp
  ExpertOps.cpp
  Formula.cpp
  GraphDialect.cpp
  LookupOps.cpp
  ModelOps.cpp
  NetworkOps.cpp
  PinOps.cpp
  RandomOps.cpp
  Scalar.cpp
  TensorOps.cpp
  TrainingOps.cpp
  WindowOps.cpp
  LINK KerfLayout
  DEPENDS KerfGraphGenerated KerfGraphExpertsGenerated KerfGraphInterfacesGenerated)
