#include "dialects/exec/ExecDialect.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include "dialects/exec/ExecDialect.cpp.inc"

void kerf::exec::ExecDialect::initialize() {
  addKernelOps();
  addCommandOps();
}
