#include "sluice/ops/internal/attention_formula.h"

#include <cstdint>
#include <limits>

#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"
#include "sluice/ops/reduction.h"

namespace sluice::internal {
namespace {

// The shape with `axis` as two: that of `few`, and the rest.
Shape InGroups(Shape shape, int axis, int64_t few, int64_t all) {
  shape[axis] = few;
  shape.insert(shape.begin() + axis + 1, all / few);
  return shape;
}

// Gives each head of the query its own copy of a key or a value.
Tensor ForEachHead(Tensor x, const Shape& query) {
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    Shape shape = x.shape();
    if (shape[axis] == query[axis]) continue;
    x = Broadcast(ExpandDims(x, axis + 1),
                  InGroups(shape, axis, shape[axis], query[axis]));
    shape[axis] = query[axis];
    x = Reshape(x, shape);
  }
  return x;
}

// The reverse, for a gradient.
Tensor SumOverHeads(Tensor x, const TensorType& type) {
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const Shape shape = x.shape();
    if (shape[axis] == type.shape[axis]) continue;
    x = Sum(Reshape(x, InGroups(shape, axis, type.shape[axis], shape[axis])),
            axis + 1);
  }
  return Narrowed(x, type.dtype);
}

Tensor Flipped(const Tensor& x) { return SwapAxes(x, -1, -2); }

// Everything here is at least f32, and has the heads of the query.
struct AttentionTerms {
  static constexpr ReduceOptions kKeepDims = {.keep_dims = true};

  AttentionTerms(const AttentionComposite& attention, const Tensors& inputs)
      : query(Widened(inputs[0])),
        key(ForEachHead(Widened(inputs[1]), query.shape())),
        value(ForEachHead(Widened(inputs[2]), query.shape())) {
    Tensor scores = MatMul(query, Flipped(key)) * attention.scale;
    if (attention.cap != 0) {
      squashed = Tanh(scores / attention.cap);
      scores = squashed * attention.cap;
    }
    const bool has_bias = inputs.size() > (attention.is_gradient ? 4 : 3);
    if (has_bias) {
      hidden = inputs.back() <= AttentionComposite::kHidden;
      scores = Select(hidden, inputs.back(), scores + inputs.back());
    }
    const Tensor is_blind = Equal(Max(scores, -1, kKeepDims),
                                  -std::numeric_limits<double>::infinity());
    weights = Select(is_blind, 0, Softmax(Select(is_blind, 0, scores)));
    if (!has_bias) return;
    // What no query sees may be NaN, which a weight of 0 would not hide.
    const Tensor is_unseen = Flipped(Max(weights, -2, kKeepDims) <= 0);
    key = Select(is_unseen, 0, key);
    value = Select(is_unseen, 0, value);
  }

  // Of the softmax's operand, given that of the output.
  Tensor LogitGradient(const Tensor& given) const {
    const Tensor g = MatMul(given, Flipped(value));
    return weights * (g - Sum(g * weights, -1, kKeepDims));
  }

  Tensor query;
  Tensor key;
  Tensor value;
  Tensor squashed;  // With a cap.
  Tensor hidden;    // With a bias.
  Tensor weights;
};

}  // namespace

Tensors AttentionFormula(const AttentionComposite& attention,
                         const Tensors& inputs) {
  const AttentionTerms terms(attention, inputs);
  const DType dtype = inputs[0].dtype();
  if (!attention.is_gradient)
    return {Narrowed(MatMul(terms.weights, terms.value), dtype)};
  const Tensor given = Widened(inputs[3]);
  Tensor g = terms.LogitGradient(given) * attention.scale;
  if (terms.squashed.ok()) g = g * (1 - Square(terms.squashed));
  if (terms.hidden.ok()) g = Select(terms.hidden, 0, g);
  return {
      Narrowed(MatMul(g, terms.key), dtype),
      SumOverHeads(MatMul(Flipped(g), terms.query), inputs[1].type()),
      SumOverHeads(MatMul(Flipped(terms.weights), given), inputs[2].type())};
}

Tensor AttentionBiasGradient(const AttentionComposite& attention,
                             const Tensors& inputs) {
  const AttentionTerms terms(attention, inputs);
  return terms.LogitGradient(Widened(inputs[3]));
}

}  // namespace sluice::internal
