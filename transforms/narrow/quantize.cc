#include "sluice/transforms/narrow/quantize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"
#include "sluice/ir/half.h"
#include "sluice/ir/status_macros.h"

namespace sluice::transforms {
namespace {

using Block = std::array<float, kQuantizedBlock>;

float Extreme(absl::Span<const float> values) {
  return *std::ranges::max_element(values, {},
                                   [](float x) { return std::abs(x); });
}

// Codes run from -half to half - 1.
float CodeOf(float steps, float half) {
  const float above_lowest = std::clamp(steps + half, 0.0F, 2 * half - 1);
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): never negative, and quick.
  return static_cast<float>(static_cast<int>(above_lowest + 0.5F)) - half;
}

// The element of largest magnitude goes near the lowest code, which has no
// positive twin. With few codes it pays to try several ways, and to fit the
// scale to each by least squares.
float ScaleOf(const Block& block, int bits) {
  const float extreme = Extreme(block);
  const auto half = static_cast<float>(1 << (bits - 1));
  if (bits == 8 || extreme == 0) return extreme / -half;
  Block shares;
  for (int i = 0; i < kQuantizedBlock; ++i) shares[i] = block[i] / extreme;
  float best = 0;
  float best_fit = 0;
  for (const float beyond : {0.0F, -0.8F, -0.4F, 0.4F, 0.8F}) {
    float products = 0;
    float squares = 0;
    for (const float share : shares) {
      const float code = CodeOf(share * -(half + beyond), half);
      products += share * code;
      squares += code * code;
    }
    if (const float fit = products * products / squares; fit > best_fit) {
      best_fit = fit;
      best = products / squares;
    }
  }
  return best * extreme;
}

void Encode(const Block& block, float scale, int bits, uint8_t* bytes) {
  const auto half = static_cast<float>(1 << (bits - 1));
  for (int i = 0; i < kQuantizedBlock; ++i) {
    const float code = CodeOf(scale != 0 ? block[i] / scale : 0, half) + half;
    bytes[i * bits / 8] |= static_cast<int>(code) << (i * bits % 8);
  }
}

// A row may be used alone, so its largest scale must keep some digits.
bool SuitsF16(absl::Span<const float> scales, int64_t blocks) {
  constexpr float kSmallest = 0x1p-17F;
  for (; !scales.empty(); scales.remove_prefix(blocks)) {
    const float largest = std::abs(Extreme(scales.first(blocks)));
    if (largest > kLargestF16 || (largest < kSmallest && largest != 0))
      return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<QuantizedMatrix> Quantize(const Array& weights, bool transposes,
                                         int bits) {
  int64_t rows = weights.shape()[0];
  int64_t depth = weights.element_count() / rows;
  if (transposes) std::swap(rows, depth);
  const int64_t blocks = depth / kQuantizedBlock;
  const float* from = weights.values<float>().data();
  // In the order in which the weights lie.
  const auto for_each_block = [&](const auto& visit) {
    for (int64_t i = 0; i < rows * blocks; ++i) {
      const int64_t row = transposes ? i % rows : i / blocks;
      const int64_t first =
          (transposes ? i / rows : i % blocks) * kQuantizedBlock;
      Block block;
      for (int64_t k = 0; k < kQuantizedBlock; ++k) {
        block[k] = from[transposes ? (first + k) * rows + row
                                   : row * depth + first + k];
      }
      visit(block, row * blocks + first / kQuantizedBlock);
    }
  };

  SLUICE_ASSIGN_OR_RETURN(Array scales, Array::Zeros({kF32, {rows, blocks}}));
  const absl::Span<float> exact = scales.mutable_values<float>();
  for_each_block([&](const Block& block, int64_t place) {
    exact[place] = ScaleOf(block, bits);
  });

  const bool is_f16 = SuitsF16(exact, blocks);
  const int64_t bytes = kQuantizedBlock * bits / 8;
  SLUICE_ASSIGN_OR_RETURN(Array codes,
                          Array::Zeros({kU8, {rows, blocks, bytes}}));
  uint8_t* to = codes.mutable_values<uint8_t>().data();
  for_each_block([&](const Block& block, int64_t place) {
    const float scale =
        is_f16 ? static_cast<float>(Float16(exact[place])) : exact[place];
    Encode(block, scale, bits, to + place * bytes);
  });
  SLUICE_ASSIGN_OR_RETURN(scales, scales.Cast(is_f16 ? kF16 : kF32));
  return QuantizedMatrix{std::move(codes), std::move(scales)};
}

}  // namespace sluice::transforms
