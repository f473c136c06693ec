// Ops that combine elements along axes, which may be positional or named.

#ifndef SLUICE_OPS_REDUCTION_H_
#define SLUICE_OPS_REDUCTION_H_

#include "sluice/ops/dim.h"
#include "sluice/ops/tensor.h"

namespace sluice {

struct ReduceOptions {
  // Reduced positional axes stay, with extent 1.
  bool keep_dims = false;
};

// The result has the dtype of x. Sum(a[{i, k}] * b[{k, j}], k) is a MatMul.
Tensor Sum(const Operand& x, const Axes& axes = Axes::All(),
           ReduceOptions options = {});
Tensor Product(const Operand& x, const Axes& axes = Axes::All(),
               ReduceOptions options = {});
// NaN if any element is. On bool, these are "all" and "any".
Tensor Min(const Operand& x, const Axes& axes = Axes::All(),
           ReduceOptions options = {});
Tensor Max(const Operand& x, const Axes& axes = Axes::All(),
           ReduceOptions options = {});
// Floats only.
Tensor Mean(const Operand& x, const Axes& axes = Axes::All(),
            ReduceOptions options = {});

// The i64 index of the first NaN, or else of the first extreme element.
Tensor ArgMin(const Operand& x, const Axis& axis, ReduceOptions options = {});
Tensor ArgMax(const Operand& x, const Axis& axis, ReduceOptions options = {});

struct ScanOptions {
  // Starts from the end of the axis.
  bool reverse = false;
};

// Each element combined with all before it.
Tensor CumSum(const Operand& x, const Axis& axis, ScanOptions options = {});
Tensor CumProduct(const Operand& x, const Axis& axis, ScanOptions options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_REDUCTION_H_
