#include "sluice/scheduler/packing/sections.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {

Sections::Sections(absl::Span<const Lifetime> lifetimes) {
  std::vector<std::pair<int64_t, int32_t>> births;
  std::vector<std::pair<int64_t, int32_t>> deaths;
  for (const Lifetime& lifetime : lifetimes) {
    births.emplace_back(lifetime.begin, num_blocks());
    deaths.emplace_back(lifetime.end, num_blocks());
    int64_t duration = 0;
    if (__builtin_sub_overflow(lifetime.end, lifetime.begin, &duration)) {
      duration = std::numeric_limits<int64_t>::max();
    }
    blocks.push_back({.bytes = lifetime.bytes, .duration = duration});
  }
  std::ranges::sort(births);
  std::ranges::sort(deaths);
  // A section closes at the first death after a birth.
  int64_t live = 0;
  auto birth = births.begin();
  for (const auto& [time, dying] : deaths) {
    const auto first_birth = birth;
    for (; birth != births.end() && birth->first < time; ++birth) {
      blocks[birth->second].begin = size();
      live += blocks[birth->second].bytes;
    }
    if (birth != first_birth) load.push_back(live);
    max_load = std::max(max_load, live);
    blocks[dying].end = size();
    live -= blocks[dying].bytes;
  }
}

int64_t Sections::Height(absl::Span<const int64_t> offsets) const {
  int64_t height = 0;
  for (int32_t b = 0; b < num_blocks(); ++b) {
    height = std::max(height, offsets[b] + blocks[b].bytes);
  }
  return height;
}

}  // namespace sluice::scheduler
