// Under `ep`, a buffer of sorted rows holds the worst case, and mostly has few
// tokens. This spares the rest of it the work that comes between the GEMMs.

#ifndef KERF_PASSES_LOWER_USEDROWS_H
#define KERF_PASSES_LOWER_USEDROWS_H

#include "mlir/IR/Block.h"

namespace kerf {

/// In one device's function: guards each elementwise op on sorted rows, and
/// makes each all-to-all of them a `graph.exchange_rows`.
void skipUnusedRows(mlir::Block &body);

} // namespace kerf

#endif // KERF_PASSES_LOWER_USEDROWS_H
