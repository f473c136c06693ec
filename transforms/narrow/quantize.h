// Rounds a matrix to blocks of small integers.

#ifndef SLUICE_TRANSFORMS_NARROW_QUANTIZE_H_
#define SLUICE_TRANSFORMS_NARROW_QUANTIZE_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"

namespace sluice::transforms {

inline constexpr int64_t kQuantizedBlock = 32;
inline constexpr float kLargestF16 = 65504;

// The operands of a prim::Dequantize without zeros.
struct QuantizedMatrix {
  Array codes;
  Array scales;
};

// Of finite f32, seen as a matrix with its first axis for the rows, or with
// `transposes` as the transpose of that. A row must be whole blocks. The scales
// are f16 if that suits every row, and else f32.
absl::StatusOr<QuantizedMatrix> Quantize(const Array& weights, bool transposes,
                                         int bits);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_NARROW_QUANTIZE_H_
