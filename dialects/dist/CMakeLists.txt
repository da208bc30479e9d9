kerf_tablegen(KerfDistGenerated DistOps.td
  DistDialect.h.inc -gen-dialect-decls
  DistDialect.cpp.inc -gen-dialect-defs
  DistEnums.h.inc -gen-enum-decls
  DistEnums.cpp.inc -gen-enum-defs
  DistAttributes.h.inc -gen-attrdef-decls
  DistAttributes.cpp.inc -gen-attrdef-defs
  DistOps.h.inc -gen-op-decls
  DistOps.cpp.inc -gen-op-defs)

kerf_library(KerfDistDialect MLIR DistDialect.cpp DistOps.cpp
  LINK KerfLayout
  DEPENDS KerfDistGenerated)
