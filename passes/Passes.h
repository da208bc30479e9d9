// Every pass; Passes.td says what each does.

#ifndef KERF_PASSES_PASSES_H
#define KERF_PASSES_PASSES_H

#include "dialects/dist/DistDialect.h"
#include "dialects/exec/ExecDialect.h"
#include "dialects/graph/GraphDialect.h"

#include "mlir/Pass/Pass.h"

namespace kerf {

#define GEN_PASS_DECL
#include "passes/Passes.h.inc"

} // namespace kerf

#endif // KERF_PASSES_PASSES_H
