// The speed of the CPU backend on small programs. A benchmark's argument is the
// number of threads.
//
//   tools/bazel run //tests/backends:cpu_benchmark

#include "benchmark/benchmark.h"

#include <atomic>
#include <cstdint>
#include <cstring>
#include <vector>

#include "absl/log/check.h"
#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"

namespace sluice {
namespace {

using ::benchmark::Counter;
using ::benchmark::State;

constexpr int64_t kLargeCount = int64_t{1} << 26;  // 256 MiB of f32.

Array Halves(const TensorType& type) {
  Array array = Array::Zeros(type).value();
  array.Fill(0.5);
  return array;
}

void Time(State& state, const Builder& builder,
          const RunOptions& options = {}) {
  Session session =
      Session::Create(builder.Build().value(),
                      {.threads = static_cast<int>(state.range(0))})
          .value();
  std::vector<Array> arrays;
  const auto views = [&](absl::Span<const NamedType> ports) {
    std::vector<BufferView> result;
    for (const NamedType& port : ports) {
      result.push_back(
          BufferView::Writing(arrays.emplace_back(Halves(port.type))));
    }
    return result;
  };
  const std::vector<BufferView> inputs = views(session.inputs());
  const std::vector<BufferView> outputs = views(session.outputs());
  while (state.KeepRunning())
    CHECK_OK(session.RunInto(inputs, outputs, options));
}

constexpr int kPasses = 10'000;

void TimePasses(State& state, const Builder& builder,
                const RunOptions& options) {
  Time(state, builder, options);
  state.counters["per_pass"] =
      Counter(kPasses, Counter::kIsIterationInvariantRate | Counter::kInvert);
}

Builder BranchingLoop() {
  Builder b;
  const Tensor start = b.Input("x", {kF32, {16}});
  const Subgraph halve =
      b.Subgraph("halve", [](const Tensor& x) { return x * 0.5; }, start);
  const Subgraph grow =
      b.Subgraph("grow", [](const Tensor& x) { return x + 1; }, start);
  const Subgraph pass = b.Subgraph(
      "pass",
      [&](const Tensor& x) {
        return If(Sum(x) > 100, {halve, {x}}, {grow, {x}}).output(0);
      },
      start);
  b.Output("y", Repeat(kPasses, {pass, {start}}).output(0));
  return b;
}

void LoopWithIf(State& state) { TimePasses(state, BranchingLoop(), {}); }

void LoopWithIfAndDeadline(State& state) {
  const std::atomic<bool> cancel = false;
  TimePasses(state, BranchingLoop(),
             {.cancel = &cancel, .deadline = absl::Now() + absl::Hours(1)});
}

void LoopWithStreams(State& state) {
  Builder b;
  const auto pass = [&] { b.Send("out", b.Receive("in", {kF32, {16}}) + 1); };
  Repeat(kPasses, {b.Subgraph("pass", pass)});
  const auto accept = [](const Array& /*item*/) { return absl::OkStatus(); };
  TimePasses(
      state, b,
      {.input_streams = {{"in", accept}}, .output_streams = {{"out", accept}}});
}

void Memcpy(State& state) {
  const Array from = Halves({kF32, {kLargeCount}});
  Array to = Halves(from.type());
  while (state.KeepRunning()) {
    std::memcpy(to.mutable_bytes().data(), from.bytes().data(),
                4 * kLargeCount);
  }
}

void TenCheapOps(State& state) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {kLargeCount}});
  b.Output("y", Minimum(Relu(Abs((x * 3 + 1) * x - 2) * 0.25 + x) - 1, 6));
  Time(state, b);
}

void WideGraph(State& state) {
  const TensorType type = {kF32, {64, 64}};
  Builder b;
  for (int i = 0; i < 64; ++i) {
    const Tensor x = b.Input(absl::StrCat("x", i), type);
    b.Output(absl::StrCat("y", i), MatMul(x, x));
  }
  Time(state, b);
}

void OneOp(State& state, const Shape& shape, Tensor (*op)(const Tensor&)) {
  Builder b;
  b.Output("y", op(b.Input("x", {kF32, shape})));
  Time(state, b);
  state.SetItemsProcessed(state.iterations() * ElementCount(shape));
}

void Product(State& state, DType dtype, int64_t m, int64_t k, int64_t n) {
  Builder b;
  b.Output("y", MatMul(b.Input("x", {dtype, {m, k}}),
                       b.Constant(Halves({dtype, {k, n}}))));
  Time(state, b);
  state.counters["flops"] = Counter(static_cast<double>(2 * m * k * n),
                                    Counter::kIsIterationInvariantRate);
}

void RegisterAll() {
  const auto add = [](const char* name, const auto&... arguments) {
    benchmark::RegisterBenchmark(name, arguments...)
        ->DenseRange(1, 2)
        ->UseRealTime()
        ->Unit(benchmark::kMicrosecond);
  };
  const auto add_op = [&](const char* name, const Shape& shape,
                          Tensor (*op)(const Tensor&)) {
    add(name, OneOp, shape, op);
  };
  add("LoopWithIf", LoopWithIf);
  add("LoopWithIfAndDeadline", LoopWithIfAndDeadline);
  add("LoopWithStreams", LoopWithStreams);
  benchmark::RegisterBenchmark("Memcpy", Memcpy)->Unit(benchmark::kMicrosecond);
  add("TenCheapOps", TenCheapOps);
  add("WideGraph", WideGraph);
  add_op("Softmax", {1536, 128}, [](const Tensor& x) { return Softmax(x); });
  add_op("LayerNorm", {512, 384}, [](const Tensor& x) { return LayerNorm(x); });
  add_op("Gelu", {128, 1536}, [](const Tensor& x) { return Gelu(x); });
  add_op("ColumnSum", {1000, 200}, [](const Tensor& x) { return Sum(x, 0); });
  add_op("Transpose", {500, 400},
         [](const Tensor& x) { return SwapAxes(x, 0, 1); });
  for (const DType dtype : {kF32, kF64, kBF16}) {
    add(absl::StrCat("Product/", dtype).c_str(), Product, dtype, 128, 384,
        1536);
  }
}

}  // namespace
}  // namespace sluice

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  sluice::RegisterAll();
  benchmark::RunSpecifiedBenchmarks();
}
