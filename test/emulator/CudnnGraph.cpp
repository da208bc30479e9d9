#include "test/emulator/CudnnGraph.h"

#include "runtime/format/BFloat16.h"
#include "test/emulator/Memory.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>

namespace kerf::emulator {
namespace {

/// Batch, head, row and column.
using Index = std::array<int64_t, 4>;

template <typename Visit>
void forEach(Index sizes, Visit visit) {
  for (int64_t b = 0; b < sizes[0]; ++b)
    for (int64_t h = 0; h < sizes[1]; ++h)
      for (int64_t i = 0; i < sizes[2]; ++i)
        for (int64_t j = 0; j < sizes[3]; ++j)
          visit(Index{b, h, i, j});
}

struct Tensor {
  /// A size of 1 is broadcast.
  int64_t offsetOf(Index at) const {
    return at[0] * strides[0] + at[1] * strides[1] + at[2] * strides[2] +
           at[3] * strides[3];
  }
  float &operator[](Index at) { return values[offsetOf(at)]; }
  void load();
  void store();

  cudnnDataType_t type = {};
  Index sizes = {}, strides = {};
  /// Every type is held as f32, at the tensor's own strides.
  std::vector<float> values;
  /// Empty if the tensor is virtual.
  Bytes memory;
  bool isResult = false;
};

void Tensor::load() {
  forEach(sizes, [&](Index at) {
    int64_t i = offsetOf(at);
    values[i] =
        type == CUDNN_DATA_INT32
            ? static_cast<float>(reinterpret_cast<int32_t *>(memory.data())[i])
            : loadFloat(memory, i, type == CUDNN_DATA_BFLOAT16);
  });
}

void Tensor::store() {
  if (type == CUDNN_DATA_BFLOAT16)
    for (float &value : values)
      value = format::fromBFloat16(format::toBFloat16(value));
  if (!memory.empty())
    forEach(sizes, [&](Index at) {
      storeFloat(memory, offsetOf(at), type == CUDNN_DATA_BFLOAT16,
                 (*this)[at]);
    });
}

float apply(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
  case CUDNN_POINTWISE_IDENTITY:
    return x;
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x / b;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_CMP_GE:
    return x >= b;
  case CUDNN_POINTWISE_CMP_GT:
    return x > b;
  case CUDNN_POINTWISE_CMP_LT:
    return x < b;
  case CUDNN_POINTWISE_LOGICAL_AND:
    return x != 0 && b != 0;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return t != 0 ? x : b;
  default:
    fault("cuDNN's pointwise mode " + std::to_string(mode) +
          " is not emulated");
  }
}

/// Several heads of `c` may share one of an operand.
void multiply(Tensor &a, Tensor &b, Tensor &c) {
  require(a.sizes[2] == c.sizes[2] && a.sizes[3] == b.sizes[2] &&
              b.sizes[3] == c.sizes[3] && c.sizes[1] % a.sizes[1] == 0 &&
              c.sizes[1] % b.sizes[1] == 0,
          "the shapes of a product in cuDNN do not agree");
  int64_t aGroup = c.sizes[1] / a.sizes[1], bGroup = c.sizes[1] / b.sizes[1];
  forEach(c.sizes, [&](Index at) {
    const float *row = &a[{at[0], at[1] / aGroup, at[2], 0}];
    const float *column = &b[{at[0], at[1] / bGroup, 0, at[3]}];
    float sum = 0;
    for (int64_t k = 0; k < a.sizes[3]; ++k)
      sum += row[k * a.strides[3]] * column[k * b.strides[2]];
    c[at] = sum;
  });
}

/// Over each size of 1 in `y`, and over the heads that share one of `y`.
void reduce(cudnnReduceTensorOp_t kind, Tensor &x, Tensor &y) {
  bool adds = kind == CUDNN_REDUCE_TENSOR_ADD;
  require(adds || kind == CUDNN_REDUCE_TENSOR_MAX,
          "this reduction of cuDNN is not emulated");
  std::ranges::fill(y.values, adds ? 0 : -INFINITY);
  int64_t group = x.sizes[1] / y.sizes[1];
  forEach(x.sizes, [&](Index at) {
    float &result = y[{at[0], at[1] / group, at[2], at[3]}];
    result = adds ? result + x[at] : std::max(result, x[at]);
  });
}

/// Whether two tensors share a byte. Columns of one matrix interleave, and do
/// not.
bool overlap(const Tensor &a, const Tensor &b) {
  if (!emulator::overlap(a.memory, b.memory))
    return false;
  auto forEachByte = [](const Tensor &tensor, auto visit) {
    int64_t bytes = tensor.type == CUDNN_DATA_BFLOAT16 ? 2 : 4;
    forEach(tensor.sizes, [&](Index at) {
      for (int64_t byte = 0; byte < bytes; ++byte)
        visit(tensor.memory.data() + tensor.offsetOf(at) * bytes + byte);
    });
  };
  std::vector<bool> isInA(a.memory.size());
  forEachByte(
      a, [&](const std::byte *byte) { isInA[byte - a.memory.data()] = true; });
  bool isShared = false;
  forEachByte(b, [&](const std::byte *byte) {
    int64_t offset = byte - a.memory.data();
    isShared |= offset >= 0 && offset < std::ssize(isInA) && isInA[offset];
  });
  return isShared;
}

/// cudnn-frontend lists each op after those that it reads from.
struct Graph {
  Tensor &bind(const Descriptor &descriptor, bool isView);
  void add(const Descriptor &op);

