// A tensor's static type: its dtype and shape. Elements are row-major.

#ifndef SLUICE_IR_TENSOR_TYPE_H_
#define SLUICE_IR_TENSOR_TYPE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/dtype.h"

namespace sluice {

using Shape = std::vector<int64_t>;

int64_t ElementCount(const Shape& shape);

// The shape that both stretch to under NumPy's rules.
absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b);

// "[2,3]".
std::string ShapeToString(const Shape& shape);

struct TensorType {
  DType dtype = kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  // Both need a type that passes Validate().
  int64_t element_count() const { return ElementCount(shape); }
  int64_t byte_size() const { return element_count() * ByteSize(dtype); }

  // Refuses negative extents and types beyond the limits.
  absl::Status Validate() const;
  // "f32[2,3]".
  std::string ToString() const;

  bool operator==(const TensorType&) const = default;

  template <typename Sink>
  friend void AbslStringify(Sink& sink, const TensorType& type) {
    sink.Append(type.ToString());
  }
};

}  // namespace sluice

#endif  // SLUICE_IR_TENSOR_TYPE_H_
