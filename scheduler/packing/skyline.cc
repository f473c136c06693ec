#include "sluice/scheduler/packing/skyline.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <iterator>
#include <limits>
#include <queue>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {
namespace {

constexpr int32_t kNone = std::numeric_limits<int32_t>::max();
constexpr int64_t kWall = std::numeric_limits<int64_t>::max();

int32_t Middle(int32_t low, int32_t high) { return low + (high - low) / 2; }

// The skyline as a list of level stretches, each named by its first section.
// Neighbours always differ in height.
class Outline {
 public:
  struct Stretch {
    int32_t begin;
    int32_t end;
    int64_t height;
  };

  explicit Outline(int32_t size)
      : size_(size), end_(size, kNone), begin_(size + 1), height_(size) {
    Add({0, size, 0});
  }

  Stretch TakeLowest() {
    while (true) {
      const auto [height, begin] = queue_.top();
      queue_.pop();
      if (end_[begin] == kNone || height_[begin] != height) continue;
      return {begin, std::exchange(end_[begin], kNone), height};
    }
  }

  int64_t HeightBefore(int32_t begin) const {
    return begin == 0 ? kWall : height_[begin_[begin]];
  }
  int64_t HeightAfter(int32_t end) const {
    return end == size_ ? kWall : height_[end];
  }

  void Add(Stretch stretch) {
    if (stretch.begin == stretch.end) return;
    end_[stretch.begin] = stretch.end;
    begin_[stretch.end] = stretch.begin;
    height_[stretch.begin] = stretch.height;
    queue_.emplace(stretch.height, stretch.begin);
  }

  void AddAndMerge(Stretch stretch) {
    if (HeightBefore(stretch.begin) == stretch.height) {
      stretch.begin = begin_[stretch.begin];
    }
    if (HeightAfter(stretch.end) == stretch.height) {
      stretch.end = std::exchange(end_[stretch.end], kNone);
    }
    Add(stretch);
  }

 private:
  using Key = std::pair<int64_t, int32_t>;  // Height, begin.

  int32_t size_;
  std::vector<int32_t> end_;     // By begin.
  std::vector<int32_t> begin_;   // By end.
  std::vector<int64_t> height_;  // By begin.
  std::priority_queue<Key, std::vector<Key>, std::greater<>> queue_;
};

}  // namespace

Skyline::Skyline(const Sections& sections)
    : sections_(sections), entry_of_block_(sections.num_blocks()) {
  tree_.reserve(sections.blocks.size());
  for (int32_t b = 0; b < sections.num_blocks(); ++b) {
    const Block& block = sections.blocks[b];
    tree_.push_back({.block = b, .begin = block.begin, .end = block.end});
  }
  Build(0, sections.num_blocks(), /*by_begin=*/true);
}

std::vector<int64_t> Skyline::Pack(absl::Span<const int32_t> by_urgency,
                                   Budget& budget) {
  const int32_t count = sections_.num_blocks();
  for (Entry& entry : tree_) entry.rank = kNone;
  for (int32_t rank = 0; rank < std::ssize(by_urgency); ++rank) {
    tree_[entry_of_block_[by_urgency[rank]]].rank = rank;
  }
  Reset(0, count);
  std::vector<int64_t> offsets(count, kUnplaced);
  Outline outline(sections_.size());
  for (int32_t placed = 0; placed < std::ssize(by_urgency);) {
    const auto [begin, end, height] = outline.TakeLowest();
    int32_t rank = kNone;
    Find(0, count, begin, end, rank);
    if (rank == kNone) {
      outline.AddAndMerge(
          {begin, end,
           std::min(outline.HeightBefore(begin), outline.HeightAfter(end))});
      continue;
    }
    const int32_t b = by_urgency[rank];
    const Block& block = sections_.blocks[b];
    offsets[b] = height;
    ++placed;
    Remove(0, count, entry_of_block_[b]);
    outline.Add({begin, block.begin, height});
    outline.Add({block.end, end, height});
    outline.AddAndMerge({block.begin, block.end, height + block.bytes});
  }
  budget.Spend(12 * std::exchange(visits_, 0));
  return offsets;
}

void Skyline::Build(int32_t low, int32_t high, bool by_begin) {
  if (low == high) return;
  const int32_t middle = Middle(low, high);
  std::ranges::nth_element(
      tree_.begin() + low, tree_.begin() + middle, tree_.begin() + high, {},
      [&](const Entry& entry) {
        return std::pair(by_begin ? entry.begin : entry.end, entry.block);
      });
  entry_of_block_[tree_[middle].block] = middle;
  Build(low, middle, !by_begin);
  Build(middle + 1, high, !by_begin);
}

void Skyline::Summarize(int32_t low, int32_t high) {
  ++visits_;
  const int32_t middle = Middle(low, high);
  Entry& root = tree_[middle];
  root.best_rank = root.rank;
  root.latest_begin = root.rank == kNone ? -1 : root.begin;
  root.earliest_end = root.rank == kNone ? kNone : root.end;
  const auto include = [&](const Entry& child) {
    root.best_rank = std::min(root.best_rank, child.best_rank);
    root.latest_begin = std::max(root.latest_begin, child.latest_begin);
    root.earliest_end = std::min(root.earliest_end, child.earliest_end);
  };
  if (low < middle) include(tree_[Middle(low, middle)]);
  if (middle + 1 < high) include(tree_[Middle(middle + 1, high)]);
}

void Skyline::Reset(int32_t low, int32_t high) {
  if (low == high) return;
  Reset(low, Middle(low, high));
  Reset(Middle(low, high) + 1, high);
  Summarize(low, high);
}

void Skyline::Remove(int32_t low, int32_t high, int32_t entry) {
  const int32_t middle = Middle(low, high);
  if (entry < middle) {
    Remove(low, middle, entry);
  } else if (entry > middle) {
    Remove(middle + 1, high, entry);
  } else {
    tree_[middle].rank = kNone;
  }
  Summarize(low, high);
}

void Skyline::Find(int32_t low, int32_t high, int32_t begin, int32_t end,
                   int32_t& rank) {
  if (low == high) return;
  ++visits_;
  const int32_t middle = Middle(low, high);
  const Entry& root = tree_[middle];
  if (root.best_rank >= rank || root.latest_begin < begin ||
      root.earliest_end > end) {
    return;
  }
  if (root.begin >= begin && root.end <= end) rank = std::min(rank, root.rank);
  // The more promising half goes first, so that it can prune the other.
  if (low < middle && tree_[Middle(low, middle)].best_rank == root.best_rank) {
    Find(low, middle, begin, end, rank);
    Find(middle + 1, high, begin, end, rank);
  } else {
    Find(middle + 1, high, begin, end, rank);
    Find(low, middle, begin, end, rank);
  }
}

}  // namespace sluice::scheduler