  std::map<int64_t, void *> addresses;
  std::map<int64_t, Tensor> tensors;
  std::vector<std::function<void()>> steps;
};

Tensor &Graph::bind(const Descriptor &descriptor, bool isView) {
  auto id = descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  auto [entry, isNew] = tensors.try_emplace(id);
  Tensor &tensor = entry->second;
  if (!isNew)
    return tensor;
  tensor.type = descriptor.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE);
  auto is = [&](cudnnBackendAttributeName_t flag) {
    return descriptor.has(flag) && descriptor.value<bool>(flag);
  };
  // The strides of a virtual tensor mean nothing, unless they define a view.
  bool isVirtual = is(CUDNN_ATTR_TENSOR_IS_VIRTUAL);
  int64_t count = 1;
  for (int64_t d = 3; d >= 0; --d) {
    tensor.sizes[d] =
        descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS, d);
    if (tensor.sizes[d] > 1)
      tensor.strides[d] =
          isVirtual && !isView
              ? count
              : descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_STRIDES, d);
    count += (tensor.sizes[d] - 1) * tensor.strides[d];
  }
  tensor.values.assign(count, NAN);
  if (isVirtual)
    return tensor;

  std::string name = "cuDNN's tensor " + std::to_string(id);
  require(addresses.contains(id), name + " has no address");
  size_t bytes = count * (tensor.type == CUDNN_DATA_BFLOAT16 ? 2 : 4);
  if (is(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    tensor.memory = {static_cast<std::byte *>(addresses[id]), bytes};
    tensor.load();
    tensor.memory = {};
    return tensor;
  }
  // cudnn-frontend packs the lengths of sequences, whatever it declares.
  int64_t alignmentBytes =
      tensor.type == CUDNN_DATA_INT32
          ? 4
          : descriptor.value<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT);
  tensor.memory = resolve(addresses[id], bytes, alignmentBytes, name);
  require(tensor.type != CUDNN_DATA_BFLOAT16 ||
              std::ranges::all_of(tensor.strides,
                                  [](int64_t stride) {
                                    return stride == 1 || stride % 8 == 0;
                                  }),
          name + " has a stride that is not a multiple of 16 bytes");
  return tensor;
}

void Graph::add(const Descriptor &op) {
  auto tensor = [&](cudnnBackendAttributeName_t name) -> Tensor & {
    return bind(op.child(name), name == CUDNN_ATTR_OPERATION_RESHAPE_YDESC);
  };
  auto compute = [&](cudnnBackendAttributeName_t name, auto fill) {
    Tensor &result = tensor(name);
    result.isResult = true;
    steps.emplace_back([&result, fill] {
      fill(result);
      result.store();
    });
  };
  switch (op.type) {
  case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
    return compute(CUDNN_ATTR_OPERATION_MATMUL_CDESC,
                   [&a = tensor(CUDNN_ATTR_OPERATION_MATMUL_ADESC),
                    &b = tensor(CUDNN_ATTR_OPERATION_MATMUL_BDESC)](Tensor &c) {
                     multiply(a, b, c);
                   });
  case CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR: {
    auto kind =
        op.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .value<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR);
    return compute(CUDNN_ATTR_OPERATION_REDUCTION_YDESC,
                   [kind, &x = tensor(CUDNN_ATTR_OPERATION_REDUCTION_XDESC)](
                       Tensor &y) { reduce(kind, x, y); });
  }
  case CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR:
    return compute(
        CUDNN_ATTR_OPERATION_RESHAPE_YDESC,
        [&x = tensor(CUDNN_ATTR_OPERATION_RESHAPE_XDESC)](Tensor &y) {
          require(x.values.size() == y.values.size(),
                  "a reshape in cuDNN is not a view");
          y.values = x.values;
        });
  case CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR: {
    const Descriptor &function =
        op.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    auto mode = function.value<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    if (mode == CUDNN_POINTWISE_GEN_INDEX)
      return compute(CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
                     [axis = function.value<int64_t>(
                          CUDNN_ATTR_POINTWISE_AXIS)](Tensor &y) {
                       forEach(y.sizes, [&](Index at) {
                         y[at] = static_cast<float>(at[axis]);
                       });
                     });
    auto operand = [&](cudnnBackendAttributeName_t name) -> Tensor & {
      return tensor(op.has(name) ? name : CUDNN_ATTR_OPERATION_POINTWISE_XDESC);
    };
    return compute(
        CUDNN_ATTR_OPERATION_POINTWISE_YDESC,
        [mode, &x = operand(CUDNN_ATTR_OPERATION_POINTWISE_XDESC),
         &b = operand(CUDNN_ATTR_OPERATION_POINTWISE_BDESC),
         &t = operand(CUDNN_ATTR_OPERATION_POINTWISE_TDESC)](Tensor &y) {
          forEach(y.sizes,
                  [&](Index at) { y[at] = apply(mode, x[at], b[at], t[at]); });
        });
  }
  default:
    fault("cuDNN's op " + std::to_string(op.type) + " is not emulated");
  }
}

} // namespace

std::function<void()> bindGraph(const Descriptor &descriptor,
                                const std::map<int64_t, void *> &addresses) {
  auto graph = std::make_shared<Graph>();
  graph->addresses = addresses;
  for (const Descriptor &op :
       descriptor.get(CUDNN_ATTR_OPERATIONGRAPH_OPS).descriptors)
    graph->add(op);
  // A fused kernel writes its results while it reads.
  for (const auto &[id, result] : graph->tensors)
    for (const auto &[otherId, other] : graph->tensors)
      require(!result.isResult || id == otherId || !overlap(result, other),
              "a result of cuDNN overlaps another of its tensors");
  return [graph] {
    for (auto &[id, tensor] : graph->tensors)
      if (!tensor.isResult && !tensor.memory.empty())
        tensor.load();
    for (const auto &step : graph->steps)
      step();
  };
}

} // namespace kerf::emulator
