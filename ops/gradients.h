// Differentiation.
//
// Gradients are ordinary ops, so they can be differentiated in turn. An op that
// has no derivative is refused by name.

#ifndef SLUICE_OPS_GRADIENTS_H_
#define SLUICE_OPS_GRADIENTS_H_

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// The gradient of a one-element float `loss` with respect to each of `tensors`,
// as they are now. They are float tensors of the current graph, and each
// gradient has its tensor's type and Dims. One that the loss does not depend on
// is zero.
//
// A loss with Dims is one loss for each position. A tensor's gradient gains the
// Dims that the tensor lacks, and is that of the sum along the others. A loss
// of one element in all counts as having no Dims.
std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors);
Tensor Grad(const Operand& loss, const Tensor& tensor);

struct GradOptions {
  // Gives the gradient of the mean of all replicas' losses, so replicas that
  // start alike and each take a share of the batch stay alike.
  bool data_parallel = false;
};

std::vector<Tensor> Grad(const Operand& loss,
                         const std::vector<Tensor>& tensors,
                         const GradOptions& options);
Tensor Grad(const Operand& loss, const Tensor& tensor,
            const GradOptions& options);

// How `outputs` change as `inputs` change in the direction of `tangents`: the
// product of their Jacobian with those. Each result is like its output.
std::vector<Tensor> Jvp(const std::vector<Tensor>& outputs,
                        const std::vector<Tensor>& inputs,
                        const std::vector<Tensor>& tangents,
                        Location where = Location::current());
Tensor Jvp(const Tensor& output, const Tensor& input, const Tensor& tangent,
           Location where = Location::current());

// A copy of x through which no gradient passes.
Tensor StopGradient(const Operand& x);

struct DifferentiateOptions {
  // The outputs whose gradients are given. By default, every float one.
  std::optional<std::vector<int>> provided = std::nullopt;
  // The by-ref inputs for whose final contents a gradient is given.
  std::vector<int> provided_by_ref = {};
  // The inputs whose gradients are returned. By default, every float one.
  std::optional<std::vector<int>> wanted = std::nullopt;
};

// A subgraph in two halves, each of which any number of sites may call.
struct Differentiated {
  // The values for `saved` at a Call of `forward` in the current graph, as they
  // were when it ran.
  std::vector<Tensor> SavedAt(const CallSite& site,
                              Location where = Location::current()) const;

  // The subgraph, with further outputs if `backward` needs them. The subgraph's
  // own tensors serve for its bindings and call-site queries.
  Subgraph forward;
  // Takes the gradients of `provided` and of `provided_by_ref`, then the values
  // of `saved`. Returns the gradients of `wanted`.
  Subgraph backward;
  // As in the options, with the defaults filled in.
  std::vector<int> provided;
  std::vector<int> provided_by_ref;
  std::vector<int> wanted;
  // Inputs and outputs of `forward`.
  std::vector<Tensor> saved;
};

Differentiated Differentiate(const Subgraph& graph,
                             const DifferentiateOptions& options = {},
                             Location where = Location::current());

// One call of a subgraph, as its own gradient sees it.
struct GradientContext {
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  // Zeros for an output that has none.
  std::vector<Tensor> output_gradients;
};

// A subgraph that runs as `graph` does, but whose gradient is `rule`. That runs
// once, now, as the body of a subgraph. It returns a gradient for each input,
// or Tensor() for none.
Subgraph WithGradient(
    const Subgraph& graph,
    absl::FunctionRef<std::vector<Tensor>(const GradientContext&)> rule,
    Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_OPS_GRADIENTS_H_
