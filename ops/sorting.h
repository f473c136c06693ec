// Ops that order the elements along an axis, which may be positional or named.
//
// Equal elements keep their order, 0 and -0 among them. NaN is above all
// numbers.

#ifndef SLUICE_OPS_SORTING_H_
#define SLUICE_OPS_SORTING_H_

#include <cstdint>

#include "sluice/ops/dim.h"
#include "sluice/ops/tensor.h"

namespace sluice {

struct SortOptions {
  bool descending = false;
};

Tensor Sort(const Operand& x, const Axis& axis = -1, SortOptions options = {});
// The i64 positions that the sorted elements come from.
Tensor ArgSort(const Operand& x, const Axis& axis = -1,
               SortOptions options = {});

struct TopKOptions {
  // Otherwise it takes the smallest.
  bool largest = true;
};

struct TopKResult {
  Tensor values;
  Tensor indices;  // i64.
};

// The k largest elements, largest first. The axis is positional, as its extent
// changes.
TopKResult TopK(const Operand& x, int64_t k, int64_t axis = -1,
                TopKOptions options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_SORTING_H_
