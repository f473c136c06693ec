// Counter-based random numbers.
//
// A key is a tensor or a literal that holds one integer. Each result is a pure
// function of its key and its type, with the same bits on every device: element
// i, in row-major order, comes from Threefry-2x32-20 of the counter i. So every
// use needs a key of its own, which FoldIn makes.

#ifndef SLUICE_OPS_RANDOM_H_
#define SLUICE_OPS_RANDOM_H_

#include <cstdint>
#include <optional>

#include "sluice/ir/tensor_type.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// A u64 key, unrelated to `key`, for each of the integers in `data`. In a loop,
// fold in the number of the pass: FoldIn(FoldIn(seed, step), layer).
Tensor FoldIn(const Operand& key, const Operand& data);

// Integers with every bit random.
Tensor RandomBits(const Operand& key, const TensorType& type);
// Floats from 0 up to, but never equal to, 1.
Tensor RandomUniform(const Operand& key, const TensorType& type);
// Floats with mean 0 and variance 1.
Tensor RandomNormal(const Operand& key, const TensorType& type);

// Each element is 0 with probability `rate`, and else divided by 1 - rate.
Tensor Dropout(const Operand& x, double rate, const Operand& key);

struct SampleOptions {
  // Divides the logits. A literal or a tensor of one float; 0 takes the
  // largest.
  Operand temperature = 1.0;
  // Only so many of the largest logits can be drawn,
  std::optional<int64_t> top_k = std::nullopt;
  // and of those, only the fewest whose probabilities add up to this.
  double top_p = 1;
};

// For each row, an i64 position along the last axis, drawn with the
// probabilities that a softmax gives.
Tensor Sample(const Operand& logits, const Operand& key,
              const SampleOptions& options = {});

}  // namespace sluice

#endif  // SLUICE_OPS_RANDOM_H_
