// cuDNN's handles and descriptors. It has one engine, which takes any graph.

#include "test/emulator/CudnnGraph.h"
#include "test/emulator/Handles.h"
#include "test/emulator/Memory.h"
#include "test/emulator/Streams.h"

using namespace kerf::emulator;

namespace {

/// For later ones, cudnn-frontend asks for attention as one op.
constexpr size_t kVersion = 91200;
constexpr int64_t kWorkspaceBytes = 4096;

struct CudnnLibrary {
  cudaStream_t stream = nullptr;
};

size_t bytesOf(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
  case CUDNN_TYPE_CHAR:
    return 1;
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_DOUBLE:
    return 8;
  default:
    return 4;
  }
}

template <typename T = int64_t>
Descriptor::Attribute number(std::type_identity_t<T> value) {
  return {1, {reinterpret_cast<const char *>(&value), sizeof value}, {}};
}

Descriptor holding(cudnnBackendDescriptorType_t type,
                   cudnnBackendAttributeName_t name, const Descriptor &child) {
  return {type, true, {{name, {1, "", {child}}}}};
}

std::shared_ptr<Descriptor> lookUpFinalized(cudnnBackendDescriptor_t handle) {
  auto descriptor = lookUp<Descriptor>(handle);
  require(descriptor->isFinalized, "a cuDNN descriptor is not finalized");
  return descriptor;
}

} // namespace

size_t cudnnGetVersion() { return kVersion; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *library) {
  create<CudnnLibrary>(library);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t library) {
  finishAllStreams();
  destroy<CudnnLibrary>(library);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t library, cudaStream_t stream) {
  lookUp<CudnnLibrary>(library)->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t library, cudaStream_t *stream) {
  *stream = lookUp<CudnnLibrary>(library)->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *handle) {
  create<Descriptor>(handle)->type = type;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  if (handle)
    destroy<Descriptor>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t count, const void *values) {
  auto descriptor = lookUp<Descriptor>(handle);
  require(!descriptor->isFinalized, "a finalized cuDNN descriptor is changed");
  Descriptor::Attribute &attribute = descriptor->attributes[name] = {count};
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    attribute.bytes.assign(static_cast<const char *>(values),
                           count * bytesOf(type));
  else
    for (int64_t i = 0; i < count; ++i)
      attribute.descriptors.push_back(*lookUp<Descriptor>(
          static_cast<const cudnnBackendDescriptor_t *>(values)[i]));
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  auto descriptor = lookUp<Descriptor>(handle);
  descriptor->isFinalized = true;
  if (descriptor->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
    Descriptor engine = holding(
        CUDNN_BACKEND_ENGINE_DESCRIPTOR, CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
        descriptor->child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH));
    engine.attributes[CUDNN_ATTR_ENGINE_GLOBAL_INDEX] = number(0);
    Descriptor config = holding(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                                CUDNN_ATTR_ENGINECFG_ENGINE, engine);
    config.attributes[CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE] =
        number(kWorkspaceBytes);
    config.attributes[CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED] =
        number<int32_t>(0);
    descriptor->attributes[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {1, "", {config}};
  }
  if (descriptor->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    descriptor->attributes[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] =
        number(kWorkspaceBytes);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t handle,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type,
                                       int64_t wanted, int64_t *count,
                                       void *values) {
  auto descriptor = lookUpFinalized(handle);
  Descriptor::Attribute attribute;
  if (descriptor->has(name))
    attribute = descriptor->get(name);
  if (count)
    *count = attribute.count;
  wanted = std::min(wanted, attribute.count);
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
    attribute.bytes.copy(static_cast<char *>(values), wanted * bytesOf(type));
  else
    for (int64_t i = 0; i < wanted; ++i)
      *lookUp<Descriptor>(static_cast<cudnnBackendDescriptor_t *>(values)[i]) =
          attribute.descriptors[i];
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t library,
                                  cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t operands) {
  auto pack = lookUpFinalized(operands);
  std::map<int64_t, void *> addresses;
  for (int64_t i = 0; i < pack->get(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS).count;
       ++i)
    addresses[pack->value<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, i)] =
        pack->value<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, i);
  Bytes workspace =
      resolve(pack->value<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE),
              kWorkspaceBytes, 4, "cuDNN's workspace");
  cudaStream_t stream = lookUp<CudnnLibrary>(library)->stream;
  enqueue(stream, [=] { poison(workspace); });
  enqueue(stream, bindGraph(lookUpFinalized(plan)
                                ->child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                .child(CUDNN_ATTR_ENGINECFG_ENGINE)
                                .child(CUDNN_ATTR_ENGINE_OPERATION_GRAPH),
                            addresses));
  return CUDNN_STATUS_SUCCESS;
}
