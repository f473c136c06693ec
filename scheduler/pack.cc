#include "sluice/scheduler/pack.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"
#include "sluice/scheduler/problem.h"
#include "sluice/scheduler/sections.h"
#include "sluice/scheduler/skyline.h"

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

std::vector<int64_t> Place(const Sections& sections, Effort /*effort*/) {
  std::vector<int32_t> by_urgency = Identity(sections.num_blocks());
  std::ranges::stable_sort(by_urgency, {}, [&](int32_t b) {
    return std::pair(-sections.blocks[b].duration, -sections.blocks[b].bytes);
  });
  Budget budget(0);
  return Skyline(sections).Pack(by_urgency, budget);
}

}  // namespace

absl::StatusOr<Packing> Pack(absl::Span<const Lifetime> lifetimes,
                             Effort effort) {
  SLUICE_RETURN_IF_ERROR(ValidateLifetimes(lifetimes));
  std::vector<Lifetime> solid;
  for (const Lifetime& lifetime : lifetimes) {
    if (TakesRoom(lifetime)) solid.push_back(lifetime);
  }
  const std::vector<int64_t> offsets = Place(Sections(solid), effort);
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
