#include "sluice/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <vector>

#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/attention_formula.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/scopes.h"

namespace sluice {
namespace {

using internal::AttentionComposite;
using internal::Reshaped;
using internal::Result;
using internal::Tensors;

Tensors CallComposite(const AttentionComposite& attention,
                      const Tensors& inputs) {
  const Composite composite = attention.ToComposite();
  const GraphId graph = internal::Define(
      composite.name, internal::ParametersLike(inputs), [&](const Tensors& in) {
        internal::OpCall::Current().builder()->graph().composite = composite;
        return internal::AttentionFormula(attention, in);
      });
  return internal::OutputsOf(prim::Call{graph}, inputs,
                             attention.is_gradient ? 3 : 1);
}

// One attention, but for its tensors: the query, the key, the value, and those
// of the options. The gradient makes the bias anew from them, so that nothing
// of the size of the scores is saved.
struct AttentionRecipe {
  static constexpr int kAbsent = -1;

  Tensor Allowed(const Tensors& operands) const {
    Tensor allowed = mask != kAbsent ? operands[mask] : Tensor();
    if (!causal && !window && length == kAbsent) return allowed;
    const auto require = [&](const Tensor& condition) {
      allowed = allowed.ok() ? allowed & condition : condition;
    };
    const int64_t queries = scores.end()[-2];
    const int64_t keys = scores.back();
    const DType dtype = queries + keys < 1 << 30 ? kI32 : kI64;
    const Tensor key = internal::Emit(prim::Iota{dtype, {keys}, 0}, {});
    Tensor used = internal::AsTensor(keys, dtype);
    if (length != kAbsent) {
      Shape shape = operands[length].shape();
      shape.resize(scores.size(), 1);
      used = Reshaped(operands[length], shape);
      if (used.dtype() == kU64) used = Minimum(used, keys);
      used = Cast(Clamp(Cast(used, kI64), 0, keys), dtype);
      require(key < used);
    }
    if (!causal && !window) return allowed;
    const Tensor first = used - queries;
    const Tensor query =
        internal::Emit(prim::Iota{dtype, {queries, 1}, 0}, {}) + first;
    const int64_t reach = std::min(window.value_or(0), queries + keys);
    require(causal ? key <= query : key < query + reach);
    if (window) require(key > query - reach);
    return allowed;
  }

  // Adds the composite's bias, if it has one.
  Tensors WithBias(Tensors inputs, const Tensors& operands) const {
    // An ordered op would have to hold its result.
    const InSequence unordered(SequenceMode::kPass);
    const Tensor allowed = Allowed(operands);
    if (!allowed.ok() && bias == kAbsent) return inputs;
    Tensor term =
        bias != kAbsent
            ? internal::Widened(operands[bias])
            : internal::AsTensor(0, internal::WideDType(operands[0].dtype()));
    if (allowed.ok())
      term = Select(allowed, term, -std::numeric_limits<double>::infinity());
    Shape shape = term.shape();
    shape.insert(shape.begin(), scores.size() - shape.size(), 1);
    inputs.push_back(Reshaped(term, shape));
    return inputs;
  }

  Tensors operator()(const internal::Forward& forward) const {
    Tensors operands;
    for (int slot = 0; slot < forward.types.size(); ++slot)
      operands.push_back(forward.operand(slot));
    const Tensors inputs =
        WithBias({operands[0], operands[1], operands[2], forward.gradients[0]},
                 operands);
    AttentionComposite gradient = composite;
    gradient.is_gradient = true;
    Tensors gradients = CallComposite(gradient, inputs);
    gradients.resize(operands.size());
    if (bias != kAbsent && forward.wanted[bias]) {
      const TensorType& type = forward.types[bias];
      gradients[bias] = internal::Narrowed(
          internal::SumTo(internal::AttentionBiasGradient(gradient, inputs),
                          type.shape),
          type.dtype);
    }
    return gradients;
  }

