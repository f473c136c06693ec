// One program for all the lengths that some samples span.

#ifndef SLUICE_TRANSFORMS_CACHES_ANY_LENGTH_H_
#define SLUICE_TRANSFORMS_CACHES_ANY_LENGTH_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "sluice/ir/family_definition.h"
#include "sluice/transforms/caches/samples.h"

namespace sluice::transforms {

// The samples must be alike. The program's caches are variables, and its masks
// are padded, both to `capacity`. An op that cannot be padded is
// kUnimplemented.
absl::StatusOr<Program> ForAnyLength(const Samples& samples,
                                     const internal::Caches& caches,
                                     int64_t capacity);

// The start of a cache's variable. It takes no memory.
Array EmptyCache(TensorType type);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_CACHES_ANY_LENGTH_H_
