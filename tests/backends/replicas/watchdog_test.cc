#include "sluice/backends/collectives/watchdog.h"

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "gtest/gtest.h"

namespace sluice::collectives {
namespace {

TEST(WatchdogTest, LeavesWorkThatEndsInTimeAlone) {
  Watchdog watchdog(absl::InfiniteDuration());
  int passes = 0;
  for (int i = 0; i < 1000; ++i)
    EXPECT_TRUE(watchdog.Watch([&] { ++passes; }, [] { ADD_FAILURE(); }));
  EXPECT_EQ(passes, 1000);
}

TEST(WatchdogTest, RescuesEachPieceOfWorkThatHangs) {
  Watchdog watchdog(absl::Milliseconds(1));
  for (int i = 0; i < 3; ++i) {
    absl::Notification freed;
    EXPECT_FALSE(watchdog.Watch([&] { freed.WaitForNotification(); },
                                [&] { freed.Notify(); }));
  }
}

}  // namespace
}  // namespace sluice::collectives
