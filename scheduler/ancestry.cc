#include "sluice/scheduler/ancestry.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {

Ancestry::Ancestry(const Lists& predecessors)
    : predecessors_(predecessors),
      label_(predecessors.size()),
      subtree_size_(predecessors.size(), 1),
      reached_(predecessors.size()) {
  const int32_t count = predecessors.size();
  std::vector<int32_t> parent(count, -1);
  std::vector<int32_t> depth(count);
  for (int32_t node = 0; node < count; ++node) {
    for (int32_t before : predecessors[node]) {
      if (depth[before] + 1 < depth[node]) continue;
      depth[node] = depth[before] + 1;
      parent[node] = before;
    }
  }
  for (int32_t node = count - 1; node >= 0; --node) {
    if (parent[node] >= 0) subtree_size_[parent[node]] += subtree_size_[node];
  }
  std::vector<int32_t> next_child_label(count);
  int32_t next_root_label = 0;
  for (int32_t node = 0; node < count; ++node) {
    int32_t& next =
        parent[node] < 0 ? next_root_label : next_child_label[parent[node]];
    label_[node] = next;
    next += subtree_size_[node];
    next_child_label[node] = label_[node] + 1;
  }
}

bool Ancestry::Precedes(int32_t before, int32_t after) {
  if (before >= after) return false;
  if (InSubtree(before, after) ||
      std::ranges::binary_search(predecessors_[after], before)) {
    return true;
  }
  found_ = {after};
  Explore(before);
  return std::ranges::any_of(
      found_, [&](int32_t node) { return InSubtree(before, node); });
}

std::vector<int32_t> Ancestry::NearestPredecessors(int32_t node) {
  const auto all = predecessors_[node];
  if (all.empty()) return {};
  const auto leads_to_last = [&](int32_t before) {
    return InSubtree(before, all.back());
  };
  if (std::ranges::all_of(all, leads_to_last)) return {all.back()};
  std::vector<int32_t> nearest(all.begin(), all.end());
  found_.assign(all.rbegin(), all.rend());
  Explore(all.front());
  // Sorted labels tell at once whether a subtree holds anything found. For a
  // few subtrees, looking at every label is quicker than sorting them.
  constexpr size_t kFew = 8;
  for (int32_t& found : found_) found = label_[found];
  if (all.size() > kFew) std::ranges::sort(found_);
  std::erase_if(nearest, [&](int32_t before) {
    if (reached_[before] == search_) return true;
    const int32_t root = label_[before];
    const auto is_below = [&,
                           end = root + subtree_size_[before]](int32_t label) {
      return root < label && label < end;
    };
    if (all.size() <= kFew) return std::ranges::any_of(found_, is_below);
    const auto next = std::ranges::upper_bound(found_, root);
    return next != found_.end() && is_below(*next);
  });
  return nearest;
}

void Ancestry::Explore(int32_t lowest) {
  ++search_;
  size_t edges_left = 48 + 4 * found_.size();
  for (size_t i = 0; i < found_.size(); ++i) {
    const auto before = predecessors_[found_[i]];
    for (auto it = before.rbegin(); it != before.rend() && *it >= lowest;
         ++it) {
      if (edges_left-- == 0) return;
      if (reached_[*it] == search_) continue;
      reached_[*it] = search_;
      found_.push_back(*it);
    }
  }
}

}  // namespace sluice::scheduler
