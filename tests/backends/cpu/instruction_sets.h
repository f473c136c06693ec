// Runs a test once on each instruction set that this machine has.

#ifndef SLUICE_TESTS_BACKENDS_CPU_INSTRUCTION_SETS_H_
#define SLUICE_TESTS_BACKENDS_CPU_INSTRUCTION_SETS_H_

#include <cstdint>

#include "gtest/gtest.h"
#include "hwy/targets.h"

namespace sluice {

class InstructionSetTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0) {
      GTEST_SKIP() << "this CPU lacks " << hwy::TargetName(GetParam());
    }
    hwy::SetSupportedTargetsForTest(GetParam());
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

inline auto InstructionSets() {
  return ::testing::Values(HWY_AVX3, HWY_AVX2, HWY_SSE2);
}

inline const char* InstructionSetName(
    const ::testing::TestParamInfo<int64_t>& info) {
  return hwy::TargetName(info.param);
}

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_CPU_INSTRUCTION_SETS_H_
