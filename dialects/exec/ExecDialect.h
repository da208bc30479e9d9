#ifndef KERF_DIALECTS_EXEC_EXECDIALECT_H
#define KERF_DIALECTS_EXEC_EXECDIALECT_H

#include "mlir/IR/Dialect.h"

#include "dialects/exec/ExecDialect.h.inc"

#endif // KERF_DIALECTS_EXEC_EXECDIALECT_H
