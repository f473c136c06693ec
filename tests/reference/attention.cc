#include "sluice/tests/reference/attention.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <vector>

namespace sluice::reference {
namespace {

using lowering::ScoreRule;

// A key that one query reads.
struct ReadKey {
  Index at;  // Its last coordinate is free.
  Number weight = 0;
  Number slope = 0;  // Of the biased score, by the product.
};

Index WithLast(Index index, int64_t last) {
  index.back() = last;
  return index;
}

Number DotOfRows(const Dense& a, const Index& row_a, const Dense& b,
                 const Index& row_b) {
  const Number* x = &a.elements[a.Position(WithLast(row_a, 0))];
  const Number* y = &b.elements[b.Position(WithLast(row_b, 0))];
  Number sum = 0;
  for (int64_t i = 0; i < a.type.shape.back(); ++i) sum += x[i] * y[i];
  return sum;
}

void AddRow(Number factor, const Dense& from, const Index& from_row, Dense& to,
            const Index& to_row) {
  const Number* x = &from.elements[from.Position(WithLast(from_row, 0))];
  Number* y = &to.elements[to.Position(WithLast(to_row, 0))];
  for (int64_t i = 0; i < to.type.shape.back(); ++i) y[i] += factor * x[i];
}

std::vector<ReadKey> KeysRead(const AttentionInputs& in, const Index& query) {
  const int axis = in.key.type.rank() - 2;
  const ScoreRule& rule = in.rule;
  const auto bias_of = [&](int64_t j) { return in.bias[WithLast(query, j)]; };
  bool sees_any = false;
  for (int64_t j = 0; j < in.key.type.shape[axis]; ++j)
    sees_any |= !(bias_of(j) <= ScoreRule::kHidden);

  Index at = query;
  for (int i = 0; i < axis; ++i)
    at[i] /= in.query.type.shape[i] / in.key.type.shape[i];
  const DType wide = lowering::RegisterType(in.query.type.dtype);
  std::vector<ReadKey> keys;
  Number highest = -INFINITY;
  for (at[axis] = 0; at[axis] < in.key.type.shape[axis]; ++at[axis]) {
    const Number bias = bias_of(at[axis]);
    const bool is_hidden = bias <= ScoreRule::kHidden;
    if (is_hidden && sees_any) continue;
    Number score = rule.scale * DotOfRows(in.query, query, in.key, at);
    Number slope = rule.scale;
    if (rule.cap != 0) {
      const Number squashed = std::tanh(score / rule.cap);
      score = rule.cap * squashed;
      slope *= 1 - squashed * squashed;
    }
    // A huge bias swallows the score.
    if (is_hidden) score = Convert(score + bias, kF64, wide) - bias;
    if (is_hidden && (rule.bias_replaces || std::isinf(bias))) score = 0;
    if (is_hidden && rule.bias_replaces) slope = 0;
    keys.push_back({at, score + bias, slope});
    highest = std::max(highest, score + bias);
  }

  const bool is_blind = std::ranges::all_of(
      keys, [](const ReadKey& key) { return key.weight == -INFINITY; });
  Number sum = 0;
  for (ReadKey& key : keys) sum += key.weight = std::exp(key.weight - highest);
  if ((is_blind && rule.guard == ScoreRule::Guard::kBlindRows) ||
      (std::isnan(sum) && rule.guard == ScoreRule::Guard::kNanRows)) {
    return {};
  }
  for (ReadKey& key : keys) key.weight /= sum;
  return keys;
}

void ForEachQuery(const AttentionInputs& inputs, auto visit) {
  ForEachIndex(WithLast(inputs.query.type.shape, 1), [&](const Index& query) {
    visit(query, KeysRead(inputs, query));
  });
}

Dense ZerosOf(const TensorType& type) {
  return {type, std::vector<Number>(type.element_count())};
}

void RoundToDType(Dense& dense) {
  for (Number& x : dense.elements) x = Convert(x, kF64, dense.type.dtype);
}

}  // namespace

Dense AttentionOutput(const AttentionInputs& inputs) {
  TensorType type = inputs.query.type;
  type.shape.back() = inputs.value.type.shape.back();
  Dense output = ZerosOf(type);
  ForEachQuery(inputs,
               [&](const Index& query, const std::vector<ReadKey>& keys) {
                 for (const ReadKey& key : keys)
                   AddRow(key.weight, inputs.value, key.at, output, query);
               });
  RoundToDType(output);
  return output;
}

std::array<Dense, 3> AttentionGradients(const AttentionInputs& inputs,
                                        const Dense& output_gradient) {
  std::array gradients = {ZerosOf(inputs.query.type), ZerosOf(inputs.key.type),
                          ZerosOf(inputs.value.type)};
  ForEachQuery(
      inputs, [&](const Index& query, const std::vector<ReadKey>& keys) {
        const auto gradient_of = [&](const ReadKey& key) {
          return DotOfRows(output_gradient, query, inputs.value, key.at);
        };
        Number mean = 0;
        for (const ReadKey& key : keys) mean += key.weight * gradient_of(key);
        for (const ReadKey& key : keys) {
          AddRow(key.weight, output_gradient, query, gradients[2], key.at);
          if (key.slope == 0) continue;
          const Number g = key.slope * key.weight * (gradient_of(key) - mean);
          AddRow(g, inputs.key, key.at, gradients[0], query);
          AddRow(g, inputs.query, query, gradients[1], key.at);
        }
      });
  std::ranges::for_each(gradients, RoundToDType);
  return gradients;
}

}  // namespace sluice::reference
