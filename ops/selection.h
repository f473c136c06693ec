// Ops whose results have a size that depends on data.
//
// Each takes a bound on that size, and gives a tensor of the bound's size with
// a count beside it. So shapes stay static, and these ops work inside loops.

#ifndef SLUICE_OPS_SELECTION_H_
#define SLUICE_OPS_SELECTION_H_

#include <cstdint>
#include <limits>

#include "sluice/ops/tensor.h"

namespace sluice {

struct PaddedTensor {
  // Zeros follow the entries that count. Those past the bound are left out.
  Tensor values;
  Tensor count;  // i64, and at most the bound.
};

// The slices of x along `axis` at which `mask`, a bool vector as long as that
// axis, is true.
PaddedTensor Compress(const Operand& x, const Operand& mask, int64_t bound,
                      int64_t axis = 0);

// The coordinates of the elements that are not zero, in row-major order:
// i64 [bound, rank].
PaddedTensor NonZero(const Operand& x, int64_t bound);

struct UniqueOptions {
  // Otherwise they come in the order in which they first occur.
  bool sorted = true;
};

// All but `values` are of i64.
struct UniqueResult {
  Tensor values;
  Tensor count;
  Tensor first_indices;  // [bound]: where each first occurs in x.
  Tensor occurrences;    // [bound]: how often.
  Tensor inverse;        // For each slice of x, its place among all the values.
};

// The distinct slices of x along its first axis. Slices compare element by
// element, and one with a NaN equals no other.
UniqueResult Unique(const Operand& x, int64_t bound,
                    UniqueOptions options = {});

struct SuppressionOptions {
  // Each is a literal, or a tensor of one float.
  Operand iou_threshold = 0.5;
  Operand score_threshold = -std::numeric_limits<double>::infinity();
};

// Picks boxes by falling score, of those that score above the threshold. It
// passes over a box whose intersection over union with a picked one is above
// the other threshold.
//
// `scores` is [..., N]. `boxes` is [..., N, 4], each as two opposite corners,
// and its leading axes broadcast to those. Gives the boxes' i64 indices,
// [..., bound], and a count for each position along the leading axes.
PaddedTensor NonMaxSuppression(const Operand& boxes, const Operand& scores,
                               int64_t bound,
                               const SuppressionOptions& options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_SELECTION_H_
