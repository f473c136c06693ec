// Gradients and optimisers.

#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "python/bindings/module.h"

namespace sluice::python {
namespace {

// An update returns nothing, but any later call on its builder has its error.
// This one adds no op.
void CheckBuilderOf(const Tensors& weights) {
  if (!weights.empty()) Check(weights[0][std::vector<Dim>()].status());
}

template <typename Wanted>
void DefineGrad(nb::module_& m) {
  m.def(
      "grad",
      [](const Operand& loss, const Wanted& tensors, bool data_parallel) {
        return Grad(loss, tensors, {data_parallel});
      },
      "loss"_a, "tensors"_a, nb::kw_only(), "data_parallel"_a = false,
      "The gradient of a one-element loss, for a tensor or for each of a list. "
      "With `data_parallel`, that of the mean of all replicas' losses.");
}

void DefineGradients(nb::module_& m) {
  DefineGrad<Tensor>(m);
  DefineGrad<Tensors>(m);
  m.def(
      "jvp",
      [](const Tensors& outputs, const Tensors& inputs,
         const Tensors& tangents) {
        return Jvp(outputs, inputs, tangents, Here());
      },
      "outputs"_a, "inputs"_a, "tangents"_a,
      "How the outputs change as the inputs change in the direction of the "
      "tangents.");
  m.def(
      "with_gradient",
      [](const Subgraph& graph, const nb::callable& rule) {
        absl::Status status;
        Subgraph result = WithGradient(
            graph,
            [&](const GradientContext& call) {
              Tensors gradients;
              status = CallBack([&] {
                gradients = ReturnedTensors(
                    rule(Tensors(call.inputs), Tensors(call.outputs),
                         Tensors(call.output_gradients)));
              });
              return gradients;
            },
            Here());
        Check(status);
        return result;
      },
      "graph"_a, "rule"_a,
      "The subgraph, differentiated by rule(inputs, outputs, "
      "output_gradients), which returns a gradient or None for each input.");

  using Indices = std::vector<int>;
  nb::class_<Differentiated>(m, "Differentiated",
                             "The two halves of a subgraph.")
      .def_prop_ro("forward",
                   [](const Differentiated& halves) { return halves.forward; })
      .def_prop_ro(
          "backward",
          [](const Differentiated& halves) { return halves.backward; },
          "Takes the provided gradients and then the saved values, and returns "
          "the wanted gradients.")
      .def(
          "saved_at",
          [](const Differentiated& halves, const CallSite& site) {
            return halves.SavedAt(site, Here());
          },
          "site"_a, "The saved values of one call of `forward`.");
  m.def(
      "differentiate",
      [](const Subgraph& graph, const std::optional<Indices>& provided,
         const Indices& provided_by_ref, const std::optional<Indices>& wanted) {
        Differentiated halves =
            Differentiate(graph, {provided, provided_by_ref, wanted}, Here());
        Check(halves.backward.status());
        return halves;
      },
      "graph"_a, nb::kw_only(), "provided"_a = nb::none(),
      "provided_by_ref"_a = nb::tuple(), "wanted"_a = nb::none(),
      "For a backward pass that you lay out yourself. The options list outputs "
      "and inputs by index.");
}

void DefineOptimisers(nb::module_& m) {
  for (const auto& [name, make, prefix] :
       {std::tuple("sgd_state", &SgdState, "sgd"),
        std::tuple("adamw_state", &AdamWState, "adamw"),
        std::tuple("master_weights", &MasterWeights, "master")}) {
    m.def(
        name,
        [make](const Tensors& weights, std::string_view own) {
          return make(weights, own, Here());
        },
        "weights"_a, "name"_a = prefix,
        "New variables for these weights, in the main graph.");
  }
  m.def(
      "sgd_update",
      [](const Tensors& weights, const Tensors& gradients, const Tensors& state,
         const Operand& rate, double momentum, bool nesterov, double decay,
         const Tensors& masters) {
        SgdUpdate(weights, gradients, state,
                  {rate, momentum, nesterov, decay, masters}, Here());
        CheckBuilderOf(weights);
      },
      "weights"_a, "gradients"_a, "state"_a = nb::tuple(), nb::kw_only(),
      "learning_rate"_a = 1e-3, "momentum"_a = 0.0, "nesterov"_a = false,
      "weight_decay"_a = 0.0, "master_weights"_a = nb::tuple(),
      "One step, in place, as PyTorch's SGD takes it.");
  m.def(
      "adamw_update",
      [](const Tensors& weights, const Tensors& gradients, const Tensors& state,
         const Operand& rate, double beta1, double beta2, double epsilon,
         double decay, const Tensors& masters) {
        AdamWUpdate(weights, gradients, state,
                    {rate, beta1, beta2, epsilon, decay, masters}, Here());
        CheckBuilderOf(weights);
      },
      "weights"_a, "gradients"_a, "state"_a, nb::kw_only(),
      "learning_rate"_a = 1e-3, "beta1"_a = 0.9, "beta2"_a = 0.999,
      "epsilon"_a = 1e-8, "weight_decay"_a = 0.01,
      "master_weights"_a = nb::tuple(),
      "One step, in place, as PyTorch's AdamW takes it.");
  m.def(
      "global_norm",
      [](const Tensors& tensors) { return GlobalNorm(tensors, Here()); },
      "tensors"_a, "The L2 norm of all their elements.");
  m.def("clip_by_norm", ClipByNorm, "tensors"_a, "max_norm"_a,
        "Scales them all alike if their global norm is above the limit.");
}

}  // namespace

void DefineTraining(nb::module_& m) {
  DefineGradients(m);
  DefineOptimisers(m);
}

}  // namespace sluice::python
