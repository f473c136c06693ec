// Sessions beside other threads that use the same GPU.

#include <atomic>
#include <cstdint>
#include <functional>
#include <thread>
#include <utility>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/cuda/driver/gpu.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/stream_checks.h"

namespace sluice::cuda {
namespace {

// A thread that does something again and again, for as long as this lives.
class Neighbour {
 public:
  explicit Neighbour(std::function<void()> work)
      : thread_([this, work = std::move(work)](const std::stop_token& stop) {
          for (; !stop.stop_requested(); ++rounds_) work();
        }) {}

  int rounds() const { return rounds_; }

 private:
  std::atomic<int> rounds_ = 0;
  std::jthread thread_;
};

class Neighbours : public CudaTest {
 protected:
  ~Neighbours() override { ended_.Notify(); }

  // Loads a module, captures calls of both libraries, runs, and releases all.
  void UseASession() {
    Array ones = Array::Zeros({kF64, {8, 8}}).value();
    ones.Fill(1);
    Builder b;
    const Tensor x = b.Input("x", ones.type());
    b.Output("y", Sum(Conv(Reshape(MatMul(x, x), {1, 8, 2, 4}),
                           Reshape(x, {8, 8, 1, 1}))));
    absl::StatusOr<Session> session = Create(b.Build().value());
    SLUICE_ASSERT_OK(session.status());
    const absl::StatusOr<Outputs> outputs = session->Run({{"x", ones}});
    SLUICE_ASSERT_OK(outputs.status());
    EXPECT_EQ((*outputs)[0], Array::Scalar(4096.0));
  }

 private:
  absl::Notification ended_;
  // Nothing frees a thread that is stuck in the driver but the process's end.
  std::jthread time_limit_{[this] {
    CHECK(ended_.WaitForNotificationWithTimeout(absl::Seconds(60)))
        << "the test is deadlocked";
  }};
};

TEST_F(Neighbours, HostStreamsFlowWhileSessionsComeAndGo) {
  Session session = Create(Summing(20)).value();
  UseASession();
  int32_t total = 0;
  const auto give = [](Array& x) {
    absl::SleepFor(absl::Microseconds(200));
    x.Fill(1);
    return absl::OkStatus();
  };
  const auto take = [&](const Array& sent) {
    total = sent.values<int32_t>()[0];
    return absl::OkStatus();
  };
  const RunOptions options = {.input_streams = {{"x", give}},
                              .output_streams = {{"total", take}}};
  const Neighbour neighbour([&] { UseASession(); });
  for (int run = 1; run <= 3 || neighbour.rounds() < 3; ++run) {
    SLUICE_ASSERT_OK(session.Run({}, options).status());
    ASSERT_EQ(total, 20 * run);
    absl::SleepFor(absl::Milliseconds(1));  // The neighbour needs an idle GPU.
  }
}

TEST_F(Neighbours, TheHostCancelsALoopWhileSessionsComeAndGo) {
  Builder b;
  const Tensor passes = b.Variable("passes", Array::Scalar(int64_t{0}));
  const auto count = [](const Tensor& n) { n += 1; };
  Repeat(INT64_MAX, {b.Subgraph("count", count, ByRef(passes)), {passes}});
  Session session = Create(b.Build().value()).value();
  UseASession();
  const Neighbour neighbour([&] { UseASession(); });
  for (int run = 1; run <= 3 || neighbour.rounds() < 3; ++run) {
    std::atomic<bool> cancel = false;
    const std::jthread canceller([&] {
      absl::SleepFor(absl::Milliseconds(10));
      cancel = true;
    });
    ASSERT_EQ(session.Run({}, {.cancel = &cancel}).status().code(),
              absl::StatusCode::kCancelled);
    absl::SleepFor(absl::Milliseconds(1));  // The neighbour needs an idle GPU.
  }
}

TEST_F(Neighbours, SessionsAreMadeWhileAThreadWaitsForTheDevice) {
  const auto gpu = Gpu::Open(*rig_.toolkit.driver().value(), 0).value();
  {
    const Neighbour neighbour([&] {
      SLUICE_EXPECT_OK(gpu->Enter([&] {
        rig_.wait_for_device();  // It is refused during a capture.
        return absl::OkStatus();
      }));
      absl::SleepFor(absl::Microseconds(200));
    });
    for (int i = 0; i < 10; ++i) UseASession();
  }
  EXPECT_THAT(TakeWarnings(),
              testing::Each(testing::HasSubstr("cuStreamEndCapture")));
  UseASession();  // No harm remains.
}

}  // namespace
}  // namespace sluice::cuda
