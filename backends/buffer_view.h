// A dense, row-major tensor in the caller's own memory, on any device.
//
// A view owns nothing: the memory must stay valid while a session uses it.

#ifndef SLUICE_BACKENDS_BUFFER_VIEW_H_
#define SLUICE_BACKENDS_BUFFER_VIEW_H_

#include <utility>

#include "absl/status/statusor.h"
#include "sluice/backends/device.h"
#include "sluice/ir/array.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

class BufferView {
 public:
  // `data` must be aligned for the dtype, and each bool must be 0 or 1. A view
  // of const memory can only be an input.
  BufferView(void* data, TensorType type, Device device = Device::Cpu())
      : data_(data), type_(std::move(type)), device_(device), writable_(true) {}
  BufferView(const void* data, TensorType type, Device device = Device::Cpu())
      : data_(const_cast<void*>(data)),
        type_(std::move(type)),
        device_(device),
        writable_(false) {}

  // Copies of `array` made while a writable view is in use share its changes.
  static BufferView Reading(const Array& array) {
    return {array.bytes().data(), array.type()};
  }
  static BufferView Writing(Array& array) {
    return {array.mutable_bytes().data(), array.type()};
  }

  const void* data() const { return data_; }
  // Null unless the view is writable.
  void* mutable_data() const { return writable_ ? data_ : nullptr; }
  bool writable() const { return writable_; }
  const TensorType& type() const { return type_; }
  Device device() const { return device_; }

 private:
  void* data_;
  TensorType type_;
  Device device_;
  bool writable_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_BUFFER_VIEW_H_
