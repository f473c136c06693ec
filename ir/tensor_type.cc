#include "sluice/ir/tensor_type.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"

namespace sluice {

int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (int64_t extent : shape) count *= extent;
  return count;
}

absl::StatusOr<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  auto extent = result.end() - std::ssize(shorter);
  for (int64_t other : shorter) {
    if (*extent == 1) {
      *extent = other;
    } else if (other != 1 && other != *extent) {
      return InvalidArgument("shapes ", ShapeToString(a), " and ",
                             ShapeToString(b), " do not broadcast");
    }
    ++extent;
  }
  return result;
}

std::string ShapeToString(const Shape& shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

absl::Status TensorType::Validate() const {
  if (dtype > kF64) return InvalidArgument("unknown dtype");
  if (shape.size() > kMaxRank) {
    return InvalidArgument("rank ", shape.size(), " is above the limit of ",
                           kMaxRank);
  }
  int64_t bytes = ByteSize(dtype);
  for (int64_t extent : shape) {
    if (extent < 0) return InvalidArgument(*this, " has a negative extent");
    if (extent > kMaxTensorBytes / bytes) {
      return InvalidArgument(*this, " is above the limit of ", kMaxTensorBytes,
                             " bytes for a tensor");
    }
    bytes *= std::max<int64_t>(extent, 1);
  }
  return absl::OkStatus();
}

std::string TensorType::ToString() const {
  return absl::StrCat(dtype, ShapeToString(shape));
}

}  // namespace sluice
