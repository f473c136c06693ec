// The samples of docs/streams.md.

#include <atomic>
#include <csignal>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

TEST(StreamsSamples, Serve) {
  // [build]
  Builder b;
  Tensor total = b.Variable("total", Array::Scalar(0.0f));
  auto step = [&](const Tensor& sum) {
    sum += Sum(b.Receive("batch", {kF32, {2}}));
    b.Send("progress", sum);
  };
  Repeat(1000, {b.Subgraph("step", step, ByRef(total)), {total}});
  // [/build]
  Session session = Session::Create(std::move(b).Build().value()).value();
  const std::vector batches(3, Array::FromValues<float>({2}, {1, 2}).value());
  std::vector<float> history;

  // [serve]
  size_t next = 0;
  auto give = [&](Array& batch) {
    if (next == batches.size()) return absl::OutOfRangeError("end of data");
    batch = batches[next++];  // Or fill batch.mutable_values<float>().
    return absl::OkStatus();
  };
  auto take = [&](const Array& progress) {
    history.push_back(progress.values<float>()[0]);
    return absl::OkStatus();
  };
  RunOptions options = {.input_streams = {{"batch", give}},
                        .output_streams = {{"progress", take}}};
  absl::Status status = session.Run({}, options).status();
  // [/serve]
  EXPECT_EQ(status, absl::OutOfRangeError("end of data"));
  EXPECT_THAT(history, ::testing::ElementsAre(3, 6, 9));

  next = 0;
  // [stop]
  static std::atomic<bool> interrupted = false;
  std::signal(SIGINT, [](int) { interrupted = true; });
  options.cancel = &interrupted;
  options.deadline = absl::Now() + absl::Hours(1);
  status = session.Run({}, options).status();
  bool whole_steps = session.variable_state() <= VariableState::kWholePasses;
  // [/stop]
  std::signal(SIGINT, SIG_DFL);
  EXPECT_TRUE(absl::IsOutOfRange(status) && whole_steps);
  EXPECT_EQ(session.ReadVariable("total").value(), Array::Scalar(18.0f));
}

}  // namespace
}  // namespace sluice
