// The random programs, in sessions that change their plan for every run.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program_family.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/conformance/case.h"
#include "sluice/tests/conformance/random_program.h"

namespace sluice::conformance {
namespace {

// Runs go through these options in turn.
class TakingTurns final : public reference::Machine {
 public:
  TakingTurns(const Graph& main, Session session, std::vector<RunOptions> turns)
      : main_(main), session_(std::move(session)), turns_(std::move(turns)) {}

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override {
    std::vector<NamedArray> named;
    named.reserve(inputs.size());
    for (int i = 0; i < inputs.size(); ++i)
      named.push_back({main_.inputs[i].name, inputs[i]});
    SLUICE_ASSIGN_OR_RETURN(
        const Outputs outputs,
        session_.Run(named, turns_[runs_++ % turns_.size()]));
    std::vector<Array> arrays;
    for (const NamedArray& output : outputs) arrays.push_back(output.array);
    return arrays;
  }

  absl::StatusOr<Array> ReadVariable(int index) override {
    return session_.ReadVariable(main_.variables[index].name);
  }

  absl::Status WriteVariable(int index, const Array& value) override {
    return session_.WriteVariable(main_.variables[index].name, value);
  }

 private:
  const Graph& main_;
  Session session_;
  std::vector<RunOptions> turns_;
  size_t runs_ = 0;
};

// A change of plan would repeat the other contexts.
Case InOneContext(Case test) {
  for (Op& op : test.program.graphs.front().ops)
    op.context = ExecutionContext::kNormal;
  return WithExpectations(std::move(test));
}

TEST(RandomPrograms, KeepTheirVariablesFromPlanToPlan) {
  for (const uint64_t seed : Seeds(30)) {
    const Case test = InOneContext(RandomCase(seed));
    Program twice = test.program;
    twice.entry_points["again"] = test.program;
    TakingTurns by_name(test.program.main(), Session::Create(twice).value(),
                        {{.entry_point = "again"}, {}});
    EXPECT_EQ(Check(test, by_name), absl::OkStatus());

    const ProgramFamily family(
        {}, [&](const Sizes& /*sizes*/) { return twice; }, {"turn"});
    SessionOptions options = {.max_cached_plans =
                                  static_cast<int>(1 + seed % 3)};
    if (seed % 2 == 0) options.bounds["turn"] = {1, 2};
    TakingTurns by_size(
        test.program.main(), Session::Create(family, options).value(),
        {{.sizes = {{"turn", 2}}}, {.entry_point = "again"}, {}});
    EXPECT_EQ(Check(test, by_size), absl::OkStatus());
  }
}

}  // namespace
}  // namespace sluice::conformance
