#include "sluice/scheduler/recomputing/profile.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <vector>

namespace sluice::scheduler {
namespace {

constexpr int64_t kTreeWalkWork = 40;

}  // namespace

Profile::Profile(int32_t slots, Budget& budget)
    : budget_(budget),
      leaves_(static_cast<int32_t>(std::bit_ceil<uint32_t>(slots + 1))),
      slots_(slots + 1),
      tree_(size_t{2} * leaves_) {}

void Profile::Summary::Append(const Summary& next) {
  if (sum + next.top.bytes > top.bytes) {
    top = {next.top.at, sum + next.top.bytes};
  }
  sum += next.sum;
}

void Profile::Apply(Change change) {
  const int32_t slot = SlotOf(change.at);
  std::vector<Change>& changes = slots_[slot];
  const auto at = std::ranges::lower_bound(changes, change.at, {}, &Change::at);
  if (at == changes.end() || at->at != change.at) {
    changes.insert(at, change);
  } else {
    at->bytes += change.bytes;
    if (at->bytes == 0) changes.erase(at);
  }
  size_t node = leaves_ + slot;
  tree_[node] = {};
  AppendPart(MomentOf(slot, 0), MomentOf(slot + 1, 0), tree_[node]);
  for (node /= 2; node > 0; node /= 2) {
    tree_[node] = tree_[2 * node];
    tree_[node].Append(tree_[2 * node + 1]);
  }
  budget_.Spend(kTreeWalkWork);
}

Profile::Top Profile::Highest(Moment begin, Moment end) const {
  Summary summary;
  Append(0, begin + 1, summary);
  summary.top = {begin, summary.sum};
  Append(begin + 1, end, summary);
  return summary.top;
}

void Profile::AppendPart(Moment begin, Moment end, Summary& summary) const {
  const std::vector<Change>& changes = slots_[SlotOf(begin)];
  for (const auto& [at, bytes] : changes) {
    if (at >= begin && at < end) summary.Append({bytes, {at, bytes}});
  }
  budget_.Spend(2 * std::ssize(changes));
}

void Profile::AppendSlots(int32_t begin, int32_t end, Summary& summary) const {
  Summary tail;
  for (begin += leaves_, end += leaves_; begin < end; begin /= 2, end /= 2) {
    if (begin % 2 == 1) summary.Append(tree_[begin++]);
    if (end % 2 == 1) {
      Summary longer = tree_[--end];
      longer.Append(tail);
      tail = longer;
    }
  }
  summary.Append(tail);
  budget_.Spend(kTreeWalkWork);
}

void Profile::Append(Moment begin, Moment end, Summary& summary) const {
  AppendPart(begin, end, summary);
  if (SlotOf(begin) == SlotOf(end)) return;
  AppendSlots(SlotOf(begin) + 1, SlotOf(end), summary);
  AppendPart(MomentOf(SlotOf(end), 0), end, summary);
}

}  // namespace sluice::scheduler
