// The lengths of padded sequences. Both count entries wherever they lie, and do
// not stop at the first padding.

#ifndef SLUICE_OPS_SEQUENCE_LENGTH_H_
#define SLUICE_OPS_SEQUENCE_LENGTH_H_

#include <cstdint>

#include "sluice/ops/tensor.h"

namespace sluice {

// For [batch, time] token ids, how many differ from `padding_id`: i64 [batch].
Tensor SequenceLength2D(const Operand& ids, int64_t padding_id = 2);

// For [batch, time, features], how many time steps have a feature that is not
// zero: i32 [batch]. NaN counts, and -0.0 does not.
Tensor SequenceLength3D(const Operand& features);

}  // namespace sluice

#endif  // SLUICE_OPS_SEQUENCE_LENGTH_H_
