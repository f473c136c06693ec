// Under a cap on the device's memory, weights come from the host in each run.

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/late_weights/cases.h"
#include "sluice/tests/conformance/random_program.h"

namespace sluice::cuda {
namespace {

class LateWeights : public CudaTest {
 protected:
  static constexpr int64_t kLayerBytes = int64_t{4} * 64 * 64;

  void ExpectRightWithin(const conformance::Case& test, int64_t total) {
    for (const auto mode :
         {CudaOptions::Mode::kGraph, CudaOptions::Mode::kStream}) {
      SCOPED_TRACE(absl::StrCat(test.name, " within ", total));
      Session session =
          Create(test.program, {.cuda = {.mode = mode}, .total_memory = total})
              .value();
      EXPECT_LE(session.memory().session_bytes(), total);
      EXPECT_FALSE(session.memory().late_weights.empty());
      SLUICE_EXPECT_OK(Check(test, std::move(session)));
    }
  }

  int64_t LeastTotal(const conformance::Case& test) const {
    return conformance::BytesNamedBy(
        Create(test.program, {.total_memory = 0}).status());
  }
};

TEST_F(LateWeights, LayersAndATiedTableMatchTheReference) {
  const conformance::Case test =
      conformance::LayersCase(100, 64, 8, /*tied=*/true);
  ExpectRightWithin(test, LeastTotal(test));
  ExpectRightWithin(test, 6 * kLayerBytes);
}

TEST_F(LateWeights, LookupsInBodiesMatchTheReference) {
  for (const uint64_t seed : conformance::Seeds(3)) {
    const conformance::Case test = conformance::TablesCase(seed);
    ExpectRightWithin(test, LeastTotal(test));
  }
}

TEST_F(LateWeights, AForkOutlivesItsParent) {
  const conformance::Case test =
      conformance::LayersCase(100, 64, 8, /*tied=*/true);
  absl::StatusOr<Session> fork =
      Create(test.program, {.total_memory = 6 * kLayerBytes}).value().Fork();
  SLUICE_EXPECT_OK(Check(test, std::move(fork)));
}

}  // namespace
}  // namespace sluice::cuda
