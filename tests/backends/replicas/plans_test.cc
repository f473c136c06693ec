// The plans of replicas, run by the checker on a thread for each.

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/lowering/lower.h"
#include "sluice/backends/lowering/plan/communication.h"
#include "sluice/backends/lowering/replicas/replicated_variables.h"
#include "sluice/backends/session/replicas/pieces.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/ops.h"
#include "sluice/proto/program_file.h"
#include "sluice/proto/tensor_files.h"
#include "sluice/tests/backends/replicas/cases.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/budgets.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"
#include "sluice/tests/reference/plan_checker.h"
#include "sluice/tests/reference/plan_rules.h"
#include "sluice/tests/reference/replicas.h"

namespace sluice::replicas {
namespace {

using conformance::Affordable;
using conformance::Seeds;
using lowering::Plan;
using lowering::Replication;

// Takes and gives whole variables, as a session does.
class ReplicaChecker final : public reference::Machine {
 public:
  ReplicaChecker(const Program& program, const Replication& replication,
                 Plan plan, const reference::Host& host)
      : variables_(program.main().variables),
        replication_(replication),
        host_(host),
        checker_(std::move(plan), host) {
    for (int i = 0; i < variables_.size(); ++i) {
      if (IsSharded(i)) {
        EXPECT_THAT(WriteVariable(i, variables_[i].array), Succeeds());
      }
    }
  }

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override {
    return checker_.Run(inputs);
  }

  absl::StatusOr<Array> ReadVariable(int index) override {
    SLUICE_ASSIGN_OR_RETURN(Array own, checker_.ReadVariable(index));
    if (!IsSharded(index)) return own;
    reference::Dense whole = {variables_[index].array.type()};
    for (const reference::Dense& shard :
         host_.exchange(reference::Dense::Of(own)))
      whole.elements.insert(whole.elements.end(), shard.elements.begin(),
                            shard.elements.end());
    whole.elements.resize(whole.type.element_count());
    return whole.ToArray();
  }

  absl::Status WriteVariable(int index, const Array& value) override {
    return checker_.WriteVariable(
        index, IsSharded(index)
                   ? PieceOf(value, replication_.ShardType(value.type()),
                             host_.replica)
                         .value()
                   : value);
  }

 private:
  bool IsSharded(int index) const {
    return replication_.sharded.contains(variables_[index].name);
  }

