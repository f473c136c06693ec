// Checks and watches in random programs.

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/sluice.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/sanitized.h"

namespace sluice {
namespace {

TEST(RandomProbesTest, WatchingChangesNoResult) {
  int watched = 0;
  for (const uint64_t seed : conformance::Seeds(conformance::Affordable(16))) {
    const conformance::Case test = conformance::RandomCase(seed);
    const Graph& graph = test.program.main();
    std::vector<std::string> names;
    for (int i = 0; i < graph.ops.size(); ++i) {
      const Op& op = graph.ops[i];
      if (op.context == ExecutionContext::kNormal && !op.results.empty() &&
          op.scope.find(conformance::kRoundingScope) == std::string::npos)
        names.push_back(absl::StrCat("main:", graph.OpName(OpId(i))));
    }
    watched += static_cast<int>(names.size());
    ASSERT_EQ(Check(test, Session::Create(test.program, {.watch = names})),
              absl::OkStatus());
  }
  EXPECT_GT(watched, 0);
}

// They have indices out of range on purpose, but no other fault.
TEST(RandomProbesTest, CheckingFindsNothingElse) {
  for (const uint64_t seed : conformance::Seeds(conformance::Affordable(16))) {
    const conformance::Case test = conformance::RandomCase(seed);
    EXPECT_THAT(
        Check(test, Session::Create(test.program, {.check = true})).message(),
        testing::AnyOf("", testing::HasSubstr("index that is out of range")));
  }
}

}  // namespace
}  // namespace sluice
