// Attention in whole programs, at sizes that the op table does not reach.

#include <cstdint>

#include "gtest/gtest.h"
#include "sluice/backends/cuda_options.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/cuda/attention_cases.h"
#include "sluice/tests/backends/cuda/rig.h"
#include "sluice/tests/conformance/rows.h"

namespace sluice::cuda {
namespace {

class AttentionPrograms : public CudaTest {
 protected:
  Tensor Eighths(const Shape& shape) {
    return rows_.Small({kF32, shape}, 8) / 8;
  }

  void ExpectWithGradients(const Shape& query, const Shape& key,
                           const AttentionOptions& options) {
    // Sums of up to a few hundred terms, which add up to about 1.
    constexpr reference::Tolerance kSums = {
        .ulps = 32, .scale = 1, .either_zero = true};
    const conformance::Tensors x = {Eighths(query), Eighths(key), Eighths(key)};
    const Tensor y = Attention(x[0], x[1], x[2], options);
    rows_.Expect(y, kSums);
    for (const Tensor& gradient : Grad(Sum(y * Eighths(query)), x)) {
      rows_.Expect(gradient, kSums);
    }
  }

  void ExpectRight(const conformance::Case& test) {
    for (const auto mode :
         {CudaOptions::Mode::kGraph, CudaOptions::Mode::kStream}) {
      SLUICE_EXPECT_OK(
          Check(test, Create(test.program, {.cuda = {.mode = mode}})));
    }
  }

  conformance::Rows rows_;
};

// Only this reaches the largest tiles. A simulated GPU gets there by being
// small.
TEST_F(AttentionPrograms, ThatFillTheChip) {
  if (rig_.shrink) rig_.shrink();
  const int64_t batch = rig_.shrink ? 1 : 70;
  ExpectWithGradients({batch, 70, 4}, {batch, 70, 4},
                      {.causal = true, .window = 40});
  ExpectRight(rows_.Finish("windows"));
}

TEST_F(AttentionPrograms, OneQueryOverALongCache) {
  ExpectWithGradients(
      {2, 3, 1, 8}, {2, 1, 1100, 8},
      {.length = rows_.Given(conformance::ArrayOf(kI32, {300, 0}))});
  ExpectRight(rows_.Finish("decoding"));
}

TEST_F(AttentionPrograms, InSixteenBits) {
  for (const HalfAttention& attention : HalfAttentions()) {
    ExpectRight(attention.test);
  }
}

}  // namespace
}  // namespace sluice::cuda
