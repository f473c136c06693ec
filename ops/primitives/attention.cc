#include "sluice/ops/primitives/attention.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::internal {
namespace {

constexpr std::string_view kAttentionName = "sluice.Attention";
constexpr std::string_view kAttentionGradientName = "sluice.AttentionGradient";

bool ReadNumber(const Attribute& attribute, const char* name, double& number) {
  number = NumberOf(attribute).value_or(NAN);
  return attribute.name == name && std::isfinite(number);
}

absl::Status CheckAttentionOperands(const TensorType& query,
                                    const TensorType& key,
                                    const TensorType& value) {
  const int rank = query.rank();
  if (!IsFloat(query.dtype))
    return InvalidArgument("needs a float dtype, not ", query.dtype);
  if (key.dtype != query.dtype || value.dtype != query.dtype)
    return InvalidArgument("the query, key and value need one dtype");
  if (rank < 2 || key.rank() != rank || value.rank() != rank)
    return InvalidArgument("the query, key and value need one rank, from 2 up");
  if (key.shape.back() != query.shape.back()) {
    return InvalidArgument("the queries have ", query.shape.back(),
                           " elements each, but the keys ", key.shape.back());
  }
  if (!std::equal(key.shape.begin(), key.shape.end() - 1, value.shape.begin()))
    return InvalidArgument(
        "the key and value may differ only in the last axis");
  for (int axis = 0; axis < rank - 2; ++axis) {
    const int64_t shared = key.shape[axis];
    const int64_t all = query.shape[axis];
    if (shared == all || (shared > 0 && all % shared == 0)) continue;
    return InvalidArgument("along axis ", axis, ", the key's extent of ",
                           shared, " does not divide the query's of ", all);
  }
  return absl::OkStatus();
}

}  // namespace

std::optional<AttentionComposite> AttentionComposite::From(
    const Composite& composite) {
  AttentionComposite attention = {.is_gradient =
                                      composite.name == kAttentionGradientName};
  const bool is_known =
      (attention.is_gradient || composite.name == kAttentionName) &&
      composite.attributes.size() == 2 &&
      ReadNumber(composite.attributes[0], "scale", attention.scale) &&
      ReadNumber(composite.attributes[1], "cap", attention.cap) &&
      attention.cap >= 0;
  return is_known ? std::optional(attention) : std::nullopt;
}

Composite AttentionComposite::ToComposite() const {
  return {std::string(is_gradient ? kAttentionGradientName : kAttentionName),
          {NumberAttribute("scale", scale), NumberAttribute("cap", cap)}};
}

absl::StatusOr<std::vector<TensorType>> AttentionComposite::Infer(
    TypeSpan inputs) const {
  const size_t required = is_gradient ? 4 : 3;
  if (inputs.size() != required && inputs.size() != required + 1)
    return InvalidArgument("needs ", required, " inputs, and perhaps a bias");
  const TensorType& query = inputs[0];
  SLUICE_RETURN_IF_ERROR(CheckAttentionOperands(query, inputs[1], inputs[2]));
  TensorType scores = {query.dtype == kF64 ? kF64 : kF32, query.shape};
  scores.shape.back() = inputs[1].shape.end()[-2];
  if (inputs.size() > required) {
    const TensorType& bias = inputs.back();
    if (bias.dtype != scores.dtype || bias.rank() != scores.rank() ||
        BroadcastShapes(bias.shape, scores.shape).value_or(Shape()) !=
            scores.shape) {
      return InvalidArgument("the bias ", bias, " does not suit the scores ",
                             scores);
    }
  }
  TensorType output = query;
  output.shape.back() = inputs[2].shape.back();
  if (!is_gradient) return std::vector{output};
  if (inputs[3] != output)
    return InvalidArgument("the output's gradient must be ", output);
  return std::vector{query, inputs[1], inputs[2]};
}

}  // namespace sluice::internal
