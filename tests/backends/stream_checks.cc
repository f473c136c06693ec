#include "sluice/tests/backends/stream_checks.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"

namespace sluice {
namespace {

using ::testing::ElementsAre;
using Code = absl::StatusCode;
using enum VariableState;

int32_t IntIn(Session& session, const char* variable) {
  return session.ReadVariable(variable).value().values<int32_t>()[0];
}

// The host of Summing: it gives 1, 2, 3 and so on, and keeps what it is sent.
struct SummingHost {
  RunOptions Options() {
    return {.input_streams = {{"x",
                               [this](Array& x) {
                                 if (given == supply)
                                   return absl::OutOfRangeError("no more");
                                 x.mutable_values<int32_t>()[0] = ++given;
                                 return absl::OkStatus();
                               }}},
            .output_streams = {{"total", [this](const Array& total) {
                                  totals.push_back(total.values<int32_t>()[0]);
                                  return after_pass();
                                }}}};
  }

  int32_t supply = INT32_MAX;
  std::function<absl::Status()> after_pass = absl::OkStatus;
  int32_t given = 0;
  std::vector<int32_t> totals;
};

void ServesEachPassOnTheCallersThread(const MakeSession& make) {
  Session session = make(Summing(4));
  EXPECT_THAT(session.input_streams(), ElementsAre(NamedType{"x", {kI32, {}}}));
  EXPECT_THAT(session.output_streams(),
              ElementsAre(NamedType{"total", {kI32, {}}}));
  SummingHost host = {.after_pass = [caller = std::this_thread::get_id()] {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    return absl::OkStatus();
  }};
  EXPECT_THAT(session.Run({}, host.Options()), Succeeds());
  EXPECT_EQ(session.variable_state(), kWholeRun);
  Trace trace;
  RunOptions traced = host.Options();
  traced.trace = &trace;
  EXPECT_THAT(session.Fork().value().Run({}, traced), Succeeds());
  EXPECT_THAT(host.totals, ElementsAre(1, 3, 6, 10, 15, 21, 28, 36));
  EXPECT_EQ(
      std::ranges::count(trace.events, "Repeat#0/Send#3", &Trace::Event::name),
      4);
}

void KeepsUnusedEmptyStridedAndOddItems(const MakeSession& make) {
  const Array wide = SmallIntegers({kI8, {3, 5001}});
  Builder b;
  b.Receive("wide", wide.type());
  const Tensor x = b.Receive("wide", wide.type());
  b.Send("empty out", b.Receive("empty in", {kF64, {0, 2}}));
  b.Send("same", Transpose(Transpose(x, {1, 0}) + 0, {1, 0}));
  b.Send("literal", true);
  std::vector<NamedArray> log;
  RunOptions options;
  for (const NamedArray& given :
       {NamedArray{"wide", wide},
        {"empty in", Array::Zeros({kF64, {0, 2}}).value()}}) {
    options.input_streams.push_back({given.name, [&log, given](Array& item) {
                                       item = log.emplace_back(given).array;
                                       return absl::OkStatus();
                                     }});
  }
  for (const char* name : {"literal", "same", "empty out"}) {
    options.output_streams.push_back({name, [&log, name](const Array& item) {
                                        log.push_back({name, item});
                                        return absl::OkStatus();
                                      }});
  }
  EXPECT_THAT(make(b.Build().value()).Run({}, options), Succeeds());
  const Array empty = Array::Zeros({kF64, {0, 2}}).value();
  const std::vector<NamedArray> expected = {
      {"wide", wide},       {"wide", wide}, {"empty in", empty},
      {"empty out", empty}, {"same", wide}, {"literal", Array::Scalar(true)}};
  EXPECT_TRUE(log == expected);
}

void RefusesWrongStreamsBeforeTheRun(const MakeSession& make) {
  Session session = make(Summing(4));
  SummingHost host;
  const auto run = [&](auto change) {
    RunOptions options = host.Options();
    change(options);
    return session.Run({}, options).status();
  };
  EXPECT_THAT(run([](RunOptions& o) { o.input_streams.clear(); }),
              IsRefused(R"(input stream "x" (i32[]) has no callback)"));
  EXPECT_THAT(run([](RunOptions& o) { o.output_streams[0].callback = {}; }),
              IsRefused(R"(output stream "total" (i32[]) has no callback)"));
  EXPECT_THAT(run([](RunOptions& o) { o.output_streams[0].name = "x"; }),
              IsRefused(R"(no output stream "x")"));
  EXPECT_THAT(run([](RunOptions& o) { o.input_streams.push_back({"y\n"}); }),
              IsRefused(R"(no input stream "y\n")"));
  EXPECT_THAT(run([](RunOptions& o) { o.input_streams.push_back({"x"}); }),
              IsRefused("given twice"));
  const std::atomic<bool> cancelled = true;
  EXPECT_THAT(run([&](RunOptions& o) { o.cancel = &cancelled; }),
              FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_THAT(run([](RunOptions& o) { o.deadline = absl::InfinitePast(); }),
              FailsWith(Code::kDeadlineExceeded, "deadline"));
  EXPECT_EQ(host.given, 0);

  EXPECT_THAT(run([](RunOptions& o) {
                o.input_streams[0].callback = [](Array& x) {
                  x = Floats({1});
                  return absl::OkStatus();
                };
              }),
              IsRefused(R"("x" must give i32[], but gave f32[1])"));
  EXPECT_EQ(IntIn(session, "steps"), 0);
  EXPECT_THAT(session.Run({}, host.Options()), Succeeds());
  EXPECT_EQ(IntIn(session, "total"), 10);
}

void ACallbackEndsTheLoopBetweenPasses(const MakeSession& make) {
  Session session = make(Summing(1000));
  SummingHost host = {.supply = 3};
  EXPECT_EQ(session.Run({}, host.Options()).status(),
            absl::OutOfRangeError("no more"));
  EXPECT_EQ(session.variable_state(), kWholePasses);
  EXPECT_EQ(IntIn(session, "steps"), 3);
  EXPECT_EQ(IntIn(session, "total"), 6);

  host.supply = 100;
  host.after_pass = [&] {
    return host.given == 5 ? absl::AbortedError("enough") : absl::OkStatus();
  };
  EXPECT_EQ(session.Run({}, host.Options()).status(),
            absl::AbortedError("enough"));
  EXPECT_EQ(session.variable_state(), kWholePasses);
  EXPECT_EQ(IntIn(session, "steps"), 5);
  EXPECT_THAT(host.totals, ElementsAre(1, 3, 6, 10, 15));
}

void AnExceptionComesBackAfterAWholePass(const MakeSession& make) {
  Session session = make(Summing(10));
  int sent = 0;
  const auto give = [](Array& item) {
    item = Array::Scalar(2);
    return absl::OkStatus();
  };
  const auto take = [&](const Array& /*item*/) {
    if (++sent == 4) throw std::range_error("bad row");
    return absl::OkStatus();
  };
  const RunOptions options = {{{"x", give}}, {{"total", take}}};
  EXPECT_THROW(session.Run({}, options).IgnoreError(), std::range_error);
  EXPECT_EQ(session.variable_state(), VariableState::kWholePasses);
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(4));
  EXPECT_EQ(session.ReadVariable("total").value(), Array::Scalar(8));
  EXPECT_TRUE(session.Run({}, options).ok());
  EXPECT_EQ(session.ReadVariable("steps").value(), Array::Scalar(14));
}

void AMissingItemInMidPassIsReported(const MakeSession& make) {
  Builder b;
  const Subgraph pass = b.Subgraph("pass", [&] {
    b.Send("total", 7);
    b.Send("total", b.Receive("x", {kI32, {}}));
  });
  Repeat(3, {pass});
  Session session = make(b.Build().value());
  SummingHost host = {.supply = 1};
  EXPECT_THAT(session.Run({}, host.Options()),
              FailsWith(Code::kOutOfRange, "no more"));
  EXPECT_EQ(session.variable_state(), kUndefined);
  EXPECT_THAT(host.totals, ElementsAre(7, 1, 7));
  host.supply = 4;
  EXPECT_THAT(session.Run({}, host.Options()), Succeeds());
  EXPECT_EQ(session.variable_state(), kWholeRun);
}

void ACallbackCannotCallItsSession(const MakeSession& make) {
  Session session = make(Summing(1));
  SummingHost host;
  host.after_pass = [&] {
    const auto refused = FailsWith(Code::kFailedPrecondition, "callback");
    EXPECT_THAT(session.Run({}, host.Options()), refused);
    EXPECT_THAT(session.ReadVariable("steps"), refused);
    EXPECT_THAT(session.WriteVariable("steps", Array::Scalar(9)), refused);
    EXPECT_THAT(session.Fork(), refused);
    EXPECT_THAT(session.SaveCheckpoint(::testing::TempDir() + "unsaved"),
                refused);
    return absl::OkStatus();
  };
  EXPECT_THAT(session.Run({}, host.Options()), Succeeds());
  EXPECT_THAT(host.totals, ElementsAre(1));
}

void ASignalCancelsAfterAWholePass(const MakeSession& make) {
  static std::atomic<bool> interrupted;
  interrupted = false;
  const auto previous = std::signal(SIGUSR1, [](int) { interrupted = true; });
  Session session = make(Summing(4));
  SummingHost host;
  host.after_pass = [&] {
    if (host.given % 2 == 0 && host.given != 4) std::raise(SIGUSR1);
    return absl::OkStatus();
  };
  RunOptions options = host.Options();
  options.cancel = &interrupted;
  EXPECT_THAT(session.Run({}, options),
              FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_EQ(session.variable_state(), kWholePasses);
  EXPECT_EQ(IntIn(session, "steps"), 2);

  // In the last pass there is nothing left to leave out.
  interrupted = false;
  host.given = 2;
  EXPECT_THAT(session.Run({}, options), Succeeds());
  EXPECT_EQ(session.variable_state(), kWholeRun);
  EXPECT_EQ(IntIn(session, "steps"), 6);
  std::signal(SIGUSR1, previous);
}

// While the variable "go" holds: counts in "outer", and runs `inner_passes`
// passes that count in "inner".
Program Nested(int64_t inner_passes,
               ExecutionContext context = ExecutionContext::kNormal) {
  Builder b;
  const Tensor outer = b.Variable("outer", Array::Scalar(0));
  const Tensor inner = b.Variable("inner", Array::Scalar(0));
  const Tensor go = b.Variable("go", Array::Scalar(true));
  const Subgraph count =
      b.Subgraph("count", [](const Tensor& n) { n += 1; }, ByRef(inner));
  const auto pass = [&](const Tensor& o, const Tensor& i, const Tensor& again) {
    o += 1;
    Repeat(inner_passes, {count, {i}});
    return again;
  };
  const Subgraph body =
      b.Subgraph("pass", pass, ByRef(outer), ByRef(inner), go);
  const InContext in_context(context);
  While(go, {body, {outer, inner, go}});
  return b.Build().value();
}

// Stops runs ever later until one has begun a pass, however busy the machine.
absl::Status RunUntilBegun(
    Session& session, absl::FunctionRef<absl::Status(absl::Duration)> run) {
  for (absl::Duration delay = absl::Milliseconds(5);; delay *= 2) {
    absl::Status status = run(delay);
    if (status.ok() || IntIn(session, "outer") > 0) return status;
  }
}

void AnotherThreadStopsAnEndlessLoop(const MakeSession& make) {
  Session session = make(Nested(3));
  const auto run = [&](absl::Duration delay) {
    std::atomic<bool> cancel = false;
    const std::jthread canceller([&] {
      absl::SleepFor(delay);
      cancel = true;
    });
    return session
        .Run({}, {.cancel = &cancel, .grace = absl::InfiniteDuration()})
        .status();
  };
  EXPECT_THAT(RunUntilBegun(session, run),
              FailsWith(Code::kCancelled, "cancelled"));
  EXPECT_EQ(session.variable_state(), kWholePasses);
  EXPECT_EQ(IntIn(session, "inner"), 3 * IntIn(session, "outer"));
}

void ADeadlineStopsAnInnerLoopAfterItsGrace(const MakeSession& make) {
  Session session = make(Nested(INT64_MAX));
  const auto run = [&](absl::Duration delay) {
    const absl::Time deadline = absl::Now() + delay;
    absl::Status status =
        session.Run({}, {.deadline = deadline, .grace = delay}).status();
    EXPECT_GE(absl::Now(), deadline);
    return status;
  };
  EXPECT_THAT(RunUntilBegun(session, run),
              FailsWith(Code::kDeadlineExceeded, "deadline"));
  EXPECT_EQ(session.variable_state(), kWholeInnerPasses);
  EXPECT_EQ(IntIn(session, "outer"), 1);

  // Nothing of the stop is left for a run that cannot be stopped.
  EXPECT_THAT(session.WriteVariable("go", Array::Scalar(false)), Succeeds());
  EXPECT_THAT(session.Run({}), Succeeds());
  EXPECT_EQ(session.variable_state(), kWholeRun);
}

void ALoopThatIsPartOfAStepHasTheGrace(const MakeSession& make) {
  for (const bool is_called : {false, true}) {
    Builder b;
    const Tensor weight = b.Variable("weight", Array::Scalar(2.0f));
    const Subgraph layer = b.Subgraph(
        "layer",
        [&](const Tensor& h, const Tensor& w) {
          b.Send("h", h);
          return h * w;
        },
        weight, weight);
    const auto step = [&](const Tensor& w) {
      w -= Grad(Repeat(4, {layer, {1.0f, w}}).output(0), w);
    };
    if (is_called) {
      Call(b.Subgraph("step", step, ByRef(weight)), {weight});
    } else {
      step(weight);
    }
    Session session = make(std::move(b).Build().value());

    std::atomic<bool> cancel = false;
    const auto interrupt = [&](const Array&) {
      cancel = true;
      return absl::OkStatus();
    };
    RunOptions options = {.output_streams = {{"h", interrupt}},
                          .cancel = &cancel,
                          .grace = absl::InfiniteDuration()};
    EXPECT_THAT(session.Run({}, options), Succeeds());
    EXPECT_EQ(session.ReadVariable("weight").value(),
              Array::Scalar(2.0f - 4 * 2 * 2 * 2));

    cancel = false;
    options.grace = absl::ZeroDuration();
    EXPECT_THAT(session.Run({}, options),
                FailsWith(Code::kCancelled, "cancelled"));
    EXPECT_EQ(session.variable_state(), kWholeInnerPasses);
  }
}

void ADeadlineStopsTheLoadWeightsContext(const MakeSession& make) {
  Session session = make(Nested(1, ExecutionContext::kLoadWeights));
  const auto run = [&](absl::Duration delay) {
    return session.Run({}, {.deadline = absl::Now() + delay}).status();
  };
  EXPECT_THAT(RunUntilBegun(session, run),
              FailsWith(Code::kDeadlineExceeded, "deadline"));
  EXPECT_EQ(session.variable_state(), kUndefined);
}

}  // namespace

Program Summing(int64_t passes) {
  Builder b;
  const Tensor steps = b.Variable("steps", Array::Scalar(0));
  const Tensor total = b.Variable("total", Array::Scalar(0));
  const auto pass = [&](const Tensor& count, const Tensor& sum) {
    count += 1;  // Before the Receive, and independent of it.
    sum += b.Receive("x", {kI32, {}});
    b.Send("total", sum);
  };
  Repeat(passes, {b.Subgraph("pass", pass, ByRef(steps), ByRef(total)),
                  {steps, total}});
  return std::move(b).Build().value();
}

std::vector<StreamCheck> StreamChecks() {
#define SLUICE_CHECK_OF(function) \
  StreamCheck { #function, function }
  return {SLUICE_CHECK_OF(ServesEachPassOnTheCallersThread),
          SLUICE_CHECK_OF(KeepsUnusedEmptyStridedAndOddItems),
          SLUICE_CHECK_OF(RefusesWrongStreamsBeforeTheRun),
          SLUICE_CHECK_OF(ACallbackEndsTheLoopBetweenPasses),
          SLUICE_CHECK_OF(AnExceptionComesBackAfterAWholePass),
          SLUICE_CHECK_OF(AMissingItemInMidPassIsReported),
          SLUICE_CHECK_OF(ACallbackCannotCallItsSession),
          SLUICE_CHECK_OF(ASignalCancelsAfterAWholePass),
          SLUICE_CHECK_OF(AnotherThreadStopsAnEndlessLoop),
          SLUICE_CHECK_OF(ADeadlineStopsAnInnerLoopAfterItsGrace),
          SLUICE_CHECK_OF(ALoopThatIsPartOfAStepHasTheGrace),
          SLUICE_CHECK_OF(ADeadlineStopsTheLoadWeightsContext)};
#undef SLUICE_CHECK_OF
}

}  // namespace sluice
