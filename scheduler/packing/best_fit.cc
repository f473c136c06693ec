#include "sluice/scheduler/packing/best_fit.h"

#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {
namespace {

// The free ranges of an arena. No two adjoin, and the last never runs out.
class Holes {
 public:
  Holes() { Add(0, std::numeric_limits<int64_t>::max()); }

  int64_t Take(int64_t bytes) {
    const auto [size, begin] = *by_size_.lower_bound({bytes, 0});
    Remove(begin, begin + size);
    if (size > bytes) Add(begin + bytes, begin + size);
    return begin;
  }

  void Give(int64_t begin, int64_t end) {
    if (const auto below = begins_.find(begin); below != begins_.end()) {
      const int64_t old = std::exchange(begin, below->second);
      Remove(begin, old);
    }
    if (const auto above = ends_.find(end); above != ends_.end()) {
      const int64_t old = std::exchange(end, above->second);
      Remove(old, end);
    }
    Add(begin, end);
  }

 private:
  void Add(int64_t begin, int64_t end) {
    by_size_.insert({end - begin, begin});
    begins_[end] = begin;
    ends_[begin] = end;
  }

  void Remove(int64_t begin, int64_t end) {
    by_size_.erase({end - begin, begin});
    begins_.erase(end);
    ends_.erase(begin);
  }

  absl::btree_set<std::pair<int64_t, int64_t>> by_size_;  // Size, begin.
  absl::flat_hash_map<int64_t, int64_t> begins_;          // By end.
  absl::flat_hash_map<int64_t, int64_t> ends_;            // By begin.
};

}  // namespace

std::vector<int64_t> BestFit(const Sections& sections) {
  const auto blocks_by = [&](int32_t Block::* section) {
    return Lists::Collect(sections.size() + 1, [&](auto add) {
      for (int32_t b = 0; b < sections.num_blocks(); ++b)
        add(sections.blocks[b].*section, b);
    });
  };
  const Lists born = blocks_by(&Block::begin);
  const Lists dead = blocks_by(&Block::end);
  std::vector<int64_t> offsets(sections.blocks.size());
  Holes holes;
  for (int32_t section = 0; section < sections.size(); ++section) {
    for (const int32_t b : dead[section])
      holes.Give(offsets[b], offsets[b] + sections.blocks[b].bytes);
    for (const int32_t b : born[section])
      offsets[b] = holes.Take(sections.blocks[b].bytes);
  }
  return offsets;
}

}  // namespace sluice::scheduler
