// Loops that work one element at a time. There is one for every operation, and
// they take any strides.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_SCALAR_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_SCALAR_LOOPS_H_

#include <cstdint>

#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cpu::scalar {

// `dtype` is the register type of the last operand.
Loop FunctionLoop(ScalarFunction function, DType dtype);

// From a register type to any dtype, from a dtype to its register type, or from
// 8-bit integers to f32.
Loop CastLoop(DType from, DType to);

Loop CopyLoop(int64_t element_bytes);

// Copies from in[0], each element in[1] (an i64) elements further on.
Loop GatherLoop(int64_t element_bytes);

// Writes the addresses of the elements of in[0], as i64.
void Addresses(const Call& call, const Frame& frame);

// Sets out's slot to in[0]'s, advanced by in[1] (one i64) times out's column
// stride.
void Rebase(const Call& call, const Frame& frame);

}  // namespace sluice::cpu::scalar

#endif  // SLUICE_BACKENDS_CPU_LOOPS_SCALAR_LOOPS_H_
