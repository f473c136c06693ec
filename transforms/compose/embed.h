// Makes a whole Program a subgraph of another, to join programs or to train
// one.
//
//   const Embedded model = Embed(b, imported, {.trainable = is_bias});
//   const Tensor y = Call(model.graph, {x, model.state}).output(0);
//   const std::vector<Tensor> gradients = Grad(Sum(y), model.weights);

#ifndef SLUICE_TRANSFORMS_COMPOSE_EMBED_H_
#define SLUICE_TRANSFORMS_COMPOSE_EMBED_H_

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/control_flow.h"
#include "sluice/ops/tensor.h"

namespace sluice {

// Its float variables and its named float constants, those of subgraphs too. If
// different ones have the name "w", the second is "w.2".
absl::StatusOr<std::map<std::string, Array>> WeightsOf(const Program& program);

struct EmbedOptions {
  // Of the subgraph.
  std::string name = "program";
  // Which weights are to be trained. A constant then becomes a variable. By
  // default, none is.
  std::function<bool(const std::string& name, const Array& array)> trainable =
      {};
  // Goes before the name of each variable and constant.
  std::string prefix = {};
};

struct Embedded {
  // Takes the program's inputs and then `state`, and returns its outputs.
  Subgraph graph;
  // The program's variables, and what passes between its execution contexts.
  // Hand it on to other subgraphs by reference.
  std::vector<Tensor> state;
  // The trainable ones among those, and their names as variables.
  std::vector<Tensor> weights;
  std::vector<std::string> weight_names;
};

// The program's variables join the builder's main graph, and so do its ops of
// the load-weights and store-weights contexts. Its streams keep their names.
Embedded Embed(Builder& builder, const Program& program,
               const EmbedOptions& options = {},
               Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_TRANSFORMS_COMPOSE_EMBED_H_
