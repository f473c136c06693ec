// Greedy skylines come first, and nearly always meet the bound on the lifetimes
// of real programs. Otherwise two searches take turns: one that repeats the
// greedy packing with better priorities, which suits large problems, and
// restarts of a complete search, which suits tight ones.

#include "sluice/scheduler/pack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/packing/best_fit.h"
#include "sluice/scheduler/packing/fit.h"
#include "sluice/scheduler/packing/sections.h"
#include "sluice/scheduler/packing/skyline.h"
#include "sluice/scheduler/packing/urgency.h"
#include "sluice/scheduler/packing/wheel.h"
#include "sluice/scheduler/problem.h"

namespace sluice::scheduler {
namespace {

absl::Status ValidateLifetimes(absl::Span<const Lifetime> lifetimes) {
  int64_t total = 0;
  for (size_t i = 0; i < lifetimes.size(); ++i) {
    const auto [begin, end, bytes] = lifetimes[i];
    if (bytes < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("buffer ", i, " has a negative size: ", bytes));
    }
    if (end < begin) {
      return absl::InvalidArgumentError(absl::StrCat(
          "buffer ", i, " ends at ", end, ", before it begins at ", begin));
    }
    if (bytes > kMaxTotalBytes - total) {
      return absl::InvalidArgumentError(
          "the buffers add up to more than 2^62 bytes");
    }
    total += bytes;
  }
  return absl::OkStatus();
}

bool TakesRoom(const Lifetime& lifetime) {
  return lifetime.bytes > 0 && lifetime.begin < lifetime.end;
}

// Small problems get little work, since they gain nothing from more.
int64_t WorkFor(int64_t blocks, Effort effort) {
  blocks = std::clamp<int64_t>(blocks, 25, 330);
  return blocks * blocks * (effort == Effort::kMax ? 60'000 : 4'000);
}

class Packer {
 public:
  explicit Packer(const Sections& sections)
      : sections_(sections),
        skyline_(sections),
        bound_(sections.max_load),
        trouble_(sections.size()) {
    for (const Block& block : sections.blocks) {
      unit_ = std::gcd(unit_, block.bytes);
    }
  }

  std::vector<int64_t> Run(Effort effort) {
    const int64_t whole = WorkFor(sections_.num_blocks(), effort);
    Budget budget(whole);
    // The first two rules run however large the problem is.
    for (int i = 0; i < kNumUrgencies && height_ > bound_; ++i) {
      if (i >= 2 && budget.spent()) break;
      const auto urgencies = Urgencies(sections_, static_cast<Urgency>(i));
      Offer(skyline_.Pack(Ranked(sections_, urgencies, budget), budget));
    }
    Wheel wheel(sections_, skyline_);
    // The wheel gets a fifth of the work, or most of it where one complete
    // search is long.
    const int64_t fit_work = FitWork(sections_);
    const bool can_fit = fit_work < whole / 4;
    const double wheel_ratio = fit_work < 50'000'000 ? 0.25 : 4;
    double wheel_credit = wheel_ratio * static_cast<double>(fit_work);
    while (height_ > bound_ && !budget.spent()) {
      // By default, the last thousandth is worth only a brief try.
      if (effort == Effort::kDefault && height_ - bound_ <= bound_ / 1000 &&
          whole - budget.left() > whole / 20) {
        break;
      }
      const int64_t before = budget.left();
      if (can_fit && wheel_credit <= 0) {
        Restart(budget);
        wheel_credit +=
            wheel_ratio * static_cast<double>(before - budget.left());
      } else {
        if (const auto offsets = wheel.Turn(height_, budget)) Offer(*offsets);
        wheel_credit -= static_cast<double>(before - budget.left());
      }
    }
    return std::move(offsets_);
  }

 private:
  void Offer(const std::vector<int64_t>& offsets) {
    const int64_t height = sections_.Height(offsets);
    if (height >= height_) return;
    height_ = height;
    offsets_ = offsets;
  }

  // One short complete search. Most aim at the bound, and the others between
  // it and the best height so far.
  void Restart(Budget& budget) {
    ++restarts_;
    int64_t capacity = bound_;
    if (random_.Below(3) == 0) {
      const int64_t units = (height_ - bound_) / unit_;
      capacity = height_ - unit_ * (1 + (units - 1) / (2 << random_.Below(3)));
    }
    std::vector<double> urgency = Urgencies(
        sections_, static_cast<Urgency>(random_.Below(kNumUrgencies)));
    const double noise = 0.25 / (1 << (2 * random_.Below(4)));
    for (double& value : urgency) value *= 1 + noise * random_.Fraction();
    const std::vector<int32_t> ranked = Ranked(sections_, urgency, budget);
    const FitResult result = Fit(sections_,
                                 {.capacity = capacity,
                                  .by_urgency = ranked,
                                  .flush_first = random_.Below(2) == 0,
                                  .lowest_first = random_.Below(2) == 0,
                                  .max_failures = 50 * Luby(restarts_)},
                                 trouble_, budget);
    if (result.outcome == FitResult::Outcome::kFound) Offer(result.offsets);
    if (result.outcome == FitResult::Outcome::kImpossible) {
      bound_ = capacity + unit_;
    }
    for (int64_t& count : trouble_) count = count * 3 / 4;
  }

  const Sections& sections_;
  Skyline skyline_;
  Random random_;
  int64_t unit_ = 0;  // Every height that matters is a multiple of it.
  int64_t bound_;     // No packing is lower.
  int64_t height_ = std::numeric_limits<int64_t>::max();
  std::vector<int64_t> offsets_;
  std::vector<int64_t> trouble_;
  uint64_t restarts_ = 0;
};

std::vector<int64_t> OffsetsOf(const Sections& sections, Effort effort) {
  // From about here on, skylines take a noticeable part of planning.
  constexpr int32_t kManyBlocks = 10'000;
  if (sections.num_blocks() >= kManyBlocks) {
    std::vector<int64_t> offsets = BestFit(sections);
    if (sections.Height(offsets) == sections.max_load) return offsets;
  }
  return Packer(sections).Run(effort);
}

}  // namespace

absl::StatusOr<Packing> Pack(absl::Span<const Lifetime> lifetimes,
                             Effort effort) {
  SLUICE_RETURN_IF_ERROR(ValidateLifetimes(lifetimes));
  std::vector<Lifetime> solid;
  for (const Lifetime& lifetime : lifetimes) {
    if (TakesRoom(lifetime)) solid.push_back(lifetime);
  }
  const Sections sections(solid);
  const std::vector<int64_t> offsets = OffsetsOf(sections, effort);
  Packing packing;
  packing.offsets.reserve(lifetimes.size());
  auto offset = offsets.begin();
  for (const Lifetime& lifetime : lifetimes) {
    packing.offsets.push_back(TakesRoom(lifetime) ? *offset++ : 0);
    packing.arena_bytes =
        std::max(packing.arena_bytes, packing.offsets.back() + lifetime.bytes);
  }
  return packing;
}

}  // namespace sluice::scheduler
