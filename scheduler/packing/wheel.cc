#include "sluice/scheduler/packing/wheel.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/first_fit.h"
#include "sluice/scheduler/packing/sections.h"
#include "sluice/scheduler/packing/urgency.h"

namespace sluice::scheduler {
namespace {

constexpr int kPatience = 16;   // Turns without progress.
constexpr int kMaxTurns = 256;  // Urgencies stay finite.

}  // namespace

std::optional<std::vector<int64_t>> Wheel::Turn(int64_t best_height,
                                                Budget& budget) {
  if (turns_++ == turn_limit_) StartAfresh(budget);
  std::vector<int32_t> ranked = Ranked(sections_, urgencies_, budget);
  std::erase_if(ranked, [&](int32_t b) { return left_out_[b]; });
  std::vector<int64_t> offsets = skyline_.Pack(ranked, budget);
  const int64_t height =
      std::max(sections_.Height(offsets), sections_.max_load);
  if (height < lowest_) {
    lowest_ = height;
    turn_limit_ = std::min(kPatience + 2 * turns_, kMaxTurns);
  }
  const bool promising = height < best_height;
  if (promising && ranked.size() < offsets.size()) {
    FirstFit(sections_,
             Ranked(sections_, Urgencies(sections_, Urgency::kSize), budget),
             offsets, budget);
  }
  for (int32_t b = 0; b < sections_.num_blocks(); ++b) {
    const int64_t top = offsets[b] + sections_.blocks[b].bytes;
    if (top > sections_.max_load) urgencies_[b] *= 1 + 4 * random_.Fraction();
    if (top > height) left_out_[b] = false;
  }
  if (!promising) return std::nullopt;
  return offsets;
}

void Wheel::StartAfresh(const Budget& budget) {
  // The lengths are coprime, so every pair comes up.
  constexpr std::array kRules = {Urgency::kArea,     Urgency::kCrowdedArea,
                                 Urgency::kSpanArea, Urgency::kEarly,
                                 Urgency::kArea,     Urgency::kCrowdedArea,
                                 Urgency::kLate};
  constexpr std::array kRoomyBelow = {0.9, 0.97, 0.0, 0.8, 0.94};
  urgencies_ = Urgencies(sections_, kRules[starts_ % kRules.size()]);
  const int64_t count = sections_.num_blocks();
  const bool can_fill_holes = count * count < budget.left();
  const double roomy_below = can_fill_holes
                                 ? kRoomyBelow[starts_ % kRoomyBelow.size()] *
                                       static_cast<double>(sections_.max_load)
                                 : 0;
  std::vector<int32_t> crowded = {0};  // Running counts of sections.
  for (int64_t load : sections_.load) {
    crowded.push_back(crowded.back() +
                      (static_cast<double>(load) < roomy_below ? 0 : 1));
  }
  left_out_.clear();
  for (const Block& block : sections_.blocks) {
    left_out_.push_back(crowded[block.begin] == crowded[block.end] &&
                        block.bytes < sections_.max_load / 50);
  }
  ++starts_;
  turns_ = 1;
  lowest_ = std::numeric_limits<int64_t>::max();
}

}  // namespace sluice::scheduler
