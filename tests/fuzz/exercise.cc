#include "sluice/tests/fuzz/exercise.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/log/check.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/replicas/bind.h"
#include "sluice/backends/lowering/replicas/replicated_variables.h"
#include "sluice/backends/session.h"
#include "sluice/ir/listing.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/scheduler/schedule.h"
#include "sluice/tests/fuzz/mutate.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/interpreter.h"
#include "sluice/tests/reference/plan_checker.h"

namespace sluice::fuzz {
namespace {

using Arrays = std::vector<Array>;

constexpr int64_t kMostPasses = 3;
constexpr int kRuns = 2;
// In elements touched.
constexpr double kMostWorkToRun = 1 << 18;
constexpr double kMostWorkToSimulate = 1 << 12;
constexpr double kMostOps = 2000;

void CutLoops(Program& program) {
  for (Graph& graph : program.graphs) {
    for (Op& op : graph.ops) {
      if (const auto* repeat = op.primitive.As<prim::Repeat>()) {
        op.primitive =
            prim::Repeat{repeat->body, std::min(repeat->count, kMostPasses)};
      } else if (const auto* loop = op.primitive.As<prim::While>()) {
        const bool endless = loop->max_trips == prim::While::kUnlimited;
        op.primitive = prim::While{
            loop->body,
            endless ? kMostPasses : std::min(loop->max_trips, kMostPasses)};
      }
    }
  }
}

// Whether devices may round the op's result differently, or show by it which
// sign they gave to a zero.
bool MayRoundOtherwise(const Graph& graph, const Op& op) {
  if (op.operands.empty() || !IsFloat(graph.type(op.operands.back()).dtype)) {
    return false;
  }
  using enum ScalarFunction;
  if (const auto* each = op.primitive.As<prim::Elementwise>()) {
    return (each->function > kSqrt && each->function < kAdd) ||
           (each->function >= kDiv && each->function <= kAtan2);
  }
  const auto adds_or_multiplies = [](const auto* combining) {
    return combining != nullptr && combining->combiner < Combiner::kMin;
  };
  return op.primitive.As<prim::MatMul>() || op.primitive.As<prim::Conv>() ||
         adds_or_multiplies(op.primitive.As<prim::Reduce>()) ||
         adds_or_multiplies(op.primitive.As<prim::Scan>()) ||
         adds_or_multiplies(op.primitive.As<prim::Pool>());
}

double ProductOf(const Shape& shape) {
  double product = 1;
  for (int64_t extent : shape) {
    product *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  return product;
}

// Of each element of the op's result.
double TermsOf(const Graph& graph, const Op& op) {
  if (const auto* pool = op.primitive.As<prim::Pool>()) {
    return ProductOf(pool->window);
  }
  if (op.primitive.As<prim::MatMul>()) {
    return ProductOf({graph.type(op.operands[0]).shape.back()});
  }
  if (!op.primitive.As<prim::Conv>()) return 1;
  const Shape& weights = graph.type(op.operands[1]).shape;
  return ProductOf({weights.begin() + 1, weights.end()});
}

struct Demands {
  double ops = 0;
  double work = 0;
  double simulated_work = 0;  // The reference also walks empty tensors.
  bool exact = true;
  bool launches = false;
};

Demands DemandsOf(const Program& program) {
  std::vector<Demands> by_graph(program.graphs.size());
  for (size_t i = 1; i <= by_graph.size(); ++i) {
    const Graph& graph = program.graphs[i % by_graph.size()];
    Demands& total = by_graph[i % by_graph.size()];
    const auto touch = [&](const TensorType& type, double times) {
      total.work += times * static_cast<double>(type.element_count());
      total.simulated_work += times * ProductOf(type.shape);
    };
    for (const TensorType& type : graph.values) touch(type, 1);
    for (const Op& op : graph.ops) {
      ++total.ops;
      total.exact &= !MayRoundOtherwise(graph, op);
      total.launches |= op.primitive.As<prim::Launch>() != nullptr;
      for (ValueId result : op.results) {
        touch(graph.type(result), TermsOf(graph, op) - 1);
      }
      const bool loops =
          op.primitive.As<prim::Repeat>() || op.primitive.As<prim::While>();
      const double passes = loops ? kMostPasses : 1;
      for (GraphId id : op.primitive.callees()) {
        const Demands& callee = by_graph[id.index()];
        total.ops += callee.ops;
        total.work += passes * (callee.work + callee.ops);
        total.simulated_work += passes * (callee.simulated_work + callee.ops);
        total.exact &= callee.exact;
        total.launches |= callee.launches;
      }
    }
  }
  return by_graph.front();
}

std::shared_ptr<std::byte> FilledBlock(int64_t size, int filler) {
  void* block = nullptr;
  CHECK(posix_memalign(&block, Array::kAlignment, size) == 0);
  std::memset(block, filler, size);
  return {static_cast<std::byte*>(block), std::free};
}

Array WithoutPadding(const Array& array) {
  const std::shared_ptr<std::byte> block =
      FilledBlock(array.type().byte_size(), 0);
  std::ranges::copy(array.bytes(), block.get());
  return Array::Share(array.type(), block).value();
}

struct Given {
  Arrays inputs;
  std::map<std::string, Array> items;  // Each input stream repeats one.
};

// What each run sends and outputs, and then the variables.
Arrays RunOnFiller(Session& parent, const Given& given, int filler) {
  const int64_t arena_bytes = parent.memory().arena_bytes;
  const std::shared_ptr<std::byte> arena = FilledBlock(arena_bytes, filler);
  Session session =
      parent.Fork(BufferView(arena.get(), {kU8, {arena_bytes}})).value();
  std::vector<BufferView> inputs;
  inputs.reserve(given.inputs.size());
  for (const Array& input : given.inputs) {
    inputs.push_back(BufferView::Reading(input));
  }
  Arrays results;
  RunOptions options;
  for (const auto& named : given.items) {
    options.input_streams.push_back({named.first, [&named](Array& item) {
                                       item = named.second;
                                       return absl::OkStatus();
                                     }});
  }
  for (const auto& [name, type] : session.output_streams()) {
    options.output_streams.push_back({name, [&](const Array& item) {
                                        results.push_back(item);
                                        return absl::OkStatus();
                                      }});
  }
  for (int run = 0; run < kRuns; ++run) {
    std::vector<std::shared_ptr<std::byte>> blocks;
    std::vector<BufferView> outputs;
    for (const auto& [name, type] : session.outputs()) {
      blocks.push_back(FilledBlock(type.byte_size(), filler));
      outputs.emplace_back(blocks.back().get(), type);
    }
    CHECK_OK(session.RunInto(inputs, outputs, options));
    for (int i = 0; i < outputs.size(); ++i) {
      results.push_back(Array::Share(outputs[i].type(), blocks[i]).value());
    }
    if (arena_bytes > 0) std::memset(arena.get(), filler, arena_bytes);
  }
  for (const auto& [name, type] : session.variables()) {
    results.push_back(session.ReadVariable(name).value());
  }
  return results;
}

// The same.
template <typename Machine>
Arrays RunOn(auto code, const Program& program, const Given& given) {
  Arrays results;
  Machine machine(std::move(code), {[&](const std::string& stream) {
                                      return given.items.at(stream);
                                    },
                                    [&](const std::string&, const Array& item) {
                                      results.push_back(item);
                                    }});
  for (int run = 0; run < kRuns; ++run) {
    const absl::StatusOr<Arrays> outputs = machine.Run(given.inputs);
    CHECK_OK(outputs.status()) << Listing(program);
    results.insert(results.end(), outputs->begin(), outputs->end());
  }
  for (int i = 0; i < program.main().variables.size(); ++i) {
    results.push_back(machine.ReadVariable(i).value());
  }
  return results;
}

void CheckSame(std::string_view fault, const Arrays& actual,
               const Arrays& expected, const Program& program) {
  CHECK_EQ(actual.size(), expected.size()) << fault << "\n" << Listing(program);
  for (int i = 0; i < actual.size(); ++i) {
    CHECK_OK(reference::Compare(actual[i], expected[i], {.either_zero = true}))
        << fault << ", in result " << i << " of\n"
        << Listing(program);
  }
}

// Whether every stage accepts what the one before it gives for some replica.
bool PlanReplica(const Program& program, Dice& dice) {
  const int count = dice.Among({1, 2, 4, 4, 12});
  lowering::LowerOptions options = {
      .verify = true,
      .replication = {count, static_cast<int>(dice.Between(0, count - 1)),
                      static_cast<Sharding>(dice.Between(0, 2))}};
  if (!FindReplicatedVariables(program, options.replication).ok()) return false;
  if (dice.OneIn(4)) options.memory_budget = dice.Between(0, 1 << 16);
  reference::CheckerTarget target(dice.Between(0, 255));
  const absl::Status status = Lower(program, target, options).status();
  // A verifier's message says where it ran.
  for (const char* place : {" stage: ", "after the pass: "})
    CHECK(!absl::StrContains(status.message(), place)) << status << "\n"
                                                       << Listing(program);
  return status.ok();
}

}  // namespace

Array WildArray(const TensorType& type, Dice& dice) {
  if (type.element_count() == 0) return Array::Zeros(type).value();
  Array array =
      Array::Zeros({IsFloat(type.dtype) ? kF64 : kI64, type.shape}).value();
  if (IsFloat(type.dtype)) {
    // One NaN would hide all else in a sum.
    const bool tame = !dice.OneIn(4);
    for (double& value : array.mutable_values<double>()) {
      value = tame ? static_cast<double>(dice.Between(-9, 9)) : WildReal(dice);
    }
  } else {
    for (int64_t& value : array.mutable_values<int64_t>()) {
      value = type.dtype == kBool ? dice.Between(0, 1) : WildInteger(dice, 0);
    }
  }
  return array.Cast(type.dtype).value();
}

bool Exercise(Program program, Dice& dice) {
  const Demands demands = DemandsOf(program);
  if (demands.ops > kMostOps) return false;
  if (dice.OneIn(4)) ScheduleGraph(program, kMainGraph).IgnoreError();
  if (lowering::UsesReplicas(program)) return PlanReplica(program, dice);
  const bool runs = demands.work <= kMostWorkToRun && !demands.launches;
  if (!runs || dice.OneIn(8)) {
    Session::PlanMemory(program, {}, /*explain=*/dice.OneIn(2)).IgnoreError();
  }
  if (!runs) return false;

  CutLoops(program);
  for (Graph& graph : program.graphs) {
    for (Graph::Data& data : graph.constants) {
      data.array = WithoutPadding(data.array);
    }
  }
  const bool simulates = demands.simulated_work <= kMostWorkToSimulate;
  SessionOptions options = {.threads = simulates || dice.OneIn(2) ? 1 : 2};
  if (dice.OneIn(4)) options.memory_budget = int64_t{1} << 30;
  absl::StatusOr<Session> session = Session::Create(program, options);
  // Ordering edges may form a cycle.
  if (absl::IsFailedPrecondition(session.status())) return false;
  CHECK_OK(session.status()) << Listing(program);

  Given given;
  for (const auto& [name, type] : session->inputs()) {
    given.inputs.push_back(WithoutPadding(WildArray(type, dice)));
  }
  for (const auto& [name, type] : session->input_streams()) {
    given.items[name] = WildArray(type, dice);
  }
  const Arrays results = RunOnFiller(*session, given, 0xff);
  CheckSame("the arena's old contents show", RunOnFiller(*session, given, 1),
            results, program);
  if (session->memory().arena_bytes > 0 && dice.OneIn(4)) {
    options.memory_budget = session->memory().arena_bytes - 1;
    options.allow_splitting = demands.exact;  // Slices may round otherwise.
    absl::StatusOr<Session> tight = Session::Create(program, options);
    if (tight.ok()) {
      CheckSame("a budget changes the results", RunOnFiller(*tight, given, 1),
                results, program);
    }
  }
  if (!simulates) return true;

  if (dice.OneIn(2)) {
    reference::CheckerTarget target(dice.Between(0, 255));
    RunOn<reference::PlanChecker>(
        lowering::Lower(program, target, {.verify = true}).value(), program,
        given);
  }
  if (demands.exact) {
    CheckSame("the interpreter disagrees", results,
              RunOn<reference::Interpreter>(program, program, given), program);
  }
  return true;
}

}  // namespace sluice::fuzz
