// Finds how the values of a program serve as weights.

#ifndef SLUICE_TRANSFORMS_NARROW_WEIGHT_USES_H_
#define SLUICE_TRANSFORMS_NARROW_WEIGHT_USES_H_

#include <cstdint>
#include <vector>

#include "sluice/ir/program.h"

namespace sluice::transforms {

// What reads a value, directly or through casts, views and calls.
struct WeightUse {
  bool is_weight() const { return is_multiplied || is_looked_up; }

  bool is_multiplied = false;  // By a matrix product or a convolution.
  bool is_looked_up = false;
  // Some reader sees another matrix than this one or its transpose.
  bool is_rearranged = false;
  // The first product sums along axis 0 of this matrix. Otherwise it sums along
  // all the other axes.
  bool sums_first_axis = false;
};

// Where they disagree on the axis, the first wins.
WeightUse Joined(const WeightUse& first, const WeightUse& second);

// By graph, and then by value.
std::vector<std::vector<WeightUse>> FindWeightUses(const Program& program);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_NARROW_WEIGHT_USES_H_
