// A program, what the host does with it, and what the reference interpreter
// says must come out. Any device is tested the same way:
//
//   const Case test = RandomCase(seed);  // Or OpCase(name).
//   EXPECT_EQ(Check(test, Session::Create(test.program, options)),
//             absl::OkStatus());

#ifndef SLUICE_TESTS_CONFORMANCE_CASE_H_
#define SLUICE_TESTS_CONFORMANCE_CASE_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/machine.h"

namespace sluice::conformance {

struct Action {
  enum class Kind : uint8_t { kRun, kReadVariable, kWriteVariable };

  Kind kind = Kind::kRun;
  int variable = 0;
  std::vector<Array> given;     // The inputs, or the value to write.
  std::vector<Array> expected;  // The outputs, or the value read.
};

struct Case {
  std::string name;
  Program program;
  std::vector<Action> actions;
  // By output. Outputs without one, and variables, must be exact but for the
  // sign of a zero.
  std::vector<reference::Tolerance> tolerances;
};

// Fills in what each action expects.
Case WithExpectations(Case test);
// The same from a fresh machine, for results that depend on how it rounds.
Case WithExpectations(Case test, reference::Machine& machine);
Case WithExpectations(Case test, Session session);

// The case of each replica, with its own inputs and what it is to expect.
std::vector<Case> ForReplicas(
    const Case& test, int replicas,
    absl::FunctionRef<Array(const TensorType&)> new_input);

// Performs the actions on a fresh machine. The error names the case and the
// results that differ, and lists the program if that is what shows the fault.
absl::Status Check(const Case& test, reference::Machine& machine);
absl::Status Check(const Case& test, absl::StatusOr<Session> session);

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_CASE_H_
