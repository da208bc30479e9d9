// Bytes of a stage's arena, on all of its ranks and for any micro-batch.

#ifndef KERF_PASSES_PROVE_SPAN_H
#define KERF_PASSES_PROVE_SPAN_H

#include "dialects/layout/Mesh.h"

#include "llvm/ADT/STLFunctionalExtras.h"

namespace kerf::prove {

/// `bytes` bytes from `offset + Σ index(axes)·chunk.bytes + slot·slots.bytes`,
/// where `slot` is `(micro + shift) mod count`.
///
/// Axes belong to the IR's attributes, so equal ones have one address.
struct Span {
  struct Chunk {
    const Axes *axes = nullptr;
    int64_t bytes = 0;
    auto operator<=>(const Chunk &) const = default;
  };
  struct Slots {
    int64_t count = 1, bytes = 0, shift = 0;
    auto operator<=>(const Slots &) const = default;
  };
  /// With axes, the span is empty but on the ranks with this index on them.
  struct Root {
    const Axes *axes = nullptr;
    int64_t index = 0;
    auto operator<=>(const Root &) const = default;
  };

  int64_t offset = 0, bytes = 0;
  std::vector<Chunk> chunks = {};
  Slots slots = {};
  Root root = {};

  /// A part, as by `exec.view`.
  Span view(int64_t start, int64_t length, const Axes *chunk = nullptr) const;
  /// No rank has a byte of it before `offset`, or from here on, in any slot.
  int64_t limit() const;

  auto operator<=>(const Span &) const = default;
};

/// Answers exactly, for all ranks and one micro-batch, and keeps track of the
/// other micro-batches for which all answers so far would have been the same.
class SpanComparer {
public:
  SpanComparer(const Mesh &mesh, int64_t micro) : mesh(mesh), current(micro) {}

  /// Whether they share a byte on some rank.
  bool overlap(const Span &a, const Span &b);
  /// Whether they start at the same byte on every rank.
  bool coincide(const Span &a, const Span &b);
  /// The span that stays in this micro-batch's slot.
  Span pin(Span span);

  int64_t micro() const { return current; }
  /// The answers hold for micro-batches that are a multiple of this away.
  int64_t period() const { return repeatsAfter; }

private:
  /// Whether on some rank that has both, `holds` is true of the number of bytes
  /// by which `b` starts after `a`.
  bool onSomeRank(const Span &a, const Span &b,
                  llvm::function_ref<bool(int64_t)> holds);

  const Mesh &mesh;
  int64_t current, repeatsAfter = 1;
};

} // namespace kerf::prove

#endif // KERF_PASSES_PROVE_SPAN_H
