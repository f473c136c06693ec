// What the simulated cuDNN keeps of its descriptors.

#ifndef SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_DESCRIPTIONS_H_
#define SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_DESCRIPTIONS_H_

#include <cudnn_graph.h>

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

#include "sluice/ir/dtype.h"
#include "sluice/ir/tensor_type.h"
#include "sluice/tests/backends/cuda/simulator/world.h"

namespace sluice::cuda::simulation::dnn {

inline constexpr cudnnStatus_t kRejected = CUDNN_STATUS_BAD_PARAM;
inline constexpr cudnnStatus_t kSuccess = CUDNN_STATUS_SUCCESS;

using Name = cudnnBackendAttributeName_t;
using Values = std::vector<int64_t>;

// Integers, enumerators and pointers are all kept as 64 bits.
struct Description : Object {
  cudnnBackendDescriptorType_t type = {};
  bool finalized = false;
  std::map<Name, Values> values;
  std::map<Name, double> scales;
  std::map<Name, std::vector<std::shared_ptr<Description>>> links;
  int engine = 0;  // Of an engine or a configuration: an index into kEngines.

  int64_t value(Name name) const { return values.at(name).at(0); }
  const Description& link(Name name) const { return *links.at(name).at(0); }
};

struct Tensor {
  explicit Tensor(const Description& tensor)
      : id(tensor.value(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        alignment(tensor.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT)),
        is_virtual(tensor.value(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0),
        is_by_value(tensor.values.contains(CUDNN_ATTR_TENSOR_IS_BY_VALUE) &&
                    tensor.value(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0),
        shape(tensor.values.at(CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(tensor.values.at(CUDNN_ATTR_TENSOR_STRIDES)),
        dtype(std::map<int64_t, DType>{{CUDNN_DATA_HALF, kF16},
                                       {CUDNN_DATA_BFLOAT16, kBF16},
                                       {CUDNN_DATA_FLOAT, kF32},
                                       {CUDNN_DATA_DOUBLE, kF64},
                                       {CUDNN_DATA_INT32, kI32},
                                       {CUDNN_DATA_BOOLEAN, kBool}}
                  .at(tensor.value(CUDNN_ATTR_TENSOR_DATA_TYPE))) {}

  // Unit axes broadcast.
  int64_t Index(const Values& at) const {
    int64_t index = 0;
    for (int i = 0; i < shape.size(); ++i) {
      if (shape[i] != 1) index += at[i] * strides[i];
    }
    return index;
  }

  int64_t id;
  int64_t alignment;
  bool is_virtual;
  bool is_by_value;
  Shape shape;
  Values strides;
  DType dtype;
  void* data = nullptr;
};

inline bool Advance(Values& at, const Shape& shape, int first_axis) {
  for (int axis = static_cast<int>(at.size()) - 1; axis >= first_axis; --axis) {
    if (++at[axis] < shape[axis]) return true;
    at[axis] = 0;
  }
  return false;
}

}  // namespace sluice::cuda::simulation::dnn

#endif  // SLUICE_TESTS_BACKENDS_CUDA_SIMULATOR_CUDNN_DESCRIPTIONS_H_