  std::vector<Graph::Data> variables_;
  Replication replication_;
  reference::Host host_;
  reference::PlanChecker checker_;
};

Replication ReplicationOf(const Program& program, Replication replication) {
  EXPECT_THAT(lowering::FindReplicatedVariables(program, replication),
              Succeeds());
  return replication;
}

absl::StatusOr<Plan> PlanFor(const Program& program,
                             const Replication& replication,
                             std::optional<int64_t> budget = std::nullopt,
                             uint64_t variant = 2) {
  reference::CheckerTarget target(variant);
  return lowering::Lower(program, target,
                         {.memory_budget = budget,
                          .verify = true,
                          .replication = ReplicationOf(program, replication)});
}

// With no budget, and with the least.
void ExpectSound(const Cases& cases, Sharding sharding, uint64_t variant) {
  const Program& program = cases[0].program;
  const int count = static_cast<int>(cases.size());
  SCOPED_TRACE(
      absl::StrCat(cases[0].name, ", sharding ", static_cast<int>(sharding)));
  const auto report =
      [&](std::optional<int64_t> budget) -> absl::StatusOr<MemoryReport> {
    SLUICE_ASSIGN_OR_RETURN(
        Plan plan, PlanFor(program, {count, 0, sharding}, budget, variant));
    return std::move(plan.memory);
  };
  ASSERT_THAT(report(std::nullopt), Succeeds());
  std::vector<std::optional<int64_t>> budgets = {std::nullopt};
  for (const int64_t least : conformance::FallingBudgets(report, 1))
    budgets.emplace_back(least);
  for (const std::optional<int64_t> budget : budgets) {
    std::vector<Plan> plans;
    for (int i = 0; i < count; ++i) {
      const Plan& plan = plans.emplace_back(
          PlanFor(program, {count, i, sharding}, budget, variant).value());
      ASSERT_EQ(OutlineOf(plan.run).text, OutlineOf(plans[0].run).text);
      EXPECT_EQ(plan.memory.arena_bytes, plans[0].memory.arena_bytes);
      EXPECT_LE(plan.memory.arena_bytes,
                budget.value_or(plan.memory.arena_bytes));
      EXPECT_THAT(reference::CheckOrderingEdges(program, plan), Succeeds());
    }
    const Replication replication =
        ReplicationOf(program, {count, 0, sharding});
    reference::RunReplicas(count, [&](const reference::Host& host) {
      ReplicaChecker checker(program, replication, plans[host.replica], host);
      EXPECT_THAT(Check(cases[host.replica], checker), Succeeds())
          << budget.value_or(-1);
    });
  }
}

TEST(ReplicaPlansTest, TheTableIsSound) {
  for (const int count : {1, 3, 4})
    ExpectSound(TableCases(count), Sharding::kNone, 2);
}

TEST(ReplicaPlansTest, RandomProgramsAreSoundAndCanBeSaved) {
  const std::string path = testing::TempDir() + "replicas.sluice";
  for (const uint64_t seed : Seeds(Affordable(24))) {
    if (conformance::IsLarge(seed)) continue;
    const Cases cases =
        conformance::RandomReplicaCases(seed, seed % 5 < 2 ? 4 : 3);
    ExpectSound(cases, Sharding::kNone, seed * 37);
    ASSERT_THAT(SaveProgram(cases[0].program, path), Succeeds());
    EXPECT_TRUE(LoadProgram(path).value() == cases[0].program);
    if (HasFailure()) return;
  }
}

TEST(ReplicaPlansTest, ShardingChangesNoResult) {
  int sharded = 0;
  const std::vector<uint64_t> seeds = Seeds(Affordable(8));
  for (const uint64_t seed : seeds) {
    const Cases cases = TrainingCases(seed, 2 + static_cast<int>(seed % 3));
    // Not every random update works element by element.
    const bool shards =
        !ReplicationOf(cases[0].program, {2}).replicated.empty();
    sharded += shards;
    if (seed % 3 == 0) ExpectSound(cases, Sharding::kNone, seed * 37);
    if (shards && seed % 3 != 0)
      ExpectSound(cases, Sharding::kState, seed * 37);
    if (shards) ExpectSound(cases, Sharding::kWeights, seed * 37);
    if (HasFailure()) return;
  }
  EXPECT_GE(2 * sharded, seeds.size());
}

TEST(ReplicaPlansTest, ShardingChangesNoResultWhereLocalValuesMixIn) {
  size_t sharded = 0;
  const std::vector<uint64_t> seeds = Seeds(Affordable(48));
  for (const uint64_t seed : seeds) {
    const Cases cases = MixingCases(seed, 2 + static_cast<int>(seed % 2));
    sharded += ReplicationOf(cases[0].program, {2, 0, Sharding::kWeights})
                   .sharded.size();
    ExpectSound(cases, seed % 3 == 0 ? Sharding::kState : Sharding::kWeights,
                seed * 37);
    if (HasFailure()) return;
  }
  EXPECT_GE(sharded, 3 * seeds.size());  // Of five variables each.
}

TEST(ReplicaPlansTest, WhatDiffersBetweenReplicasNeverMixesShards) {
  const TensorType type = {kF32, {2049}};
  Builder b;
  const auto trained = [&](const char* name) {
    return b.Variable(name, Array::Zeros(type));
  };
  const Tensor x = b.Input("x", type);
  const Tensor given = b.Input("given", {kF32, {}});
  const Tensor sum = AllReduce(x);
  const auto add = [](Tensor w, const Tensor& change) { w += change; };
  const Subgraph update = b.Subgraph("update", add, ByRef(type), type);
  const Subgraph skip = b.Subgraph("skip", [] {});
  const Subgraph twice = b.Subgraph(
      "twice",
      [](const Tensor& w) { return std::vector{Sum(w) < -1e9, w * 2}; }, type);
  const Tensor w = trained("sound") += sum * AllReduce(given);
  b.Output("gated", w * given);
  b.Output("looped", While(given > 0, {twice, {w}}).output(0));
  trained("scaled") += sum * Sum(x);
  If(Equal(b.ReplicaIndex(), 0), {update, {trained("branched"), sum}}, {skip});
  trained("restored") += sum;
  trained("fed") += sum * Sum(trained("batch"));
  trained("steered") += sum * b.Variable("place", Array::Scalar(0.F));
  Builder restore;
  Assign(restore.Variable("place", Array::Scalar(0.F)),
         Cast(restore.ReplicaIndex(), kF32));
  Assign(restore.Variable("restored", Array::Zeros(type)),
         restore.Variable("own", Array::Zeros(type)));
  conformance::Case test = {"differing", b.Build().value()};
  test.program.entry_points["restore"] = restore.Build().value();
  EXPECT_THAT(ReplicationOf(test.program, {2, 0, Sharding::kWeights}).sharded,
              testing::ElementsAre("sound"));

  test.actions = {{.given = {SmallIntegers(type), Array::Scalar(0.F)}}};
  for (int i = 0; i < 4; ++i)
    test.actions.push_back({conformance::Action::Kind::kReadVariable, i});
  int count = 0;
  ExpectSound(ForReplicas(test, 2,
                          [&](const TensorType& own) {
                            ++count;
                            return own == type
                                       ? SmallIntegers(type, count)
                                       : Array::Scalar(count == 2 ? -1.F : 3.F);
                          }),
              Sharding::kWeights, 2);
}

TEST(ReplicaPlansTest, ALoopMayMakeAWeightsCopyDiffer) {
  const TensorType type = {kF32, {2049}};
  Builder b;
  std::vector<Tensor> weights(8);
  for (int i = 0; i < 8; ++i)
    weights[i] = b.Variable(absl::StrCat("w", i), SmallIntegers(type, i + 1));
  const Tensor x = b.Input("x", type);
  const auto show = [&](const char* name, auto pass) {
    const Subgraph body = b.Subgraph(name, pass, x, x);
    b.Output(name, Repeat(2, {body, {weights[0], x}}).output(0));
  };
  show("shifted",
       [](const Tensor& y, const Tensor& v) { return y + RingShift(v); });
  show("replaced", [](const Tensor& /*y*/, const Tensor& v) { return v * 2; });
  const auto adapt = [](std::vector<Tensor> layers, const Tensor& v) {
    for (Tensor& w : layers) w = w + v;
    return layers;
  };
  b.Output("adapted",
           Repeat(2, {b.Subgraph("adapt", adapt, weights, x), {weights, x}})
               .output(7));
  for (const Tensor& w : weights) w += AllReduce(x);
  const conformance::Case test = {
      .name = "carried",
      .program = b.Build().value(),
      .actions = {{.given = {SmallIntegers(type)}}}};
  int count = 0;
  ExpectSound(ForReplicas(test, 2,
                          [&](const TensorType& own) {
                            return SmallIntegers(own, ++count);
                          }),
              Sharding::kWeights, 2);
}

TEST(ReplicaPlansTest, WhatIsLocalStaysSoThroughTheLoadContext) {
  const TensorType type = {kF32, {2048}};
  Builder b;
  const Tensor own = b.Variable("own", Array::Zeros(type));
  const Tensor total = [&] {
    const InContext scope(ExecutionContext::kLoadWeights);
    return Sum(own);
  }();
  const Tensor sum = AllReduce(b.Input("x", type));
  b.Variable("sound", Array::Zeros(type)) += sum;
  b.Variable("scaled", Array::Zeros(type)) += sum * total;
  EXPECT_THAT(
      ReplicationOf(b.Build().value(), {2, 0, Sharding::kWeights}).sharded,
      testing::ElementsAre("sound"));
}

TEST(ReplicaPlansTest, ALoopOverMicroBatchesGathersALayerAtATime) {
  const TensorType type = {kF32, {512, 512}};
  Builder b;
  std::vector<Tensor> weights(16);
  for (int i = 0; i < 16; ++i)
    weights[i] = b.Variable(absl::StrCat("w", i), Array::Zeros(type));
  const auto forward = [](Tensor y, const std::vector<Tensor>& layers) {
    for (const Tensor& w : layers) y = Tanh(MatMul(y, w));
    return y;
  };
  const Tensor x = b.Input("x", {kF32, {1, 512}});
  const Tensor y =
      Repeat(4, {b.Subgraph("forward", forward, x, weights), {x, weights}})
          .output(0);
  for (const Tensor& w : weights) w += AllReduce(w * y);
  const MemoryReport report =
      Session::PlanMemory(b.Build().value(),
                          {.replicas = 8, .sharding = Sharding::kWeights})
          .value();
  EXPECT_LT(report.arena_bytes, 6 * type.byte_size());
}

TEST(ReplicaPlansTest, AShardComesFromAFileThatHasBeenRemoved) {
  const std::string path = testing::TempDir() + "removed.safetensors";
  ASSERT_THAT(SaveSafetensors({{"w", Floats({1, 2, 3})}}, path), Succeeds());
  const Array whole = LoadSafetensors(path).value().at("w");
  std::filesystem::remove(path);
  EXPECT_EQ(PieceOf(whole, {kF32, {2}}, 1).value(), Floats({3, 0}));
}

TEST(ReplicaPlansTest, OneReplicaCostsNothing) {
  const auto text = [](bool communicates) {
    Builder b;
    const Tensor x = Exp(b.Input("x", {kF32, {64}}));
    b.Output("y",
             Sin(communicates ? RingShift(AllReduce(x, ReduceOp::kMean)) : x));
    const Plan plan = PlanFor(b.Build().value(), {}).value();
    return std::pair(plan.run.steps.size(), plan.memory.arena_bytes);
  };
  EXPECT_EQ(text(true), text(false));
}

TEST(ReplicaPlansTest, ReportsWhatEachHoldsAndSends) {
  const Program program = Perceptron(4, 256, 8);
  const auto report = [&](int replicas, Sharding sharding) {
    return Session::PlanMemory(program,
                               {.replicas = replicas, .sharding = sharding})
        .value();
  };
  const MemoryReport alone = report(1, Sharding::kWeights);
  EXPECT_EQ(alone.sent_bytes, 0);
  const auto all = static_cast<double>(alone.variable_bytes);
  const auto share = [&](int64_t bytes) {
    return static_cast<double>(bytes) / all;
  };
  // A third of the variables are weights. A ring sends 3/4 of them each way.
  const MemoryReport plain = report(4, Sharding::kNone);
  EXPECT_EQ(plain.variable_bytes, alone.variable_bytes);
  EXPECT_NEAR(share(plain.sent_bytes), 0.5, 0.01);
  const MemoryReport state = report(4, Sharding::kState);
  EXPECT_NEAR(share(state.variable_bytes), 0.5, 0.01);
  EXPECT_NEAR(share(state.sent_bytes), 0.5, 0.01);
  const MemoryReport weights = report(4, Sharding::kWeights);
  EXPECT_NEAR(share(weights.variable_bytes), 0.25, 0.01);
  EXPECT_LE(share(weights.sent_bytes), 0.76);
  EXPECT_LT(weights.arena_bytes, plain.arena_bytes);
}

TEST(ReplicaPlansTest, JoinsSmallCollectivesAndOverlapsLargeOnes) {
  EXPECT_LE(PlanFor(Perceptron(4, 16, 12), {2}).value().memory.collectives, 3);
  const Plan plan = PlanFor(Perceptron(64, 256, 8), {2}).value();
  int under_way = 0;
  int hidden_products = 0;
  for (const lowering::Step& step : plan.run.steps) {
    if (const auto* end = std::get_if<lowering::CollectiveStep>(&step.work))
      under_way += end->piece_bytes() < 256 * 256 * 4 ? 0
                   : end->finishes                    ? -1
                                                      : 1;
    hidden_products += under_way > 0 &&
                       std::holds_alternative<lowering::MatMulStep>(step.work);
  }
  EXPECT_GE(hidden_products, 7);
}

TEST(ReplicaPlansTest, ABudgetRepeatsNoCollective) {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {512, 512}});
  Tensor y = x;
  for (int i = 0; i < 12; ++i)
    y = Tanh(MatMul(i % 4 == 3 ? RingShift(y) : y, x));
  b.Output("gradient", Grad(Sum(y), x));
  const auto report = [&](std::optional<int64_t> budget) {
    return Session::PlanMemory(b.Build().value(),
                               {.memory_budget = budget, .replicas = 2});
  };
  const MemoryReport least =
      report(conformance::FallingBudgets(report, 1).at(0)).value();
  EXPECT_FALSE(least.recomputed.empty());
  EXPECT_EQ(least.collectives, 6);
}

TEST(ReplicaPlansTest, RefusesOptionsThatCannotHold) {
  EXPECT_THAT(Session::Create(Perceptron(1), {.replicas = 2}),
              IsRefused("mpirun -n 2"));
  EXPECT_THAT(Session::PlanMemory(Perceptron(1), {.replicas = -1}),
              IsRefused("from 0 to"));
  EXPECT_THAT(
      Session::PlanMemory(TableCases(2)[0].program,
                          {.replicas = 2, .sharding = Sharding::kState}),
      IsRefused("nothing to shard"));
  EXPECT_EQ(JoinReplicas().value(), Replicas());
}

}  // namespace
}  // namespace sluice::replicas
