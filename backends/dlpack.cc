#include "sluice/backends/dlpack.h"

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/types/span.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"

namespace sluice {
namespace {

DLDataType ToDLDataType(DType dtype) {
  uint8_t code = IsSignedInteger(dtype) ? kDLInt : kDLUInt;
  if (IsFloat(dtype)) code = dtype == kBF16 ? kDLBfloat : kDLFloat;
  if (dtype == kBool) code = kDLBool;
  return {code, static_cast<uint8_t>(8 * ByteSize(dtype)), 1};
}

absl::StatusOr<DType> FromDLDataType(DLDataType type) {
  for (DType dtype : kAllDTypes) {
    const DLDataType known = ToDLDataType(dtype);
    if (known.code == type.code && known.bits == type.bits && type.lanes == 1) {
      return dtype;
    }
  }
  return InvalidArgument("the DLPack dtype with code ", +type.code, ", ",
                         +type.bits, " bits and ", type.lanes,
                         " lanes is not supported");
}

absl::StatusOr<Device> FromDLDevice(const DLDevice& device) {
  const int32_t type = device.device_type;
  if (type == kDLCPU || type == kDLCUDAHost) return Device::Cpu();
  if (type == kDLCUDA) return Device::Cuda(device.device_id);
  return InvalidArgument("the DLPack device type ", type,
                         " is not supported: expected CPU or CUDA memory");
}

std::vector<int64_t> ContiguousStrides(const Shape& shape) {
  std::vector<int64_t> strides(shape.size());
  int64_t stride = 1;
  for (int axis = static_cast<int>(shape.size()) - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

absl::Status CheckContiguous(const TensorType& type, const int64_t* strides) {
  if (strides == nullptr || type.element_count() == 0) return absl::OkStatus();
  const std::vector<int64_t> expected = ContiguousStrides(type.shape);
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.shape[axis] != 1 && strides[axis] != expected[axis]) {
      return InvalidArgument(
          "the DLPack tensor ", type, " is not contiguous: its strides are [",
          absl::StrJoin(absl::MakeSpan(strides, type.rank()), ","),
          "], but must be ", ShapeToString(expected));
    }
  }
  return absl::OkStatus();
}

// What a DLManagedTensorVersioned points into.
struct Description {
  Shape shape;
  std::vector<int64_t> strides;
  DLManagedTensorVersioned tensor;
};

}  // namespace

absl::StatusOr<BufferView> FromDLPack(const DLTensor& tensor) {
  if (tensor.ndim < 0 || tensor.ndim > kMaxRank) {
    return InvalidArgument("the DLPack tensor has rank ", tensor.ndim,
                           ", outside 0 to ", kMaxRank);
  }
  if (tensor.ndim > 0 && tensor.shape == nullptr) {
    return InvalidArgument("the DLPack tensor has no shape");
  }
  SLUICE_ASSIGN_OR_RETURN(const Device device, FromDLDevice(tensor.device));
  SLUICE_ASSIGN_OR_RETURN(const DType dtype, FromDLDataType(tensor.dtype));
  const TensorType type = {dtype, {tensor.shape, tensor.shape + tensor.ndim}};
  SLUICE_RETURN_IF_ERROR(type.Validate());
  SLUICE_RETURN_IF_ERROR(CheckContiguous(type, tensor.strides));
  if (type.element_count() == 0) return BufferView(tensor.data, type, device);
  if (tensor.data == nullptr) {
    return InvalidArgument("the DLPack tensor ", type, " has no data");
  }
  std::byte* data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if (reinterpret_cast<uintptr_t>(data) % ByteSize(dtype) != 0) {
    return InvalidArgument("the DLPack tensor ", type,
                           " is misaligned: its address must be a multiple of ",
                           ByteSize(dtype));
  }
  return BufferView(data, type, device);
}

absl::StatusOr<BufferView> FromDLPack(const DLManagedTensorVersioned& tensor) {
  if (tensor.version.major != DLPACK_MAJOR_VERSION) {
    return InvalidArgument("the tensor is of DLPack version ",
                           tensor.version.major, ", but Sluice reads version ",
                           DLPACK_MAJOR_VERSION);
  }
  SLUICE_ASSIGN_OR_RETURN(BufferView view, FromDLPack(tensor.dl_tensor));
  if ((tensor.flags & DLPACK_FLAG_BITMASK_READ_ONLY) == 0) return view;
  return BufferView(view.data(), view.type(), view.device());
}

DLManagedTensorVersioned* ToDLPack(const BufferView& view) {
  const TensorType& type = view.type();
  const bool on_cpu = view.device() == Device::Cpu();
  auto* owned = new Description;
  owned->shape = type.shape;
  owned->strides = ContiguousStrides(type.shape);
  owned->tensor = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = owned,
      .deleter =
          [](DLManagedTensorVersioned* self) {
            delete static_cast<Description*>(self->manager_ctx);
          },
      .flags = view.writable() ? 0 : DLPACK_FLAG_BITMASK_READ_ONLY,
      .dl_tensor = {
          // DLPack asks for a null pointer where there is no element.
          .data = type.element_count() == 0 ? nullptr
                                            : const_cast<void*>(view.data()),
          .device = {on_cpu ? kDLCPU : kDLCUDA, view.device().index()},
          .ndim = type.rank(),
          .dtype = ToDLDataType(type.dtype),
          .shape = owned->shape.data(),
          .strides = owned->strides.data(),
      }};
  return &owned->tensor;
}

}  // namespace sluice
