// Sessions: variables, the caller's buffers, memory, streams and stopping.

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "sluice/sluice.h"
#include "tests/api/check.h"

namespace api {
namespace {

void Running() {
  Builder b;
  const TensorType pair = {kF32, {2}};
  const Tensor total = b.Variable("total", Array::Zeros(pair));
  total += b.Input("x", pair);
  b.Output("sums", CumSum(total * 2, 0));
  const Program program = b.Build().value();

  alignas(64) std::byte memory[4096];
  const SessionOptions options = {
      .device = Device::Cpu(),
      .threads = 2,
      .effort = Effort::kDefault,
      .arena = BufferView(memory, {kU8, {sizeof(memory)}}),
      .cuda = CudaOptions{.allow_tf32 = false,
                          .mode = CudaOptions::Mode::kStream,
                          .stream = nullptr,
                          .dump_directory = "",
                          .cache_directory = ""}};
  Require(CudaOptions().mode == CudaOptions::Mode::kGraph);
  Session session = Session::Create(program, options).value();
  Require(session.device() == Device::Cpu());
  Require(session.inputs()[0] == NamedType{"x", pair});
  Require(session.outputs()[0].name == "sums");
  Require(session.variables()[0].type == pair);

  const Array x = MakeArray({2}, {1, 2});
  Trace trace;
  const Outputs outputs = session.Run({{"x", x}}, {.trace = &trace}).value();
  Require(outputs.size() == 1 && !outputs.Find("other").ok());
  RequireNear(outputs.Find("sums").value(), {2, 6});
  for (const NamedArray& output : outputs) Require(output.array == outputs[0]);
  Require(trace.dropped_events == 0 && trace.events.size() < Trace::kMaxEvents);
  const Trace::Event& event = trace.events.at(0);
  Require(!event.name.empty() && event.start_ns <= event.end_ns);
  Require(event.thread == 0 || event.thread == 1);
  Require(session.variable_state() == VariableState::kWholeRun);

  Session fork = session.Fork().value();
  Array y = Array::Zeros(pair).value();
  const BufferView from = BufferView::Reading(x);
  const BufferView to = BufferView::Writing(y);
  Require(!from.writable() && from.mutable_data() == nullptr);
  Require(to.data() == y.bytes().data() && to.type() == pair);
  Require(to.device() == Device::Cpu());
  RequireOk(fork.RunInto({from}, {to}));
  RequireNear(y, {4, 12});
  RequireNear(session.ReadVariable("total").value(), {1, 2});
  RequireOk(session.WriteVariable("total", MakeArray({2}, {10, 20})));
  RequireNear(session.Run({{"x", x}}).value()[0], {22, 66});
  Require(!session.Run({}).ok());
}

void Memory() {
  // The backward pass reads every layer's result.
  Builder b;
  const Tensor x = b.Input("x", {kF32, {256, 16}});
  const Tensor w =
      b.Variable("w", MakeArray({16, 16}, Values(size_t{16} * 16, 0.07)));
  Tensor h = x;
  for (int layer = 0; layer < 16; ++layer) h = Tanh(MatMul(h, w));
  b.Output("gradient", Grad(Sum(h), w));
  const Program program = b.Build().value();

  const MemoryReport plan = Session::PlanMemory(program, {}, true).value();
  Require(plan.input_bytes == 16384 && plan.output_bytes == 1024);
  Require(plan.lower_bound_bytes <= plan.peak_bytes);
  Require(plan.optimal == (plan.lower_bound_bytes == plan.peak_bytes));
  Require(plan.peak_bytes <= plan.creation_order_peak_bytes);
  Require(plan.peak_bytes <= plan.arena_bytes && plan.setup_bytes >= 0);
  Require(plan.session_bytes() == plan.arena_bytes + plan.weight_bytes +
                                      plan.variable_bytes + plan.staging_bytes);
  Require(plan.order.size() == program.main().ops.size());
  const PeakExplanation why = plan.explanation.value_or(PeakExplanation());
  const PeakExplanation::LiveTensor& live = why.largest.at(0);
  Require(!why.peak_step.empty() && why.constraint_cost_bytes == 0);
  Require(live.bytes > 0 && !live.what.empty());
  Require(!live.made_by.empty() && !live.last_needed_by.empty());

  const int64_t budget = plan.arena_bytes * 3 / 4;
  Session roomy = Session::Create(program).value();
  Session tight = Session::Create(program, {.memory_budget = budget}).value();
  Require(roomy.memory().arena_bytes == plan.arena_bytes);
  const MemoryReport& report = tight.memory();
  Require(report.arena_bytes <= budget);
  Require(report.recomputation_saved_bytes > 0);
  const RecomputedTensor& again = report.recomputed.at(0);
  Require(again.bytes > 0 && again.repeats > 0);
  Require(again.cost > 0 && again.cost <= report.recomputation_cost);
  Require(!again.what.empty() && !again.made_by.empty());
  const std::vector<NamedArray> inputs = {
      {"x", MakeArray(x.shape(), Values(size_t{256} * 16, 0.5))}};
  Require(tight.Run(inputs).value()[0] == roomy.Run(inputs).value()[0]);
  Require(absl::IsResourceExhausted(
      Session::Create(program, {.memory_budget = 1}).status()));
}

void StreamsAndStopping() {
  // Sends a running total, without end.
  Builder b;
  const Tensor total = b.Variable("total", Array::Scalar(0));
  auto pass = [&](const Tensor& total) {
    total += b.Receive("terms", {kI32, {}});
    b.Send("totals", total);
    return b.Full({kBool, {}}, true);
  };
  While(true, {b.Subgraph("pass", pass, ByRef(total)), {total}});
  Session session = Session::Create(b.Build().value()).value();
  Require(session.input_streams()[0].name == "terms");
  Require(session.output_streams()[0].name == "totals");

  std::atomic<bool> cancel = false;
  int32_t term = 0;
  std::vector<int32_t> totals;
  auto give = [&](Array& item) {
    item.Fill(++term);
    return absl::OkStatus();
  };
  auto take = [&](const Array& item) {
    totals.push_back(item.values<int32_t>()[0]);
    if (totals.size() == 3) cancel = true;
    return absl::OkStatus();
  };
  RunOptions options = {.input_streams = {InputStream{"terms", give}},
                        .output_streams = {OutputStream{"totals", take}},
                        .cancel = &cancel,
                        .grace = absl::Seconds(2)};
  Require(absl::IsCancelled(session.Run({}, options).status()));
  Require(totals.at(0) == 1 && totals.at(1) == 3 && totals.at(2) == 6);
  Require(session.variable_state() == VariableState::kWholePasses);
  Require(session.ReadVariable("total").value() ==
          Array::Scalar(totals.back()));

  options.cancel = nullptr;
  options.deadline = absl::UnixEpoch();
  Require(absl::IsDeadlineExceeded(session.Run({}, options).status()));

  options.deadline = absl::InfiniteFuture();
  options.input_streams[0].callback = [](Array&) {
    return absl::DataLossError("no more");
  };
  Require(absl::IsDataLoss(session.Run({}, options).status()));
  Require(session.variable_state() < VariableState::kWholeInnerPasses);
  Require(session.variable_state() != VariableState::kUndefined);
}

}  // namespace

void UseSessions() {
  Running();
  Memory();
  StreamsAndStopping();
}

}  // namespace api
