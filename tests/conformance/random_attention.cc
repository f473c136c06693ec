// Attention whose results are whole numbers once they are scaled and rounded.
//
// Scores are multiples of kSharpness, so a query shares its weight equally
// among the keys with its highest score, and the others get next to nothing. It
// sees at most four keys.

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/tests/conformance/random_program.h"
#include "sluice/tests/conformance/random_values.h"

namespace sluice::conformance {
namespace {

constexpr double kSharpness = 16;
constexpr int64_t kMostSeenKeys = 4;
constexpr double kCommonDenominator = 12;  // Of the weights.

class RandomAttention {
 public:
  explicit RandomAttention(Values& values)
      : v_(values),
        dice_(values.dice()),
        dtype_(dice_.OneIn(4) ? kF64 : kF32),
        batch_(dice_.Between(1, 2)),
        key_heads_(dice_.Between(1, 2)),
        heads_(key_heads_ * dice_.Between(1, 2)),
        queries_(dice_.Among({1, 3, 5, 8})),
        keys_(dice_.Among({8, 9})),
        window_(dice_.Between(2, kMostSeenKeys)) {}

  void Add() {
    const int64_t key_width = dice_.Between(1, 4);
    const int64_t value_width = dice_.Between(1, 4);
    const std::vector<Tensor> operands = {
        Heads(heads_, queries_, key_width, 1),
        Heads(key_heads_, keys_, key_width, 1),
        Heads(key_heads_, keys_, value_width, 2)};
    const Tensor y = dice_.OneIn(2) ? AsOneOp(operands) : SpelledOut(operands);
    v_.operations().push_back(y.producer());
    if (!dice_.OneIn(6)) Keep(y, kCommonDenominator);
    if (dice_.OneIn(2)) return;
    const Tensor seed = Small(y.shape(), 2);
    const std::vector<Tensor> gradients = Grad(Sum(y * seed), operands);
    for (int i = 0; i < gradients.size(); ++i) {
      if (dice_.OneIn(6)) continue;
      Keep(gradients[i],
           i == 2 ? kCommonDenominator
                  : kCommonDenominator * kCommonDenominator / kSharpness);
    }
  }

 private:
  // A tensor of its own, so that a gradient passes through nothing else.
  Tensor Small(const Shape& shape, int64_t bound) {
    Value* x = v_.Tame(v_.Like({dtype_, shape}), bound);
    x->used = true;
    return Copy(x->tensor);
  }

  Tensor Heads(int64_t heads, int64_t length, int64_t width, int64_t bound) {
    if (dice_.OneIn(2)) return Small({batch_, heads, length, width}, bound);
    return SwapAxes(Small({batch_, length, heads, width}, bound), 1, 2);
  }

  Tensor Bias() {
    return Small({dice_.Among<int64_t>({1, queries_}), keys_}, 1) * kSharpness;
  }

  void Keep(const Tensor& x, double factor) {
    constexpr int64_t kBound = int64_t{1} << 20;
    v_.Add({Round(x * factor), kBound});
  }

  Tensor AsOneOp(const std::vector<Tensor>& operands) {
    AttentionOptions options = {
        .scale = kSharpness, .causal = true, .window = window_};
    if (dice_.OneIn(3)) options.bias = Bias();
    if (dice_.OneIn(3))
      options.mask = v_.Like({kBool, {queries_, keys_}})->tensor;
    if (dice_.OneIn(2)) {
      const Shape shape = dice_.OneIn(2) ? Shape{batch_} : Shape{};
      options.length = v_.Like({kI32, shape})->tensor & 15;
    }
    return Attention(operands[0], operands[1], operands[2], options);
  }

  Tensor Repeated(const Tensor& x) const {
    Shape shape = x.shape();
    shape.insert(shape.begin() + 2, heads_ / key_heads_);
    return Reshape(Broadcast(ExpandDims(x, 2), shape),
                   {batch_, heads_, keys_, -1});
  }

  Tensor SpelledOut(const std::vector<Tensor>& operands) {
    constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();
    const bool scales_early = dice_.OneIn(2);
    Tensor key = SwapAxes(Repeated(operands[1]), 2, 3);
    if (scales_early) key = key * kSharpness;
    Tensor scores = MatMul(operands[0], key);
    v_.operations().push_back(scores.producer());
    if (!scales_early) scores = scores / (1 / kSharpness);
    if (dice_.OneIn(3)) scores = scores + Bias();

    const Tensor place = v_.builder().Iota({kI64, {queries_, 1}});
    const Tensor distance = v_.builder().Iota({kI64, {keys_}}) - place;
    const Tensor is_later = distance >= 0;
    const Tensor seen = is_later & (distance < window_);
    if (dice_.OneIn(2)) {
      scores = Select(seen, scores, kMinusInfinity);
    } else {
      scores = scores + Cast(Select(seen, 0.0, kMinusInfinity), dtype_);
    }
    Tensor weights = Softmax(scores);
    if (dice_.OneIn(3)) weights = Select(IsNan(weights), 0, weights);
    if (dice_.OneIn(8)) Keep(weights, kCommonDenominator);
    return MatMul(weights, Repeated(operands[2]));
  }

  Values& v_;
  Dice& dice_;
  const DType dtype_;
  const int64_t batch_;
  const int64_t key_heads_;
  const int64_t heads_;
  const int64_t queries_;
  const int64_t keys_;
  const int64_t window_;
};

}  // namespace

void AddRandomAttention(Values& values) {
  const NameScope scope{std::string(kRoundingScope)};
  RandomAttention(values).Add();
}

}  // namespace sluice::conformance
