// Spread walks through the order and simulates a run on unlimited threads in
// which every node takes one tick. A buffer stays at its tight offset unless a
// slot above the tight arena lets it start sooner. Tight offsets are never
// given to anyone else, so staying is always possible and the budget holds.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

#include "absl/container/btree_set.h"
#include "absl/types/span.h"
#include "sluice/scheduler/ancestry.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/owners.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

// The problem with nodes renamed to their steps.
struct Steps {
  Steps(const Problem& problem, absl::Span<const int32_t> order)
      : lifetimes(Lifetimes(problem, order)) {
    const std::vector<int32_t> step = Inverse(order);
    const int32_t count = problem.num_nodes;
    predecessors = Lists::Collect(count, [&](auto add) {
                     for (Edge edge : problem.edges) {
                       add(step[edge.before], step[edge.after]);
                     }
                   }).Transposed(count);
    std::vector<int32_t> steps;
    for (const Buffer& buffer : problem.buffers) {
      steps.clear();
      for (int32_t node : buffer.nodes) steps.push_back(step[node]);
      if (buffer.bytes == 0) steps.clear();
      SortUnique(steps);
      touchers.Append(steps);
    }
    touched = touchers.Transposed(count);
  }

  std::vector<Lifetime> lifetimes;
  Lists predecessors;
  Lists touchers;
  Lists touched;
};

// Which reuse is worth memory to avoid.
enum class Avoid {
  kNewEdges,  // Any that orders nodes which the edges leave unordered.
  kDelays,    // Only one that makes a node start at a later tick.
};

class Spreader {
 public:
  Spreader(const Steps& steps, const Packing& tight, int64_t budget,
           Avoid avoid)
      : steps_(steps),
        budget_(budget),
        avoid_(avoid),
        ancestry_(steps.predecessors),
        packing_(tight),
        slot_bytes_(tight.offsets.size()),
        usable_from_(tight.offsets.size()),
        busy_until_(tight.offsets.size()) {
    std::vector<int32_t> finish(steps.touched.size());
    for (int32_t step = 0; step < steps.touched.size(); ++step) {
      int32_t start = 0;
      for (int32_t before : steps.predecessors[step]) {
        start = std::max(start, finish[before]);
      }
      for (int32_t b : steps.touched[step]) {
        if (steps.lifetimes[b].begin == step) Place(b, start);
        start = std::max(start, usable_from_[b]);
      }
      finish[step] = start + 1;
      ticks_ = std::max(ticks_, finish[step]);
      for (int32_t b : steps.touched[step]) {
        busy_until_[b] = std::max(busy_until_[b], finish[step]);
        if (steps.lifetimes[b].end == step + 1 && slot_bytes_[b] > 0) {
          vacant_.insert({slot_bytes_[b], busy_until_[b], b});
          last_vacated_ = b;
        }
      }
    }
  }

  bool ran_out() const { return ran_out_; }
  int32_t ticks() const { return ticks_; }
  const Packing& packing() const { return packing_; }

 private:
  // A vacant slot: its size, the tick from which it is free, its last tenant.
  using Slot = std::tuple<int64_t, int32_t, int32_t>;
  static constexpr int kSlotsTried = 16;
  static constexpr int kMaxOpeners = 16;

  // Whether the buffer being placed, wanted at tick `start`, loses nothing by
  // following `tenant`.
  bool Harmless(int32_t tenant, int32_t start) {
    if (busy_until_[tenant] > start) return false;
    if (avoid_ == Avoid::kDelays) return true;
    if (openers_.size() > kMaxOpeners) return false;
    for (int32_t toucher : steps_.touchers[tenant]) {
      for (int32_t opener : openers_) {
        if (!ancestry_.Precedes(toucher, opener)) return false;
      }
    }
    return true;
  }

  void FindOpeners(int32_t b) {
    openers_.clear();
    for (int32_t toucher : steps_.touchers[b]) {
      if (openers_.size() > kMaxOpeners) return;
      if (std::ranges::none_of(openers_, [&](int32_t opener) {
            return ancestry_.Precedes(opener, toucher);
          })) {
        openers_.push_back(toucher);
      }
    }
  }