  AttentionComposite composite;
  Shape scores;
  bool causal = false;
  std::optional<int64_t> window;
  // Places among the operands.
  int mask = kAbsent;
  int bias = kAbsent;
  int length = kAbsent;
};

absl::Status CheckAttentionOptions(const AttentionOptions& options, DType dtype,
                                   const Shape& scores) {
  const auto& [mask, bias, scale, softcap, causal, window, length] = options;
  if (scale && !std::isfinite(*scale))
    return InvalidArgument("the scale must be finite");
  if (!std::isfinite(softcap) || softcap < 0)
    return InvalidArgument("the softcap must be finite and not negative");
  if (window && *window < 1)
    return InvalidArgument("the window must be at least 1, not ", *window);
  if (mask && mask->dtype() != kBool) {
    return InvalidArgument("the mask must be of bool; give ", *mask,
                           " as the bias to add it to the scores");
  }
  if (bias && bias->dtype() != dtype &&
      bias->dtype() != internal::WideDType(dtype))
    return InvalidArgument("the bias must be of ", dtype, ", not ", *bias);
  for (const std::optional<Tensor>& term : {mask, bias}) {
    if (!term ||
        BroadcastShapes(term->shape(), scores).value_or(Shape()) == scores)
      continue;
    return InvalidArgument(*term, " does not broadcast to the scores' shape ",
                           ShapeToString(scores));
  }
  if (!length) return absl::OkStatus();
  bool fits = IsInteger(length->dtype()) &&
              length->rank() <= std::max<int64_t>(std::ssize(scores) - 2, 1);
  for (int axis = 0; fits && axis < length->rank(); ++axis) {
    const int64_t extent = length->shape()[axis];
    fits = extent == 1 || (scores.size() > 2 && extent == scores[axis]);
  }
  if (fits) return absl::OkStatus();
  return InvalidArgument("the length must be an integer, or one for each ",
                         "position along the first axes of the query, not ",
                         *length);
}

}  // namespace

Tensors internal::AttentionPullback(const AttentionComposite& attention,
                                    const Forward& forward) {
  constexpr int kBias = 3;
  AttentionRecipe recipe = {.composite = attention,
                            .scores = forward.types[0].shape};
  recipe.scores.back() = forward.types[1].shape.end()[-2];
  if (forward.types.size() > kBias) recipe.bias = kBias;
  return recipe(forward);
}

Tensor Attention(const Operand& query, const Operand& key, const Operand& value,
                 const AttentionOptions& options) {
  std::vector<Operand> given = {query, key, value};
  const auto place = [&](const std::optional<Tensor>& tensor) {
    if (!tensor) return AttentionRecipe::kAbsent;
    given.emplace_back(*tensor);
    return static_cast<int>(given.size()) - 1;
  };
  AttentionRecipe recipe = {.causal = options.causal,
                            .window = options.window,
                            .mask = place(options.mask),
                            .bias = place(options.bias),
                            .length = place(options.length)};
  return internal::Compose("Attention", given, [&]() -> Result {
    const Tensors operands = internal::AsTensors(given);
    for (const Tensor& operand : operands)
      SLUICE_RETURN_IF_ERROR(internal::CheckUnnamed(operand));
    const Tensors inputs(operands.begin(), operands.begin() + 3);
    SLUICE_RETURN_IF_ERROR(
        recipe.composite
            .Infer({inputs[0].type(), inputs[1].type(), inputs[2].type()})
            .status());
    recipe.scores = inputs[0].shape();
    const auto width =
        static_cast<double>(std::max<int64_t>(recipe.scores.back(), 1));
    recipe.scores.back() = inputs[1].shape().end()[-2];
    SLUICE_RETURN_IF_ERROR(
        CheckAttentionOptions(options, inputs[0].dtype(), recipe.scores));
    recipe.composite.scale = options.scale.value_or(1 / std::sqrt(width));
    recipe.composite.cap = options.softcap;
    const Tensor output =
        CallComposite(recipe.composite, recipe.WithBias(inputs, operands))[0];
    return internal::WithRule(output, operands, recipe);
  });
}

}  // namespace sluice
