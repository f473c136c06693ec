// The loops over a tile of attention's scores, in the best instruction set that
// this machine has.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_ATTENTION_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_ATTENTION_LOOPS_H_

#include <cstddef>
#include <cstdint>

#include "sluice/ir/dtype.h"

namespace sluice::cpu::simd {

// Each row has room up to the end of its last vector, and loops may use it.
struct Rows {
  std::byte* data = nullptr;
  int64_t stride = 0;  // In elements.
  int64_t count = 0;
  int64_t columns = 0;
};

struct Interval {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
  bool empty() const { return end <= begin; }
};

// What has a number for each row is in f64. Further tiles lie as the first.
struct AttentionLoops {
  int64_t lanes = 0;

  // The columns that have an element above `floor` or NaN, in whole vectors.
  Interval (*find_visible)(const Rows& bias, double floor) = nullptr;
  // Needs zeros in the rest of the row.
  bool (*is_finite)(const std::byte* row, int64_t columns) = nullptr;
  // A factor of 0 gives zeros whatever the row holds.
  void (*scale)(const Rows& rows, const double* factors) = nullptr;

  // cap * tanh(score / cap). Also gives the derivatives, if there is a place.
  void (*cap)(const Rows& scores, double cap, std::byte* slopes) = nullptr;
  // A bias up to `floor` gives minus infinity, and one up to `replacing`
  // itself.
  void (*add_bias)(const Rows& scores, const Rows& bias, double floor,
                   double replacing) = nullptr;

  // Sets the rest of each row to minus infinity, which the loops below need.
  void (*raise_maxima)(const Rows& scores, double* maxima) = nullptr;
  // e^(score - maximum), which is also added to the row's sum.
  void (*exponentiate)(const Rows& scores, const double* maxima,
                       double* sums) = nullptr;

  // In these two, a weight of 0 hides whatever its gradient holds.
  void (*add_dots)(const Rows& weights, const std::byte* gradients,
                   double* dots) = nullptr;
  // Scales the weights, and turns their gradients into those of the scores.
  // `dots` are those of the scaled weights, and `slopes` may be null.
  void (*differentiate)(const Rows& weights, std::byte* gradients,
                        const std::byte* slopes, const double* factors,
                        const double* dots) = nullptr;
};

// For f32 or f64.
AttentionLoops AttentionLoopsFor(DType dtype);

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_ATTENTION_LOOPS_H_
