// SIMD loops for the common operations, in the best instruction set that this
// machine has. Each function returns null if there is no such loop.
//
// Unless said otherwise, an operand's column stride must be its element size or
// 0, and the result's its element size. The results are those of the scalar
// loops, but for the last bits of sums, products and transcendental functions.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_VECTOR_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_VECTOR_LOOPS_H_

#include <cstdint>

#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cpu::simd {

// `dtype` is the register type of the last operand.
Loop FunctionLoop(ScalarFunction function, DType dtype);

// For any combiner but kReplace.
inline ScalarFunction FunctionOf(Combiner combiner) {
  if (combiner == Combiner::kSum) return ScalarFunction::kAdd;
  if (combiner == Combiner::kProduct) return ScalarFunction::kMul;
  return combiner == Combiner::kMin ? ScalarFunction::kMin
                                    : ScalarFunction::kMax;
}

// Whether FunctionLoop's result may differ from that of the scalar loop.
bool Approximates(ScalarFunction function, DType dtype);

Loop CastLoop(DType from, DType to);

Loop CopyLoop(int64_t element_bytes);

// A copy that takes any strides, and is fast if it swaps rows and columns or
// takes every second column.
Loop TransposeLoop(int64_t element_bytes);

// As scalar::GatherLoop, and fast if all rows have the same, close offsets.
Loop GatherLoop(int64_t element_bytes);

// Combines each row of in[0], whose elements are adjacent, with in[1] (the
// combiner's identity) into one element of `out`.
Loop FoldLoop(Combiner combiner, DType dtype);

// The same for each column, from the first row to the last. `out` is adjacent.
Loop ColumnFoldLoop(Combiner combiner, DType dtype);

// The position of the first element that is above `mark` or below it, or not
// comparable with it. `count` if there is none.
using FindBeyond = int64_t (*)(const float* x, int64_t count, float mark,
                               bool above);
FindBeyond BestFindBeyond();

// Adds each element of `x` to its total, and writes the totals to `sums`.
using AddToTotals = void (*)(const float* x, int64_t count, double* totals,
                             float* sums);
AddToTotals BestAddToTotals();

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_VECTOR_LOOPS_H_
