// Optimisers, with the arithmetic of PyTorch's SGD and AdamW.
//
// An optimiser's state is a list of variables, so it enters a loop's body as
// the weights do, and a checkpoint holds it:
//
//   std::vector<Tensor> state = AdamWState(weights);
//   auto step = [](std::vector<Tensor> weights, std::vector<Tensor> state) {
//     AdamWUpdate(weights, Grad(Loss(weights), weights), state);
//   };
//   Subgraph body = b.Subgraph("step", step, ByRef(weights), ByRef(state));
//   Repeat(1000, {body, {weights, state}});
//
// A weight's update needs no other weight's gradient, so each gradient can die
// as soon as it is made. For f16 and bf16 weights the state and the arithmetic
// are f32.

#ifndef SLUICE_OPS_OPTIMIZERS_H_
#define SLUICE_OPS_OPTIMIZERS_H_

#include <string_view>
#include <vector>

#include "sluice/ops/tensor.h"

namespace sluice {

struct SgdOptions {
  Operand learning_rate = 1e-3;  // A literal, or a tensor of one float.
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;  // Added to the gradient, times the weight.
  std::vector<Tensor> master_weights = {};  // See MasterWeights.
};

struct AdamWOptions {
  Operand learning_rate = 1e-3;  // A literal, or a tensor of one float.
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0.01;
  std::vector<Tensor> master_weights = {};  // See MasterWeights.
};

// These add the state for `weights`, which are float variables, as variables
// whose names start with `name`.
std::vector<Tensor> SgdState(const std::vector<Tensor>& weights,
                             std::string_view name = "sgd",
                             Location where = Location::current());
std::vector<Tensor> AdamWState(const std::vector<Tensor>& weights,
                               std::string_view name = "adamw",
                               Location where = Location::current());

// An f32 variable for each f16 or bf16 one among `weights`, which starts equal
// to it. Given in the options, these take the steps, and the weights become
// their roundings. So steps that are too small for 16 bits still add up.
// Whoever writes a weight must write its master too.
std::vector<Tensor> MasterWeights(const std::vector<Tensor>& weights,
                                  std::string_view name = "master",
                                  Location where = Location::current());

// The L2 norm of all the elements of some float tensors, in at least f32. With
// named axes, there is one for each position.
Tensor GlobalNorm(const std::vector<Tensor>& tensors,
                  Location where = Location::current());
// The tensors, all scaled down alike if their GlobalNorm is above `max_norm`.
// No update can then start before the last gradient is made.
std::vector<Tensor> ClipByNorm(const std::vector<Tensor>& tensors,
                               const Operand& max_norm);

// These take one step, and update `weights` and `state` in place. SGD without
// momentum may be given no state.
void SgdUpdate(const std::vector<Tensor>& weights,
               const std::vector<Tensor>& gradients,
               const std::vector<Tensor>& state, const SgdOptions& options = {},
               Location where = Location::current());
void AdamWUpdate(const std::vector<Tensor>& weights,
                 const std::vector<Tensor>& gradients,
                 const std::vector<Tensor>& state,
                 const AdamWOptions& options = {},
                 Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_OPS_OPTIMIZERS_H_
