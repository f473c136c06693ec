#include "tools/benchmarks/scheduler_programs.h"

#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "sluice/ir/status_macros.h"
#include "sluice/scheduler/pack.h"
#include "sluice/scheduler/problem.h"
#include "sluice/sluice.h"

namespace sluice {
namespace {

constexpr int32_t kWidth = 1000;

Tensor Chain(const Tensor& x, int32_t ops) {
  constexpr std::array kTypes = {kF64, kI8, kF16, kI32, kI64, kU8, kF32};
  Tensor y = x;
  for (int32_t i = 0; i < ops; ++i) y = Cast(y, kTypes[i % kTypes.size()]);
  return y;
}

Tensor FanOut(const Tensor& x, int32_t ops) {
  const Tensor source = -x;
  std::vector<Tensor> pieces;
  for (int32_t i = 2; i < ops; ++i) {
    pieces.push_back(Slice(source, 0, {0, 1 + i % 61}));
  }
  return Concat(pieces);
}

Tensor Layers(const Tensor& x, int32_t ops) {
  std::mt19937 random(ops);
  std::vector<Tensor> layer(kWidth, x);
  for (int32_t i = 0; i < ops; i += kWidth) {
    const std::vector<Tensor> below = layer;
    for (Tensor& tensor : layer) tensor = tensor + below[random() % kWidth];
  }
  return Concat(layer);
}

Tensor OneScope(const Tensor& x, int32_t ops) {
  const InSequence in_order;
  return Layers(x, ops);
}

// These programs update nothing in place, so each result is one buffer.
std::vector<scheduler::Lifetime> LifetimesOf(const Graph& graph,
                                             const Schedule& schedule) {
  std::vector<scheduler::Lifetime> lifetimes(graph.values.size());
  int64_t step = 0;
  for (OpId id : schedule.order) {
    const Op& op = graph.op(id);
    for (ValueId read : op.operands) lifetimes[read.index()].end = step + 1;
    for (ValueId made : op.results) {
      lifetimes[made.index()] = {step, step + 1, graph.type(made).byte_size()};
    }
    ++step;
  }
  return lifetimes;
}

absl::StatusOr<Program> BuildShape(Tensor (*shape)(const Tensor&, int32_t),
                                   int32_t ops) {
  Builder builder;
  builder.Output("y", shape(builder.Input("x", {kF32, {64}}), ops));
  return std::move(builder).Build();
}

void PrintResidentMemory() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  absl::PrintF("most resident memory: %d MiB\n", usage.ru_maxrss / 1024);
}

// Returns the seconds taken.
absl::StatusOr<double> PrintRow(std::string_view name,
                                Tensor (*shape)(const Tensor&, int32_t),
                                int32_t ops) {
  const absl::Time start = absl::Now();
  const auto elapsed = [&] {
    return absl::ToDoubleSeconds(absl::Now() - start);
  };
  SLUICE_ASSIGN_OR_RETURN(const Program program, BuildShape(shape, ops));
  const double built = elapsed();
  SLUICE_ASSIGN_OR_RETURN(const Schedule schedule, ScheduleGraph(program));
  const double ordered = elapsed();
  SLUICE_ASSIGN_OR_RETURN(
      const scheduler::Packing packing,
      scheduler::Pack(LifetimesOf(program.main(), schedule)));
  const double packed = elapsed();
  absl::PrintF("%-10s %9d %8.2f %8.2f %8.2f %8.2f %11.4f", name,
               schedule.order.size(), built, ordered - built, packed - ordered,
               packed,
               static_cast<double>(packing.arena_bytes) /
                   static_cast<double>(schedule.peak_bytes));
  return packed;
}

// Eight long branches, whose steps are each too small to split across threads.
absl::StatusOr<Program> WideProgram(const TensorType& type) {
  Builder builder;
  const Tensor x = builder.Input("x", type);
  for (int branch = 0; branch < 8; ++branch) {
    Tensor y = x + static_cast<float>(branch);
    for (int i = 0; i < 200; ++i) y = MatMul(y, x);
    builder.Output(absl::StrFormat("y%d", branch), y);
  }
  return std::move(builder).Build();
}

absl::StatusOr<double> MedianMilliseconds(Session& session, const Array& x) {
  std::vector<double> times;
  for (int run = 0; run < 101; ++run) {
    const absl::Time start = absl::Now();
    SLUICE_RETURN_IF_ERROR(session.Run({{"x", x}}).status());
    times.push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

}  // namespace

absl::Status PrintBudgetGain() {
  SLUICE_ASSIGN_OR_RETURN(const Array x, Array::Zeros({kF32, {64, 64}}));
  SLUICE_ASSIGN_OR_RETURN(const Program program, WideProgram(x.type()));
  SessionOptions options = {.device = Device::Cpu()};
  SLUICE_ASSIGN_OR_RETURN(const MemoryReport least,
                          Session::PlanMemory(program, options));
  absl::PrintF("%12s %12s %10s\n", "budget", "arena", "median ms");
  for (const int multiple : {1, 2, 4, 8, 16}) {
    options.memory_budget = multiple * least.arena_bytes;
    SLUICE_ASSIGN_OR_RETURN(Session session, Session::Create(program, options));
    SLUICE_ASSIGN_OR_RETURN(const double ms, MedianMilliseconds(session, x));
    absl::PrintF("%12d %12d %10.2f\n", multiple * least.arena_bytes,
                 session.memory().arena_bytes, ms);
  }
  return absl::OkStatus();
}

absl::Status PrintSchedulerScale(int32_t ops) {
  absl::PrintF("%-10s %9s %8s %8s %8s %8s %11s %7s\n", "shape", "ops",
               "build s", "order s", "pack s", "total s", "arena/peak",
               "growth");
  const auto shapes = {std::pair("chain", Chain), std::pair("fan-out", FanOut),
                       std::pair("layers", Layers),
                       std::pair("one scope", OneScope)};
  for (const auto& [name, shape] : shapes) {
    SLUICE_ASSIGN_OR_RETURN(const double tenth,
                            PrintRow(name, shape, ops / 10));
    absl::PrintF("\n");
    SLUICE_ASSIGN_OR_RETURN(const double whole, PrintRow(name, shape, ops));
    absl::PrintF(" %7.1f\n", whole / tenth);
  }
  PrintResidentMemory();

  absl::PrintF(
      "\nplanned for a CPU session: inlined, fused, ordered, packed\n");
  for (const auto& [name, shape] : shapes) {
    SLUICE_ASSIGN_OR_RETURN(const Program program, BuildShape(shape, ops));
    const absl::Time start = absl::Now();
    SLUICE_RETURN_IF_ERROR(Session::PlanMemory(program).status());
    absl::PrintF("%-10s %8.2f s; ", name,
                 absl::ToDoubleSeconds(absl::Now() - start));
    PrintResidentMemory();
  }
  return absl::OkStatus();
}

}  // namespace sluice
