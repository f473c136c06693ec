// Lifetimes on the coarsest time axis that keeps their overlaps. Each unit of
// it, a section, is a maximal set of buffers that are live together.

#ifndef SLUICE_SCHEDULER_PACKING_SECTIONS_H_
#define SLUICE_SCHEDULER_PACKING_SECTIONS_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

// The offset of a block that has none yet.
inline constexpr int64_t kUnplaced = -1;

struct Block {
  int32_t begin = 0;  // The sections [begin, end).
  int32_t end = 0;
  int64_t bytes = 0;
  int64_t duration = 0;  // On the original time axis.
};

struct Sections {
  // Every lifetime must have a positive size and duration.
  explicit Sections(absl::Span<const Lifetime> lifetimes);

  int32_t size() const { return static_cast<int32_t>(load.size()); }
  int32_t num_blocks() const { return static_cast<int32_t>(blocks.size()); }
  // The arena that these offsets need.
  int64_t Height(absl::Span<const int64_t> offsets) const;

  std::vector<Block> blocks;  // One for each lifetime.
  std::vector<int64_t> load;  // The bytes live in each section.
  int64_t max_load = 0;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_SECTIONS_H_
