#include "sluice/scheduler/recomputing/auction.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <queue>
#include <utility>
#include <vector>

namespace sluice::scheduler {
namespace {

constexpr double kNoPrice = std::numeric_limits<double>::infinity();
constexpr double kPriceStep = 1.3;
// Growing a chain value by value takes work in the square of its length, so
// long ones are a last resort.
constexpr size_t kShortChain = 40;
constexpr size_t kLongChain = 512;

}  // namespace

Auction::Auction(const Computation& computation, Repeats& repeats,
                 Budget& budget)
    : computation_(computation),
      repeats_(repeats),
      values_(repeats.values()),
      budget_(budget),
      seen_(values_.size()) {}

bool Auction::Affords(double cost, int64_t bytes) {
  if (bytes <= 0) return false;
  const double price = cost / static_cast<double>(bytes);
  if (price <= price_) return true;
  next_price_ = std::min(next_price_, price);
  return false;
}

Profile::Top Auction::TopOf(const Gap& gap) const {
  return repeats_.profile().Highest(
      gap.begin, MomentOf(gap.slot, values_[gap.value].writers.front()));
}

std::vector<Auction::Gap> Auction::Gaps(double noise) {
  std::vector<Gap> gaps;
  for (int32_t index = 0; index < values_.size(); ++index) {
    const Repeats::Value& value = values_[index];
    budget_.Spend(4);
    if (value.last_slot < 0 || value.bytes == 0) continue;
    // A repeat that only moves to a later slot costs nothing.
    if (value.slots.size() == 1 && !Affords(value.cost, value.bytes)) continue;
    Moment previous = 0;
    for (const Moment use : value.uses) {
      budget_.Spend(10);
      const Moment made =
          repeats_.Made(index, repeats_.MakingAt(index, SlotOf(use)));
      Gap gap = {index, std::max(std::exchange(previous, use), made),
                 std::min(SlotOf(use), value.last_slot)};
      const int32_t length = gap.slot - SlotOf(gap.begin);
      if (length <= 0 || TopOf(gap).bytes <= limit_) continue;
      gap.rank = -length * (1 - noise * 2 * random_.Fraction());
      gaps.push_back(gap);
    }
  }
  std::ranges::stable_sort(gaps, {}, &Gap::rank);
  return gaps;
}

int32_t Auction::NextSlot(int32_t value, int32_t slot) const {
  const auto& slots = values_[value].slots;
  const auto next = std::ranges::upper_bound(slots, slot);
  return next == slots.end() ? -1 : *next;
}

std::vector<int32_t> Auction::Choose(const Gap& gap, Profile::Top top,
                                     bool may_shift) {
  const int64_t bytes = values_[gap.value].bytes;
  const int64_t wanted = std::min(bytes, top.bytes - limit_);
  // The repeat that would serve no one is saved.
  const int making = repeats_.MakingAt(gap.value, gap.slot);
  const bool only_moves =
      making > 0 && repeats_.Made(gap.value, making) == gap.begin;
  auto cost_of = [&](int32_t value) {
    const bool is_paid = (value == gap.value && only_moves) ||
                         (may_shift && NextSlot(value, gap.slot) >= 0);
    return is_paid ? 0 : values_[value].cost;
  };

  std::vector<int32_t> chain;
  size_t best_length = 0;
  double best_price = kNoPrice;
  double cost = 0;
  int64_t held = bytes;  // Of what would have to be live at the top.
  // Latest first, so that all who share an operand are met before it is.
  std::priority_queue<std::pair<int32_t, int32_t>> open;
  open.emplace(0, gap.value);
  ++choices_;
  while (!open.empty() && chain.size() < longest_chain_) {
    const int32_t value = open.top().second;
    open.pop();
    cost += cost_of(value);
    if (cost >= best_price * static_cast<double>(wanted) ||
        !Affords(cost, wanted)) {
      break;
    }
    chain.push_back(value);
    held -= values_[value].bytes;
    for (int32_t writer : values_[value].writers) {
      for (int32_t read : computation_.steps[writer].reads) {
        const Repeats::Value& operand = values_[read];
        budget_.Spend(30);
        if (operand.bytes == 0) continue;
        if (std::exchange(seen_[read], choices_) == choices_) continue;
        const Moment end =
            repeats_.End(read, repeats_.MakingAt(read, gap.slot));
        if (end > (may_shift ? top.at : MomentOf(gap.slot, 0))) continue;
        held += operand.bytes;
        if (gap.slot <= operand.last_slot &&
            !repeats_.Contains({read, gap.slot}) &&
            Affords(cost_of(read), operand.bytes)) {
          open.emplace(operand.writers.back(), read);
        }
      }
    }
    const int64_t freed = std::min(bytes - held, wanted);
    if (Affords(cost, freed) &&
        cost / static_cast<double>(freed) < best_price) {
      best_price = cost / static_cast<double>(freed);
      best_length = chain.size();
    }
  }
  chain.resize(best_length);
  return chain;
}

bool Auction::Buy(const Gap& gap, double tolerance) {
  // An earlier purchase may have filled the gap.
  const int making = repeats_.MakingAt(gap.value, gap.slot);
  if (repeats_.Made(gap.value, making) > gap.begin) return false;
  const Profile::Top top = TopOf(gap);
  if (top.bytes <= limit_) return false;
  const int64_t room = top.bytes - 1 - limit_;
  const int64_t ceiling =
      limit_ + std::min(room, static_cast<int64_t>(tolerance *
                                                   static_cast<double>(room)));
  for (const bool may_shift : {true, false}) {
    const std::vector<int32_t> chain = Choose(gap, top, may_shift);
    if (chain.empty()) return false;
    for (int32_t value : chain) {
      const int32_t later = may_shift ? NextSlot(value, gap.slot) : -1;
      repeats_.Toggle({value, gap.slot});
      if (later >= 0) repeats_.Toggle({value, later});
    }
    repeats_.RemoveOrphans();
    if (repeats_.GrowthAt(top.at) < 0 && repeats_.StaysWithin(ceiling) &&
        repeats_.repeated_steps() <= repeats_.most_steps()) {
      repeats_.Commit();
      return true;
    }
    repeats_.Discard();
  }
  return false;
}

void Auction::Lower(int64_t limit, Style style) {
  limit_ = limit;
  price_ = 0;
  longest_chain_ = kShortChain;
  auto goes_on = [&] {
    return repeats_.profile().peak() > limit && !budget_.spent();
  };
  while (goes_on()) {
    next_price_ = kNoPrice;
    bool bought = false;
    for (const Gap& gap : Gaps(style.noise)) {
      if (goes_on()) bought |= Buy(gap, style.tolerance);
    }
    if (bought && random_.Fraction() >= style.noise) continue;
    if (next_price_ != kNoPrice) {
      price_ = std::max(next_price_, price_ * kPriceStep) *
               (1 + style.noise * random_.Fraction());
    } else if (!bought) {
      if (longest_chain_ == kLongChain) return;
      if (std::exchange(style.tolerance, 1) == 1) longest_chain_ = kLongChain;
      price_ = 0;
    }
  }
}

void Auction::Prune(int64_t limit, Style style) {
  std::vector<std::pair<double, Repeat>> ranked;
  for (const Repeat repeat : repeats_.List()) {
    const Repeats::Value& value = values_[repeat.value];
    ranked.emplace_back(-value.cost / static_cast<double>(value.bytes) *
                            (1 - style.noise * random_.Fraction()),
                        repeat);
  }
  std::ranges::sort(ranked);
  for (bool removed = true; std::exchange(removed, false);) {
    for (const auto& [rank, repeat] : ranked) {
      if (budget_.spent()) return;
      if (!repeats_.Contains(repeat)) continue;
      repeats_.Toggle(repeat);
      repeats_.RemoveOrphans();
      if (repeats_.StaysWithin(limit)) {
        repeats_.Commit();
        removed = true;
      } else {
        repeats_.Discard();
      }
    }
  }
}

void Auction::Disturb(int64_t limit) {
  limit_ = limit;
  price_ = kNoPrice;
  const std::vector<Gap> gaps = Gaps(0);
  if (gaps.empty()) return;
  const Gap& gap = gaps[random_.Below(static_cast<int32_t>(gaps.size()))];
  repeats_.Toggle({gap.value, gap.slot});
  repeats_.RemoveOrphans();
  repeats_.Commit();
}

}  // namespace sluice::scheduler
