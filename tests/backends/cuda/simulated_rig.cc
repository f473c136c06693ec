// Each test gets a new simulation, and must leave it clean.

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"

namespace sluice::cuda {

absl::StatusOr<Rig> SetUpRig() {
  const auto simulator = std::make_shared<Simulator>();
  return Rig{
      .toolkit = simulator->toolkit(),
      .simulator = simulator,
      .wait_for_device = [simulator] { return simulator->WaitForDevice(); },
      .shrink = [simulator] { simulator->machine().chip.multiprocessors = 1; }};
}

void TearDownRig(Rig& rig) {
  EXPECT_EQ(rig.simulator->TakeViolations(), std::vector<std::string>());
  EXPECT_EQ(rig.simulator->Leaks(), std::vector<std::string>());
}

}  // namespace sluice::cuda
