#include "sluice/scheduler/packing/urgency.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <tuple>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {
namespace {

// Running sums of each section's fullness to the power 32.
std::vector<double> Crowding(const Sections& sections) {
  std::vector<double> sums = {0};
  for (int64_t load : sections.load) {
    double fullness = std::max(0.7, static_cast<double>(load) /
                                        static_cast<double>(sections.max_load));
    for (int i = 0; i < 5; ++i) fullness *= fullness;
    sums.push_back(sums.back() + fullness);
  }
  return sums;
}

}  // namespace

std::vector<double> Urgencies(const Sections& sections, Urgency rule) {
  std::vector<double> crowding;
  if (rule == Urgency::kCrowdedArea) crowding = Crowding(sections);
  const auto urgency = [&](const Block& block) -> double {
    const auto bytes = static_cast<double>(block.bytes);
    const auto duration = static_cast<double>(block.duration);
    switch (rule) {
      case Urgency::kArea:
        return bytes * duration;
      case Urgency::kEarly:
        return sections.size() - block.begin;
      case Urgency::kLate:
        return block.end;
      case Urgency::kSpan:
        return block.end - block.begin;
      case Urgency::kSpanArea:
        return bytes * (block.end - block.begin);
      case Urgency::kCrowdedArea:
        return bytes * (crowding[block.end] - crowding[block.begin]);
      case Urgency::kSize:
        return bytes;
      case Urgency::kDuration:
        break;
    }
    return duration;
  };
  std::vector<double> urgencies(sections.blocks.size());
  std::ranges::transform(sections.blocks, urgencies.begin(), urgency);
  return urgencies;
}

std::vector<int32_t> Ranked(const Sections& sections,
                            const std::vector<double>& urgencies,
                            Budget& budget) {
  std::vector<std::tuple<double, int32_t, int64_t, int32_t>> keys;
  keys.reserve(urgencies.size());
  for (int32_t b = 0; b < sections.num_blocks(); ++b) {
    const Block& block = sections.blocks[b];
    keys.emplace_back(-urgencies[b], block.begin - block.end, -block.bytes, b);
  }
  std::sort(keys.begin(), keys.end());
  budget.Spend(100 * std::ssize(keys));
  std::vector<int32_t> ranked;
  ranked.reserve(keys.size());
  for (const auto& key : keys) ranked.push_back(std::get<3>(key));
  return ranked;
}

}  // namespace sluice::scheduler
