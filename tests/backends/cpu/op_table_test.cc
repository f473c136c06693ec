// The op table and random programs, on each instruction set that this machine
// has. The width of a vector decides panels, tails and what is packed.

#include "sluice/tests/conformance/op_table.h"

#include <cstdint>
#include <string>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/tests/backends/cpu/instruction_sets.h"
#include "sluice/tests/conformance/random_program.h"

namespace sluice::conformance {
namespace {

using OpTable = InstructionSetTest;
INSTANTIATE_TEST_SUITE_P(Target, OpTable, InstructionSets(),
                         InstructionSetName);

void ExpectAgreement(const Case& test) {
  for (const int threads : {1, 4}) {
    const absl::Status status =
        Check(test, Session::Create(test.program, {.threads = threads}));
    EXPECT_TRUE(status.ok()) << threads << " threads: " << status.message();
  }
}

TEST_P(OpTable, EveryRowAgreesWithTheReference) {
  for (const std::string& name : OpCaseNames()) ExpectAgreement(OpCase(name));
}

TEST_P(OpTable, RandomProgramsAgreeWithTheReference) {
  for (const uint64_t seed : Seeds(16)) ExpectAgreement(RandomCase(seed));
}

}  // namespace
}  // namespace sluice::conformance
