// Turns a model's caches into variables that are updated in place.
//
// The model joins its past to the new positions, and so has another program for
// each length of the past. With room to spare in the caches and the length as
// an input, one program serves them all.

#ifndef SLUICE_TRANSFORMS_CACHES_CACHE_VARIABLES_H_
#define SLUICE_TRANSFORMS_CACHES_CACHE_VARIABLES_H_

#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/ir/family_definition.h"

namespace sluice::transforms {

// The model as it is written, for one length of its past.
using ProgramAtLength = absl::FunctionRef<absl::StatusOr<Program>(int64_t)>;

// The program that `request`, which has a capacity, asks for. It has no past
// inputs and no present outputs, and its masks are padded to the capacity.
absl::StatusOr<internal::FamilyStage> WithCacheVariables(
    const internal::Caches& caches, const internal::FamilyRequest& request,
    ProgramAtLength at_length);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_CACHES_CACHE_VARIABLES_H_
