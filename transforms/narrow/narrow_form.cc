#include "sluice/transforms/narrow/narrow_form.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "sluice/ir/deferred.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/transforms/narrow/quantize.h"

namespace sluice::transforms {
namespace {

// Weights that are all below this would lose digits in f16.
constexpr float kSmallInF16 = 1e-3F;

bool SumsFirstAxis(const WeightUse& use) {
  return use.sums_first_axis && !use.is_looked_up;
}

// 16 where blocks would not lie along what the readers sum or look up.
int BitsFor(const TensorType& type, const WeightUse& use, WeightFormat format) {
  const int64_t depth =
      SumsFirstAxis(use) ? type.shape[0] : type.element_count() / type.shape[0];
  if (format == WeightFormat::kF16 || format == WeightFormat::kBF16 ||
      use.is_rearranged || depth % kQuantizedBlock != 0)
    return 16;
  // A table that is also the head of a language model bears on every token's
  // score, and one of short rows is likely to hold sines and cosines.
  constexpr int64_t kShortRow = 256;
  const bool is_delicate =
      use.is_looked_up && (use.is_multiplied || depth < kShortRow);
  return format == WeightFormat::kQ8 || is_delicate ? 8 : 4;
}

// Infinite if any element is not finite.
float LargestMagnitude(const Array& floats) {
  float largest = 0;
  for (const float x : floats.values<float>())
    largest = std::isnan(x) ? INFINITY : std::max(largest, std::abs(x));
  return largest;
}

}  // namespace

bool MayBeNarrowed(const TensorType& type, const WeightUse& use,
                   WeightFormat format) {
  constexpr int64_t kLeastElements = 1024;
  return use.is_weight() && IsFloat(type.dtype) && type.dtype != kF64 &&
         type.rank() >= 2 && type.element_count() >= kLeastElements &&
         BitsFor(type, use, format) < 8 * ByteSize(type.dtype);
}

absl::StatusOr<NarrowForm> NarrowFormOf(const Array& weight,
                                        const WeightUse& use,
                                        WeightFormat format) {
  SLUICE_ASSIGN_OR_RETURN(Array floats, internal::Deferred::InMemory(weight));
  if (floats.dtype() != kF32) {
    SLUICE_ASSIGN_OR_RETURN(floats, floats.Cast(kF32));
  }
  const float largest = LargestMagnitude(floats);
  // Rounding may take a weight up, and must not make it infinite.
  const float limit =
      weight.dtype() == kF16 ? kLargestF16 : std::numeric_limits<float>::max();
  if (largest > limit / 2) return NarrowForm();
  const int bits = BitsFor(weight.type(), use, format);
  if (bits == 16) {
    const DType dtype = format == WeightFormat::kBF16 ? kBF16 : kF16;
    const bool suits_f16 =
        largest <= kLargestF16 && (largest >= kSmallInF16 || largest == 0);
    if (dtype == kF16 && !suits_f16) return NarrowForm();
    SLUICE_ASSIGN_OR_RETURN(Array narrow, floats.Cast(dtype));
    return NarrowForm{{std::move(narrow)}, {prim::Cast{weight.dtype()}}};
  }
  SLUICE_ASSIGN_OR_RETURN(QuantizedMatrix matrix,
                          Quantize(floats, SumsFirstAxis(use), bits));
  NarrowForm form = {{std::move(matrix.codes), std::move(matrix.scales)},
                     {prim::Dequantize{bits, weight.dtype()}}};
  if (SumsFirstAxis(use)) form.ops.emplace_back(prim::Transpose{{1, 0}});
  if (weight.type().rank() > 2)
    form.ops.emplace_back(prim::Reshape{weight.shape()});
  return form;
}

}  // namespace sluice::transforms
