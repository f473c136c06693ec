#include "sluice/ops/sequence_length.h"

#include <cstdint>

#include "sluice/ir/errors.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/reduction.h"

namespace sluice {

using internal::Compose;
using internal::Result;

Tensor SequenceLength2D(const Operand& ids, int64_t padding_id) {
  return Compose("SequenceLength2D", {ids}, [&](const Tensor& ids) -> Result {
    if (ids.rank() != 2) {
      return InvalidArgument("needs [batch, time], not rank ", ids.rank());
    }
    return Sum(Cast(NotEqual(ids, padding_id), kI64), 1);
  });
}

Tensor SequenceLength3D(const Operand& features) {
  return Compose("SequenceLength3D", {features}, [](const Tensor& x) -> Result {
    if (x.rank() != 3) {
      return InvalidArgument("needs [batch, time, features], not rank ",
                             x.rank());
    }
    return Sum(Cast(Max(NotEqual(x, 0), 2), kI32), 1);
  });
}

}  // namespace sluice
