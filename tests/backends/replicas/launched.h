// A test that every replica runs, under mpirun, on the CPU and on a GPU.

#ifndef SLUICE_TESTS_BACKENDS_REPLICAS_LAUNCHED_H_
#define SLUICE_TESTS_BACKENDS_REPLICAS_LAUNCHED_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/backends/testing.h"

namespace sluice::replicas {

MATCHER_P(Says, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).message().find(text) != std::string_view::npos;
}

class LaunchedTest : public cuda::CudaTest,
                     public testing::WithParamInterface<Device> {
 protected:
  void SetUp() override {
    if (on_gpu()) CudaTest::SetUp();
  }
  void TearDown() override {
    if (on_gpu()) CudaTest::TearDown();
  }

  static bool on_gpu() { return GetParam() != Device::Cpu(); }
  bool is_last() const { return index_ == count_ - 1; }

  absl::StatusOr<Session> Open(const Program& program,
                               SessionOptions options = {}) const {
    options.threads = 1 + index_ % 2;
    return on_gpu() ? Create(program, options)
                    : Session::Create(program, options);
  }

  // All launches and their replicas share the folder.
  static std::string PathOf(const std::string& name) {
    return testing::TempDir() + name;
  }

  const int index_ = JoinReplicas().value().index;
  const int count_ = JoinReplicas().value().count;
};

#define SLUICE_ON_BOTH_DEVICES(suite)                            \
  INSTANTIATE_TEST_SUITE_P(                                      \
      On, suite, testing::Values(Device::Cpu(), Device::Cuda()), \
      [](const auto& each) { return each.index == 0 ? "Cpu" : "Gpu"; })

}  // namespace sluice::replicas

#endif  // SLUICE_TESTS_BACKENDS_REPLICAS_LAUNCHED_H_
