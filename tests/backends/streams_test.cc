// Host streams and stopping: their rules, their plans, and the CPU.

#include "sluice/ir/streams.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/tests/backends/cpu/heap_watch.h"
#include "sluice/tests/backends/stream_checks.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/plan_checker.h"

namespace sluice {
namespace {

TEST(Streams, HoldOnTheCpu) {
  for (const auto& [name, run] : StreamChecks()) {
    SCOPED_TRACE(name);
    run([](const Program& program) {
      return Session::Create(program).value();
    });
  }
}

TEST(Streams, RandomProgramsTransferAsTheInterpreterDoes) {
  for (uint64_t seed = 0; seed < conformance::Affordable(40) && !HasFailure();
       ++seed) {
    CheckRandomStreams(seed, [&](const Program& program, reference::Host host) {
      reference::CheckerTarget target(seed);
      return std::make_unique<reference::PlanChecker>(
          lowering::Lower(program, target, {.verify = true}).value(),
          std::move(host));
    });
    CheckRandomStreams(
        seed, [](const Program& program, const reference::Host& host) {
          return AsMachine(Session::Create(program).value(), host);
        });
  }
}

TEST(Streams, SurviveEachFileForm) {
  const Program program = Summing(2);
  for (const char* name : {"streams.sluice", "streams.txtpb", "streams.json"}) {
    const std::string path = ::testing::TempDir() + name;
    ASSERT_THAT(SaveProgram(program, path), Succeeds());
    EXPECT_TRUE(LoadProgram(path).value() == program) << name;
  }
}

TEST(Streams, HaveANameOneTypeAndOneDirectionAndExistOnlyInARun) {
  const auto built = [](auto add) {
    Builder b;
    b.Receive("s", {kF32, {2}});
    add(b);
    return b.Build().status();
  };
  EXPECT_THAT(built([](Builder& b) { b.Send("", 1); }),
              IsRefused("needs a name"));
  EXPECT_THAT(built([](Builder& b) { b.Receive("t", {kF32, {-1}}); }),
              IsRefused(R"(Receive "t")"));
  EXPECT_THAT(built([](Builder& b) { b.Apply(prim::Send{"t"}, {}); }),
              IsRefused("needs 1 operand"));
  EXPECT_THAT(
      built([](Builder& b) { b.Receive("s", {kF32, {3}}); }),
      IsRefused(
          R"("s" is received as f32[3], but elsewhere received as f32[2])"));
  EXPECT_THAT(
      built([](Builder& b) {
        Call(b.Subgraph("f", [&] { b.Send("s", b.Zeros({kF32, {2}})); }));
      }),
      IsRefused(R"(graph "f", Send#1: stream "s" is sent as f32[2])"));
  EXPECT_THAT(built([](Builder& b) {
                const Subgraph report =
                    b.Subgraph("f", [&] { b.Send("t", 1); });
                const InContext loading(ExecutionContext::kLoadWeights);
                Call(report);
              }),
              IsRefused("the load-weights context cannot use one"));
  // A graph that nothing runs has no streams.
  EXPECT_THAT(
      built([](Builder& b) { b.Subgraph("f", [&] { b.Send("s", 1); }); }),
      Succeeds());
}

TEST(Streams, AnEdgeAgainstTheirOrderIsACycle) {
  Builder b;
  const Operation first = Call(b.Subgraph("f", [&] { b.Send("a", 1); }));
  b.AddEdge(b.Send("b", 2), first);
  const Program program = b.Build().value();
  const auto is_cycle = FailsWith(absl::StatusCode::kFailedPrecondition,
                                  "Call#0 -> Send#1 -> Call#0");
  EXPECT_THAT(Session::Create(program), is_cycle);
  EXPECT_THAT(ScheduleGraph(program), is_cycle);
}

TEST(Streams, CallBackOnTheCallersThreadAmongStepsThatRunSideBySide) {
  Builder b;
  const Tensor x = b.Constant(SmallIntegers({kF32, {1, 20'000}}));
  const auto pass = [&](const Tensor& v) {
    for (int i = 0; i < 8; ++i)
      b.Send("out", CumSum(v + i, 1) + CumSum(v - i, 1));
  };
  Repeat(10, {b.Subgraph("pass", pass, x), {x}});
  std::vector<std::thread::id> threads;
  const auto note = [&](const Array& /*item*/) {
    threads.push_back(std::this_thread::get_id());
    return absl::OkStatus();
  };
  EXPECT_THAT(SessionOf(b, {.memory_budget = 1 << 24})
                  .Run({}, {.output_streams = {{"out", note}}}),
              Succeeds());
  EXPECT_EQ(threads, std::vector(80, std::this_thread::get_id()));
}

TEST(Streams, ARunAllocatesNothing) {
  Session session = Session::Create(Summing(100), {.threads = 1}).value();
  EXPECT_EQ(session.memory().staging_bytes, 8);
  int32_t last = 0;
  const std::atomic<bool> cancel = false;
  const auto give = [](Array& x) {
    x.Fill(2);
    return absl::OkStatus();
  };
  const auto take = [&](const Array& total) {
    last = total.values<int32_t>()[0];
    return absl::OkStatus();
  };
  const RunOptions options = {.input_streams = {{"x", give}},
                              .output_streams = {{"total", take}},
                              .cancel = &cancel,
                              .deadline = absl::Now() + absl::Hours(1)};
  absl::Status status;
  EXPECT_EQ(
      LargestAllocationIn([&] { status = session.RunInto({}, {}, options); }),
      0);
  EXPECT_THAT(status, Succeeds());
  EXPECT_EQ(last, 200);
}

}  // namespace
}  // namespace sluice
