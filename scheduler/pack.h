// Places buffers in one arena so that those live at the same time never
// overlap. Every offset is a sum of sizes: for aligned offsets, round the
// sizes up.

#ifndef SLUICE_SCHEDULER_PACK_H_
#define SLUICE_SCHEDULER_PACK_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/scheduler/problem.h"  // IWYU pragma: export

namespace sluice::scheduler {

struct Packing {
  std::vector<int64_t> offsets;  // One for each buffer.
  int64_t arena_bytes = 0;       // The largest offset plus size.
};

// Looks for the smallest arena, and stops as soon as it equals the most bytes
// that are live at once. A negative size, an interval that ends before it
// begins, or sizes beyond kMaxTotalBytes are kInvalidArgument.
absl::StatusOr<Packing> Pack(absl::Span<const Lifetime> lifetimes,
                             Effort effort = Effort::kDefault);

// Reusing bytes makes the new owner wait for the old one, even where the edges
// would let them run side by side. Given `tight`, a packing of
// Lifetimes(problem, order), this moves such buffers into the room between
// tight.arena_bytes and `budget`, and takes no more of it than helps.
Packing Spread(const Problem& problem, absl::Span<const int32_t> order,
               const Packing& tight, int64_t budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACK_H_
