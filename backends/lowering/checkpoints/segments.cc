#include "sluice/backends/lowering/checkpoints/segments.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/plan/rounding.h"

namespace sluice::lowering {
namespace {

constexpr double kMostFurtherRuns = 8;
constexpr int64_t kMostRepeatsOfSegment = 16;
// A timetable is a constant of the plan, with 16 bytes for each.
constexpr int64_t kMostSegments = int64_t{1} << 16;

// How often the first of some segments runs again, with `held` checkpoints to
// restart from. One more takes the states that no one comes back to.
struct Depth {
  Depth(int64_t segments, int64_t held) {
    while (most < segments && repeats <= kMostRepeatsOfSegment) {
      ++repeats;
      fewer = std::exchange(most, most * (held + repeats) / repeats);
    }
  }

  int64_t repeats = 0;
  // The segments that so many repeats serve, and that one less would.
  int64_t most = 1;
  int64_t fewer = 0;
};

// Every small number, and then steps of some percent.
int64_t NextToTry(int64_t number) { return number + 1 + number / 32; }

}  // namespace

std::vector<Segmenting> Segmentings(int64_t count, int64_t row_bytes,
                                    int64_t state_bytes) {
  const int64_t whole = count * row_bytes;
  std::vector<Segmenting> all = {{.length = count, .bytes = whole}};
  for (int64_t length = CeilDiv(count, kMostSegments); length < count;
       length = NextToTry(length)) {
    const int64_t segments = CeilDiv(count, length);
    const int64_t missing = segments * length - count;  // From the first.
    for (int64_t tried = 1, held = 0; held < segments - 1;
         tried = NextToTry(tried)) {
      held = std::min(tried, segments - 1);
      // Besides the checkpoints, the passes that run again carry a state.
      if (state_bytes > (whole - length * row_bytes) / (held + 2)) break;
      const Depth depth(segments, held);
      if (depth.most < segments) continue;
      const int64_t runs =
          depth.repeats * segments - depth.most * depth.repeats / (held + 1);
      const double passes =
          static_cast<double>(runs) * static_cast<double>(length) -
          static_cast<double>(missing) * static_cast<double>(depth.repeats);
      if (passes > kMostFurtherRuns * static_cast<double>(count)) continue;
      all.push_back({length, held + 1,
                     length * row_bytes + (held + 2) * state_bytes, passes});
    }
  }
  std::ranges::stable_sort(all, {}, [](const Segmenting& each) {
    return std::pair(each.repeated_passes, each.bytes);
  });
  std::vector<Segmenting> falling;
  for (const Segmenting& each : all) {
    if (falling.empty() || each.bytes < falling.back().bytes)
      falling.push_back(each);
  }
  return falling;
}

Timetable::Timetable(int64_t segments, int64_t checkpoints)
    : checkpoint(segments), restart(segments, segments) {
  std::vector<std::pair<int64_t, int64_t>> open = {{0, segments}};
  while (!open.empty()) {
    const auto [begin, end] = open.back();
    open.pop_back();
    if (end - begin < 2) continue;
    const int64_t held = checkpoints - 1 - checkpoint[begin];
    const Depth depth(end - begin, held);
    // The later part must not be shorter than it could be for no more repeats.
    const int64_t later = depth.fewer * held / (held + depth.repeats - 1);
    const int64_t middle = std::min(begin + depth.fewer, end - later);
    checkpoint[middle] = checkpoint[begin] + 1;
    restart[middle - 1] = begin;
    open.emplace_back(begin, middle);
    open.emplace_back(middle, end);
  }
}

}  // namespace sluice::lowering
