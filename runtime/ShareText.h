#ifndef KERF_RUNTIME_SHARETEXT_H
#define KERF_RUNTIME_SHARETEXT_H

#include "runtime/Backend.h"

namespace kerf::runtime {

/// All ranks call it together, and get the `text` of `root`.
inline std::string shareText(Backend &backend, std::string text, int64_t root) {
  size_t length = text.size();
  backend.broadcast(std::as_writable_bytes(std::span(&length, 1)), root);
  text.resize(length);
  if (length > 0)
    backend.broadcast(std::as_writable_bytes(std::span(text)), root);
  return text;
}

} // namespace kerf::runtime

#endif // KERF_RUNTIME_SHARETEXT_H
