// Sizes, entry points, budgets, checks and replicas.

#include <filesystem>
#include <string>
#include <vector>

#include "tests/api2/parts.h"

namespace api {
namespace {

absl::StatusOr<Program> Counter(const Sizes& sizes) {
  Builder b;
  Tensor total = b.Variable("total", Array::Scalar(0.F));
  total += Sum(b.Input("x", {kF32, {sizes.at("n")}})) * sizes.at("times");
  b.Output("y", total);
  Builder reset;
  Assign(reset.Variable("total", Array::Scalar(0.F)), 0);
  Program program = b.Build().value();
  program.entry_points["reset"] = reset.Build().value();
  return program;
}

void Families(const std::filesystem::path& path) {
  const ProgramFamily family({SymbolicInput{.name = "x", .shape = {"n"}}},
                             ProgramFamily::Build(Counter), {"times"});
  Require(family.size_names() == std::vector<std::string>{"n", "times"});
  const SessionOptions options = {
      .bounds = {{"n", SizeRange{.min = 1, .max = 4}}, {"times", {1, 2}}},
      .max_cached_plans = 8};
  Require(options.bounds.at("n").Contains(4) &&
          !Session::PlanMemory(family, options).value().may_grow);
  Session session = Session::Create(family, options).value();
  Require(session.entry_points().size() == 1);
  const PlanSummary plan = session.Prepare({{"n", 3}}, "").value();
  Require(plan.inputs[0].type.shape == Shape{3} &&
          plan.outputs[0].name == "y" && plan.memory.variable_bytes > 0);
  Require(plan.input_streams.empty() && plan.output_streams.empty());
  RequireNear(
      session.Run({{"x", MakeArray({2}, {1, 2})}}, {.sizes = {{"times", 2}}})
          .value()[0],
      {6});
  RequireOk(session.SavePartialCheckpoint(path, {"total"}));
  RequireOk(session.Run({}, {.entry_point = "reset"}).status());
  RequireNear(session.ReadVariable("total").value(), {0});
  RequireOk(session.LoadCheckpoint(path));
  RequireNear(session.ReadVariable("total").value(), {6});
}

void Budgets() {
  Builder b;
  const Tensor x = b.Input("x", {kF32, {2048, 8}});
  b.Output("y", MatMul(Tanh(MatMul(x, SwapAxes(x, 0, 1))), x));
  const SessionOptions options = {.total_memory = ParseBytes("1MiB").value(),
                                  .allow_splitting = true};
  const MemoryReport report =
      Session::PlanMemory(b.Build().value(), options).value();
  const SplitOps& split = report.split.at(0);
  Require(split.slices > 1 && split.axis >= 0 && split.cost >= 0 &&
          report.splitting_cost >= 0);
  Require(!split.first_op.empty() && !split.last_op.empty() &&
          !split.what.empty());
  Require(report.late_weights.empty() && report.late_weight_cost == 0 &&
          report.relative_time() >= 1);
  const LateWeight late = {
      .bytes = 512, .what = "", .needed_by = "", .cost = 0};
  Require(FormatBytes(late.bytes) == "512 bytes");
}

void Checks() {
  Builder b;
  b.Output("y", Log(b.Input("x", {kF32, {1}})));
  Session session =
      Session::Create(b.Build().value(), {.check = true, .watch = {"x"}})
          .value();
  Require(!session.Run({{"x", MakeArray({1}, {-1})}}).ok());
  RequireNear(session.Watched("x").value().at(0), {-1});
}

void PlannedReplicas() {
  Require(JoinReplicas(kReplicaTimeout).value() ==
          Replicas{.index = 0, .count = 1, .local_index = 0, .local_count = 1});
  Require(ParseSharding("none").value() == Sharding::kNone &&
          ParseSharding("state").value() == Sharding::kState);
  Builder b;
  Tensor w = b.Variable("w", Array::Zeros({kF32, {1 << 20}}));
  w -= AllReduce(b.Input("x", w.type()));
  const SessionOptions options = {.replicas = 4,
                                  .sharding = Sharding::kWeights,
                                  .replica_timeout = absl::Minutes(1)};
  const MemoryReport report =
      Session::PlanMemory(b.Build().value(), options).value();
  Require(report.replicas == 4 && report.collectives > 0 &&
          report.sent_bytes > 0);
  Require(report.variable_bytes < 2 << 20 && Trace().collectives.empty());
}

}  // namespace

void UseNewSessions(const std::filesystem::path& folder) {
  Families(folder / "total.safetensors");
  Budgets();
  Checks();
  PlannedReplicas();
}

}  // namespace api