  void Place(int32_t b, int32_t start) {
    if (avoid_ == Avoid::kNewEdges) FindOpeners(b);
    const int64_t bytes = steps_.lifetimes[b].bytes;
    const int64_t home = packing_.offsets[b];
    bool harmless = true;
    homes_.ForEach(home, home + bytes, [&](int32_t tenant) {
      usable_from_[b] = std::max(usable_from_[b], busy_until_[tenant]);
      harmless = harmless && Harmless(tenant, start);
    });
    if (harmless || !Move(b, start)) homes_.Claim(home, home + bytes, b);
  }

  // Tries a harmless slot, then a new one, then one that beats waiting at home.
  bool Move(int32_t b, int32_t start) {
    const int64_t bytes = steps_.lifetimes[b].bytes;
    std::optional<Slot> soonest;
    for (const Slot& slot : Candidates(bytes)) {
      const auto [size, free_from, tenant] = slot;
      if (Harmless(tenant, start)) return Take(slot, b);
      if (free_from < (soonest ? std::get<1>(*soonest) : usable_from_[b])) {
        soonest = slot;
      }
    }
    if (bytes <= budget_ - packing_.arena_bytes) {
      packing_.offsets[b] = packing_.arena_bytes;
      packing_.arena_bytes += bytes;
      slot_bytes_[b] = bytes;
      usable_from_[b] = 0;
      return true;
    }
    ran_out_ = true;
    return soonest && Take(*soonest, b);
  }

  // The slot vacated last, which is likely an ancestor's, and the earliest
  // free slot of each of the smallest sizes that would do.
  std::vector<Slot> Candidates(int64_t bytes) const {
    std::vector<Slot> slots;
    if (last_vacated_ >= 0 && slot_bytes_[last_vacated_] == bytes) {
      slots.emplace_back(bytes, busy_until_[last_vacated_], last_vacated_);
    }
    for (auto it = vacant_.lower_bound({bytes, 0, 0});
         it != vacant_.end() && slots.size() < kSlotsTried;
         it = vacant_.lower_bound({std::get<0>(*it) + 1, 0, 0})) {
      slots.push_back(*it);
    }
    return slots;
  }

  bool Take(Slot slot, int32_t b) {
    const auto [size, free_from, tenant] = slot;
    vacant_.erase(slot);
    if (tenant == last_vacated_) last_vacated_ = -1;
    packing_.offsets[b] = packing_.offsets[tenant];
    slot_bytes_[b] = size;
    usable_from_[b] = free_from;
    return true;
  }

  const Steps& steps_;
  int64_t budget_;
  Avoid avoid_;
  Ancestry ancestry_;
  Packing packing_;
  Owners homes_;
  absl::btree_set<Slot> vacant_;
  int32_t last_vacated_ = -1;
  // The touchers of the buffer being placed that follow no other of them.
  std::vector<int32_t> openers_;
  // For each buffer; ticks, except the first, which is 0 while it is at home.
  std::vector<int64_t> slot_bytes_;
  std::vector<int32_t> usable_from_;
  std::vector<int32_t> busy_until_;
  int32_t ticks_ = 0;
  bool ran_out_ = false;
};

}  // namespace

Packing Spread(const Problem& problem, absl::Span<const int32_t> order,
               const Packing& tight, int64_t budget) {
  if (budget <= tight.arena_bytes) return tight;
  const Steps steps(problem, order);
  const Spreader generous(steps, tight, budget, Avoid::kNewEdges);
  if (!generous.ran_out()) return generous.packing();
  const Spreader frugal(steps, tight, budget, Avoid::kDelays);
  const Spreader& best = generous.ticks() < frugal.ticks() ? generous : frugal;
  const Spreader unmoved(steps, tight, tight.arena_bytes, Avoid::kDelays);
  return best.ticks() < unmoved.ticks() ? best.packing() : tight;
}

}  // namespace sluice::scheduler
