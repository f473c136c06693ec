#include "sluice/tests/conformance/case.h"

#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/listing.h"
#include "sluice/ir/status_macros.h"
#include "sluice/tests/reference/interpreter.h"
#include "sluice/tests/reference/replicas.h"

namespace sluice::conformance {
namespace {

using reference::Machine;

class SessionMachine final : public Machine {
 public:
  explicit SessionMachine(Session session) : session_(std::move(session)) {}

  absl::StatusOr<std::vector<Array>> Run(
      const std::vector<Array>& inputs) override {
    // The session gets copies, to show that it leaves them as they were.
    std::vector<NamedArray> named;
    named.reserve(inputs.size());
    for (int i = 0; i < inputs.size(); ++i) {
      named.push_back({session_.inputs()[i].name,
                       *Array::FromBytes(inputs[i].type(), inputs[i].bytes())});
    }
    SLUICE_ASSIGN_OR_RETURN(const Outputs outputs, session_.Run(named));
    for (int i = 0; i < inputs.size(); ++i) {
      if (named[i].array == inputs[i]) continue;
      return FailedPrecondition("it changed input ", Quoted(named[i].name));
    }
    std::vector<Array> arrays;
    for (const NamedArray& output : outputs) arrays.push_back(output.array);
    return arrays;
  }

  absl::StatusOr<Array> ReadVariable(int index) override {
    return session_.ReadVariable(session_.variables()[index].name);
  }

  absl::Status WriteVariable(int index, const Array& value) override {
    return session_.WriteVariable(session_.variables()[index].name, value);
  }

 private:
  Session session_;
};

absl::StatusOr<std::vector<Array>> Perform(const Action& action,
                                           Machine& machine) {
  if (action.kind == Action::Kind::kRun) return machine.Run(action.given);
  std::vector<Array> read;
  if (action.kind == Action::Kind::kReadVariable) {
    SLUICE_ASSIGN_OR_RETURN(read.emplace_back(),
                            machine.ReadVariable(action.variable));
  } else {
    SLUICE_RETURN_IF_ERROR(
        machine.WriteVariable(action.variable, action.given[0]));
  }
  return read;
}

absl::Status CheckAction(const Case& test, const Action& action,
                         Machine& machine) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Array> actual,
                          Perform(action, machine));
  if (actual.size() != action.expected.size()) {
    return FailedPrecondition("it gave ", actual.size(), " results");
  }
  const Graph& graph = test.program.main();
  const bool is_run = action.kind == Action::Kind::kRun;
  std::string faults;
  for (int i = 0; i < actual.size(); ++i) {
    const absl::Status status =
        reference::Compare(actual[i], action.expected[i],
                           is_run && i < test.tolerances.size()
                               ? test.tolerances[i]
                               : reference::Tolerance{.either_zero = true});
    if (status.ok()) continue;
    absl::StrAppend(
        &faults, "\n  ",
        is_run ? graph.outputs[i].name : graph.variables[action.variable].name,
        ": ", status.message());
  }
  if (faults.empty()) return absl::OkStatus();
  return FailedPrecondition("wrong results:", faults);
}

absl::Status Explain(const Case& test, const absl::Status& fault) {
  // The names of a table's outputs say all there is to know.
  if (!test.tolerances.empty()) return Annotate(fault, test.name);
  return {fault.code(), absl::StrCat(test.name, ": ", fault.message(), "\n",
                                     Listing(test.program))};
}

}  // namespace

Case WithExpectations(Case test) {
  const Program program = test.program;
  reference::Interpreter interpreter(program);
  return WithExpectations(std::move(test), interpreter);
}

Case WithExpectations(Case test, Machine& machine) {
  for (Action& action : test.actions) {
    action.expected = Perform(action, machine).value();
  }
  return test;
}

Case WithExpectations(Case test, Session session) {
  SessionMachine machine(std::move(session));
  return WithExpectations(std::move(test), machine);
}

std::vector<Case> ForReplicas(
    const Case& test, int replicas,
    absl::FunctionRef<Array(const TensorType&)> new_input) {
  std::vector<Case> cases(replicas, test);
  for (Case& each : cases) {
    absl::StrAppend(&each.name, ", replica ", &each - cases.data(), " of ",
                    replicas);
    for (Action& action : each.actions) {
      if (action.kind != Action::Kind::kRun) continue;
      for (Array& input : action.given) input = new_input(input.type());
    }
  }
  reference::RunReplicas(replicas, [&](const reference::Host& host) {
    reference::Interpreter interpreter(test.program, host);
    cases[host.replica] = WithExpectations(cases[host.replica], interpreter);
  });
  return cases;
}

absl::Status Check(const Case& test, Machine& machine) {
  for (int i = 0; i < test.actions.size(); ++i) {
    const absl::Status status = CheckAction(test, test.actions[i], machine);
    if (!status.ok()) return Explain(test, Annotate(status, "action ", i));
  }
  return absl::OkStatus();
}

absl::Status Check(const Case& test, absl::StatusOr<Session> session) {
  if (!session.ok()) return Explain(test, session.status());
  SessionMachine machine(*std::move(session));
  return Check(test, machine);
}

}  // namespace sluice::conformance
