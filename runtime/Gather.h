// Fills a rank's local copy of a tensor from wherever the whole tensor is.

#ifndef KERF_RUNTIME_GATHER_H
#define KERF_RUNTIME_GATHER_H

#include "runtime/format/Pieces.h"
#include "runtime/format/Safetensors.h"

namespace kerf::runtime {

/// `read(ElementRun, Value *)` supplies elements of the whole tensor. Padding
/// in `local` is left as it is.
template <typename Value>
void gather(const format::Box &box, std::vector<Value> &local, auto &&read) {
  std::array<Value, 4096> staged;
  format::forEachRun(box, staged.size(), [&](const format::Run &run) {
    Value *target = &local[run.localFirst];
    format::ElementRun elements{run.first, run.stride, run.count};
    if (run.localStride == 1)
      return read(elements, target);
    read(elements, staged.data());
    for (int64_t i = 0; i < run.count; ++i)
      target[i * run.localStride] = staged[i];
  });
}

template <typename Value>
void gatherFromFile(const format::Box &box, std::vector<Value> &local,
                    const format::TensorView &tensor) {
  gather(box, local, [&](format::ElementRun run, Value *target) {
    format::readElements(tensor, run, target);
  });
}

} // namespace kerf::runtime

#endif // KERF_RUNTIME_GATHER_H
