// Ways to say which blocks should lie low in a packing. None wins everywhere.

#ifndef SLUICE_SCHEDULER_PACKING_URGENCY_H_
#define SLUICE_SCHEDULER_PACKING_URGENCY_H_

#include <cstdint>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/sections.h"

namespace sluice::scheduler {

enum class Urgency : uint8_t {
  kArea,  // Size times duration.
  kEarly,
  kLate,
  kSpan,  // In sections.
  kSpanArea,
  kCrowdedArea,  // The same, counting mostly the fullest sections.
  kSize,
  kDuration,
};
inline constexpr int kNumUrgencies = 8;

// A positive number for each block; the larger, the more urgent.
std::vector<double> Urgencies(const Sections& sections, Urgency rule);

// The blocks: the most urgent first, then the longest, then the largest.
std::vector<int32_t> Ranked(const Sections& sections,
                            const std::vector<double>& urgencies,
                            Budget& budget);

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_PACKING_URGENCY_H_
