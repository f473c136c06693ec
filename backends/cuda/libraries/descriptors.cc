#include "sluice/backends/cuda/libraries/descriptors.h"

#include <cudnn_graph.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/cuda/driver/gpu.h"

namespace sluice::cuda {

Descriptors::~Descriptors() {
  // A descriptor may refer to earlier ones.
  for (auto last = owned_.rbegin(); last != owned_.rend(); ++last) {
    LogIfFailed(api_.BackendDestroyDescriptor(last->handle));
  }
}

Descriptor Descriptors::Create(cudnnBackendDescriptorType_t type) {
  Descriptor descriptor;
  if (!status_.ok()) return descriptor;
  status_ = api_.BackendCreateDescriptor(type, &descriptor.handle);
  if (status_.ok()) owned_.push_back(descriptor);
  return descriptor;
}

Descriptor Descriptors::Make(cudnnBackendDescriptorType_t type,
                             absl::Span<const Attribute> attributes) {
  const Descriptor descriptor = Create(type);
  for (const Attribute& attribute : attributes) {
    if (!status_.ok()) break;
    status_ = api_.BackendSetAttribute(descriptor.handle, attribute.name,
                                       attribute.type, attribute.count,
                                       attribute.bytes.data());
  }
  if (status_.ok()) status_ = api_.BackendFinalize(descriptor.handle);
  return descriptor;
}

int64_t Descriptors::Read(Descriptor from, cudnnBackendAttributeName_t name,
                          cudnnBackendAttributeType_t type, int64_t capacity,
                          void* values) {
  if (!status_.ok() || capacity == 0) return 0;
  int64_t count = 0;
  status_ = api_.BackendGetAttribute(from.handle, name, type, capacity, &count,
                                     values);
  return status_.ok() ? std::min(count, capacity) : 0;
}

int64_t Descriptors::CountDescriptors(Descriptor from,
                                      cudnnBackendAttributeName_t name) {
  if (!status_.ok()) return 0;
  int64_t count = 0;
  status_ = api_.BackendGetAttribute(
      from.handle, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &count, nullptr);
  return status_.ok() ? count : 0;
}

std::vector<Descriptor> Descriptors::GetDescriptors(
    Descriptor from, cudnnBackendAttributeName_t name,
    cudnnBackendDescriptorType_t type, int64_t capacity) {
  // The library fills in descriptors that the caller has created.
  std::vector<Descriptor> descriptors(capacity);
  for (Descriptor& descriptor : descriptors) descriptor = Create(type);
  descriptors.resize(Read(from, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, capacity,
                          descriptors.data()));
  return descriptors;
}

}  // namespace sluice::cuda
