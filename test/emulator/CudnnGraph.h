// The graphs of cuDNN's backend API. cudnn-frontend spells attention as matrix
// products, reductions and pointwise ops, and this computes them one by one.

#ifndef KERF_TEST_EMULATOR_CUDNNGRAPH_H
#define KERF_TEST_EMULATOR_CUDNNGRAPH_H

#include "test/emulator/Fault.h"

#include <cstring>
#include <cudnn.h>
#include <functional>
#include <map>
#include <vector>

namespace kerf::emulator {

/// A descriptor holds copies of those that it is given.
struct Descriptor {
  struct Attribute {
    int64_t count = 0;
    std::string bytes;
    std::vector<Descriptor> descriptors;
  };

  bool has(cudnnBackendAttributeName_t name) const {
    return attributes.contains(name);
  }
  const Attribute &get(cudnnBackendAttributeName_t name) const {
    if (!has(name))
      fault("a cuDNN descriptor lacks attribute " + std::to_string(name));
    return attributes.at(name);
  }
  const Descriptor &child(cudnnBackendAttributeName_t name) const {
    return get(name).descriptors.at(0);
  }
  template <typename T>
  T value(cudnnBackendAttributeName_t name, int64_t index = 0) const {
    const Attribute &attribute = get(name);
    require(index < attribute.count &&
                attribute.bytes.size() == attribute.count * sizeof(T),
            "a cuDNN attribute has too few elements, or another type");
    T result;
    std::memcpy(static_cast<void *>(&result),
                &attribute.bytes[index * sizeof(T)], sizeof(T));
    return result;
  }

  cudnnBackendDescriptorType_t type = {};
  bool isFinalized = false;
  std::map<cudnnBackendAttributeName_t, Attribute> attributes;
};

/// Checks the `addresses` of the graph's tensors, by their ids, and returns the
/// work to queue.
std::function<void()> bindGraph(const Descriptor &graph,
                                const std::map<int64_t, void *> &addresses);

} // namespace kerf::emulator

#endif // KERF_TEST_EMULATOR_CUDNNGRAPH_H
