// Where the tests of users' kernels run.

#ifndef SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_
#define SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"
#include "sluice/tests/backends/testing.h"  // IWYU pragma: export

namespace sluice {

std::vector<Kernel> SampleKernels();

// The parameter starts with "OneThread", "Cpu", "SimulatedGraph",
// "SimulatedStream" or "Gpu". Without a GPU, the last is skipped.
class PlaceTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  absl::StatusOr<Session> Create(const Program& program,
                                 std::vector<Kernel> kernels = SampleKernels());
  // `options` need not name the place.
  absl::StatusOr<Session> CreateWith(const Program& program,
                                     SessionOptions options);
  // Of a program that must work.
  Session SessionOf(const Builder& builder);

  std::unique_ptr<cuda::Simulator> simulator_;
};

std::string PlaceName(const ::testing::TestParamInfo<std::string>& info);

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_
