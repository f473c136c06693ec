// Chooses and makes the narrow form of one weight.

#ifndef SLUICE_TRANSFORMS_NARROW_NARROW_FORM_H_
#define SLUICE_TRANSFORMS_NARROW_NARROW_FORM_H_

#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/primitive.h"
#include "sluice/transforms/narrow/narrow_weights.h"
#include "sluice/transforms/narrow/weight_uses.h"

namespace sluice::transforms {

// The first op reads the arrays, and each further one the result before. The
// last gives the type of the weight. Both are empty if that stays as it is.
struct NarrowForm {
  std::vector<Array> arrays;
  std::vector<Primitive> ops;
};

// Whether NarrowFormOf would have to read it.
bool MayBeNarrowed(const TensorType& type, const WeightUse& use,
                   WeightFormat format);

absl::StatusOr<NarrowForm> NarrowFormOf(const Array& weight,
                                        const WeightUse& use,
                                        WeightFormat format);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_NARROW_NARROW_FORM_H_
