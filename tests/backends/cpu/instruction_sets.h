// Runs a test once on each instruction set that this machine has.

#ifndef SLUICE_TESTS_BACKENDS_CPU_INSTRUCTION_SETS_H_
#define SLUICE_TESTS_BACKENDS_CPU_INSTRUCTION_SETS_H_

#include <cstdint>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "sluice/backends/cpu/loops/product_loops.h"

namespace sluice {

// Of the loops that a session would get now. A panel is two vectors.
inline int64_t DispatchedVectorBits() {
  return cpu::simd::ProductLoopsFor(kF32).width / 2 * 32;
}

inline int64_t VectorBitsOf(int64_t target) {
  return target <= HWY_AVX3 ? 512 : target == HWY_AVX2 ? 256 : 128;
}

class InstructionSetTest : public ::testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0) {
      GTEST_SKIP() << "this CPU lacks " << hwy::TargetName(GetParam());
    }
    // Only the integer loops have code for VNNI.
    hwy::SetSupportedTargetsForTest(
        GetParam() == HWY_AVX3_DL ? HWY_AVX3_DL | HWY_AVX3 : GetParam());
    // Highway falls back silently from a target that was not compiled.
    ASSERT_EQ(DispatchedVectorBits(), VectorBitsOf(GetParam()));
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
