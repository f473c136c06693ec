// Timetables against a plain simulation, and against the optimum.

#include "sluice/backends/lowering/checkpoints/segments.h"

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

#include "gtest/gtest.h"

namespace sluice::lowering {
namespace {

// The passes that run again. Fails the test if a state is not there.
int64_t RepeatedPasses(int64_t count, int64_t length, int64_t checkpoints) {
  const int64_t segments = (count + length - 1) / length;
  const Timetable table(segments, checkpoints);
  std::vector<int64_t> held(checkpoints, -1);
  for (int64_t i = 0; i < segments; ++i) held.at(table.checkpoint[i]) = i;
  EXPECT_EQ(table.restart.back(), segments);
  int64_t passes = 0;
  for (int64_t wanted = segments - 2; wanted >= 0; --wanted) {
    const int64_t first = table.restart[wanted];
    EXPECT_LE(first, wanted);
    EXPECT_EQ(held[table.checkpoint[first]], first);
    for (int64_t i = first; i <= wanted; ++i) {
      held[table.checkpoint[i]] = i;
      passes += i > 0 ? length : count - (segments - 1) * length;
    }
  }
  return passes;
}

TEST(Timetable, RepeatsTheLeastThatItsCheckpointsAllow) {
  constexpr int kLongest = 40;
  // By segments, with one checkpoint fewer than in the round.
  std::vector<int64_t> fewer(kLongest + 1, std::numeric_limits<int32_t>::max());
  fewer[1] = 0;
  for (int checkpoints = 2; checkpoints <= 7; ++checkpoints) {
    std::vector<int64_t> least = fewer;
    for (int count = 2; count <= kLongest; ++count) {
      for (int first = 1; first < count; ++first) {
        least[count] =
            std::min(least[count], first + least[first] + fewer[count - first]);
      }
      if (least[count] > 8 * count) continue;
      EXPECT_EQ(RepeatedPasses(count, 1, checkpoints), least[count])
          << count << " segments, " << checkpoints << " checkpoints";
    }
    fewer = least;
  }
}

TEST(Segmentings, TradeBytesForRepeatsAsTheySay) {
  for (const int64_t count : {2, 3, 17, 64, 997, 10'000}) {
    const std::vector<Segmenting> all = Segmentings(count, 400, 100);
    EXPECT_EQ(all[0].bytes, count * 400);
    for (int i = 1; i < all.size(); ++i) {
      EXPECT_LT(all[i].bytes, all[i - 1].bytes);
      EXPECT_GT(all[i].repeated_passes, all[i - 1].repeated_passes);
      EXPECT_LE(all[i].repeated_passes, 8 * count);
      EXPECT_EQ(all[i].repeated_passes,
                RepeatedPasses(count, all[i].length, all[i].checkpoints));
    }
  }
  EXPECT_LE(Segmentings(10'000, 400, 100).back().bytes, 400 + 10 * 100);
  EXPECT_LT(Segmentings(int64_t{1} << 40, 8, 8).back().bytes, 1 << 28);
}

TEST(Segmentings, KeepStacksThatAreSmallerThanTheState) {
  EXPECT_EQ(Segmentings(10, 4, 100).size(), 1);
}

}  // namespace
}  // namespace sluice::lowering
