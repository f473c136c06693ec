#include "sluice/backends/lowering/attention/composites.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/ir/streams.h"
#include "sluice/ops/primitives/attention.h"

namespace sluice::lowering {
namespace {

std::optional<Primitive> LoweredForm(const Graph& graph,
                                     const Composite& composite,
                                     const Target& target) {
  const std::optional<internal::AttentionComposite> attention =
      internal::AttentionComposite::From(composite);
  if (!attention) return std::nullopt;
  std::vector<TensorType> inputs;
  for (const Graph::Input& input : graph.inputs) {
    inputs.push_back(graph.type(input.value));
    if (input.by_ref || inputs.back().element_count() == 0) return std::nullopt;
  }
  std::vector<TensorType> outputs;
  outputs.reserve(graph.outputs.size());
  for (const Graph::Output& output : graph.outputs)
    outputs.push_back(graph.type(output.value));
  const auto promised = attention->Infer(inputs);
  if (!promised.ok() || *promised != outputs ||
      !target.TakesAttention(inputs[0].dtype, inputs[1].shape.back(),
                             inputs[2].shape.back())) {
    return std::nullopt;
  }
  static_assert(internal::AttentionComposite::kHidden == ScoreRule::kHidden);
  const ScoreRule rule = {.scale = attention->scale,
                          .cap = attention->cap,
                          .bias_replaces = true,
                          .guard = ScoreRule::Guard::kBlindRows};
  if (attention->is_gradient) return AttendBackward{.rule = rule};
  return Attend{.rule = rule};
}

}  // namespace

std::vector<const Op*> AttentionComposites(const Program& program,
                                           const Target& target,
                                           Additions& additions) {
  std::vector<const Op*> ops(program.graphs.size());
  std::optional<Effects> effects;
  for (int32_t i = 0; i < ops.size(); ++i) {
    const Graph& graph = program.graphs[i];
    if (!graph.composite) continue;
    if (!effects) effects.emplace(program);
    std::optional<Primitive> form =
        LoweredForm(graph, *graph.composite, target);
    if (form && !effects->Has(GraphId(i)))
      ops[i] = &additions.ops.emplace_back(Op{*std::move(form)});
  }
  return ops;
}

}  // namespace sluice::lowering
