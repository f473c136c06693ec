// Imports a model whose sizes may depend on data, one stage at a time.
//
// A stage has every node that can be imported with what is known so far. It
// gives the values that the other nodes wait for, and the tensors that they
// read. Given those values, the next stage takes up those nodes.

#ifndef SLUICE_PROTO_ONNX_FAMILY_STAGES_H_
#define SLUICE_PROTO_ONNX_FAMILY_STAGES_H_

#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sluice/ir/family_definition.h"
#include "sluice/proto/onnx/import.h"
#include "sluice/proto/onnx/model.h"

namespace sluice::onnx {

// What all the stages at all sizes share.
struct StagedModel {
  // A node, and what it reads.
  struct Step {
    explicit Step(Node own) : node(std::move(own)), reads(NamesReadBy(node)) {}

    Node node;
    std::vector<std::string> reads;
  };
  using Steps = std::vector<std::shared_ptr<const Step>>;

  // `source` must have passed CheckSupport.
  StagedModel(Model source, OnnxOptions with);

  Model model;  // Without its graph's nodes and initializers.
  OnnxOptions options;
  Steps steps;
  // The initializers, and the results of Constant nodes.
  absl::flat_hash_map<std::string, Array> constants;
  std::vector<std::string> output_names;
};

// The first stage has all of `inputs`, and the last has the model's outputs.
// Their programs are not folded or verified, which a session does itself.
absl::StatusOr<internal::FamilyStage> ImportFirstStage(
    const std::shared_ptr<const StagedModel>& model,
    const internal::FamilyDefinition::Outline::Ports& inputs);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_FAMILY_STAGES_H_
