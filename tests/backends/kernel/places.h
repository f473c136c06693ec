// Where the tests of users' kernels run.

#ifndef SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_
#define SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/match.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/kernel/kernel.h"
#include "sluice/backends/session.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/tests/backends/cuda/simulator/simulator.h"

namespace sluice {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code &&
         absl::StrContains(StatusOf(arg).message(), text);
}
inline auto Succeeds() { return FailsWith(absl::StatusCode::kOk, ""); }
inline auto IsRefused(const char* text) {
  return FailsWith(absl::StatusCode::kInvalidArgument, text);
}

std::vector<Kernel> SampleKernels();

// The parameter starts with "OneThread", "Cpu", "SimulatedGraph",
// "SimulatedStream" or "Gpu". Without a GPU, the last is skipped.
class PlaceTest : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override;
  void TearDown() override;

  absl::StatusOr<Session> Create(const Program& program,
                                 std::vector<Kernel> kernels = SampleKernels());
  // Of a program that must work.
  Session SessionOf(const Builder& builder);

  std::unique_ptr<cuda::Simulator> simulator_;
};

std::string PlaceName(const ::testing::TestParamInfo<std::string>& info);

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_KERNEL_PLACES_H_
