// cuDNN's backend descriptors, built from typed lists of attributes.
//
// The first error is kept and makes every later call do nothing, so a graph of
// descriptors is built without checks in between. All live as long as the pool.

#ifndef SLUICE_BACKENDS_CUDA_LIBRARIES_DESCRIPTORS_H_
#define SLUICE_BACKENDS_CUDA_LIBRARIES_DESCRIPTORS_H_

#include <cudnn_graph.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"
#include "sluice/backends/cuda/libraries/cudnn.h"

namespace sluice::cuda {

// cudnnBackendDescriptor_t is void*, which would pass for any pointer.
struct Descriptor {
  cudnnBackendDescriptor_t handle = nullptr;
};

template <typename T>
consteval cudnnBackendAttributeType_t AttributeTypeOf() {
  // clang-format off
  if (std::is_same_v<T, bool>) return CUDNN_TYPE_BOOLEAN;
  if (std::is_same_v<T, int64_t>) return CUDNN_TYPE_INT64;
  if (std::is_same_v<T, float>) return CUDNN_TYPE_FLOAT;
  if (std::is_same_v<T, double>) return CUDNN_TYPE_DOUBLE;
  if (std::is_same_v<T, void*>) return CUDNN_TYPE_VOID_PTR;
  if (std::is_same_v<T, Descriptor>) return CUDNN_TYPE_BACKEND_DESCRIPTOR;
  if (std::is_same_v<T, cudnnHandle_t>) return CUDNN_TYPE_HANDLE;
  if (std::is_same_v<T, cudnnDataType_t>) return CUDNN_TYPE_DATA_TYPE;
  if (std::is_same_v<T, cudnnConvolutionMode_t>) return CUDNN_TYPE_CONVOLUTION_MODE;
  if (std::is_same_v<T, cudnnPointwiseMode_t>) return CUDNN_TYPE_POINTWISE_MODE;
  if (std::is_same_v<T, cudnnReduceTensorOp_t>) return CUDNN_TYPE_REDUCTION_OPERATOR_TYPE;
  if (std::is_same_v<T, cudnnNanPropagation_t>) return CUDNN_TYPE_NAN_PROPOGATION;
  if (std::is_same_v<T, cudnnBackendHeurMode_t>) return CUDNN_TYPE_HEUR_MODE;
  if (std::is_same_v<T, cudnnBackendNumericalNote_t>) return CUDNN_TYPE_NUMERICAL_NOTE;
  // clang-format on
  __builtin_unreachable();  // Any other type fails to compile.
}

struct Attribute {
  template <typename T>
  Attribute(cudnnBackendAttributeName_t name, const T& value)
      : Attribute(name, &value, 1) {}
  template <typename T>
  Attribute(cudnnBackendAttributeName_t name, const std::vector<T>& values)
      : Attribute(name, values.data(), values.size()) {}
  template <typename T>
  Attribute(cudnnBackendAttributeName_t name, const T* values, size_t count)
      : name(name),
        type(AttributeTypeOf<T>()),
        count(static_cast<int64_t>(count)),
        bytes(reinterpret_cast<const std::byte*>(values),
              reinterpret_cast<const std::byte*>(values + count)) {}

  cudnnBackendAttributeName_t name;
  cudnnBackendAttributeType_t type;
  int64_t count;
  std::vector<std::byte> bytes;
};

class Descriptors {
 public:
  explicit Descriptors(const Cudnn& api) : api_(api) {}
  Descriptors(const Descriptors&) = delete;
  Descriptors& operator=(const Descriptors&) = delete;
  ~Descriptors();

  // Returns the error so far, and goes on as if there had been none.
  absl::Status TakeStatus() { return std::exchange(status_, {}); }

  // A finalised descriptor.
  Descriptor Make(cudnnBackendDescriptorType_t type,
                  absl::Span<const Attribute> attributes);

  // The values of an attribute that holds at most `capacity`.
  template <typename T>
  std::vector<T> Get(Descriptor from, cudnnBackendAttributeName_t name,
                     int64_t capacity) {
    std::vector<T> values(capacity);
    values.resize(
        Read(from, name, AttributeTypeOf<T>(), capacity, values.data()));
    return values;
  }

  // The same for descriptors of `type`.
  std::vector<Descriptor> GetDescriptors(Descriptor from,
                                         cudnnBackendAttributeName_t name,
                                         cudnnBackendDescriptorType_t type,
                                         int64_t capacity);

  // How many descriptors an attribute holds.
  int64_t CountDescriptors(Descriptor from, cudnnBackendAttributeName_t name);

 private:
  Descriptor Create(cudnnBackendDescriptorType_t type);
  // Returns how many it read.
  int64_t Read(Descriptor from, cudnnBackendAttributeName_t name,
               cudnnBackendAttributeType_t type, int64_t capacity,
               void* values);

  const Cudnn& api_;
  std::vector<Descriptor> owned_;
  absl::Status status_;
};

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_LIBRARIES_DESCRIPTORS_H_
