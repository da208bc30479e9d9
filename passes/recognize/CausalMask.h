// Tells whether a formula is a causal mask, without computing its elements.

#ifndef KERF_PASSES_RECOGNIZE_CAUSALMASK_H
#define KERF_PASSES_RECOGNIZE_CAUSALMASK_H

#include "dialects/graph/GraphDialect.h"

namespace kerf::graph {

/// A tensor's value where the key is no later than the query, and elsewhere.
struct Triangles {
  double past, future;
};

/// Those values, if `x` is made from constants and has no others.
std::optional<Triangles> matchTriangles(const Indexed &x, char query, char key);

} // namespace kerf::graph

#endif // KERF_PASSES_RECOGNIZE_CAUSALMASK_H
