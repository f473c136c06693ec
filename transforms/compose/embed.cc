// Each execution context of the program's main graph becomes a subgraph. The
// one of the run is the user's to call, and the builder calls the other two.

#include "sluice/transforms/compose/embed.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "sluice/ir/analysis.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/gradients/derivative.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/replay.h"
#include "sluice/ops/internal/state.h"
#include "sluice/transforms/compose/weight_table.h"

namespace sluice {
namespace internal {
namespace {

using enum ExecutionContext;

class Embedder {
 public:
  Embedder(const Program& program, const EmbedOptions& options)
      : main_(program.main()),
        options_(options),
        ids_(CopySubgraphs(program)),
        producers_(Producers(main_)),
        first_versions_(FirstVersions(main_)) {}

  absl::StatusOr<Embedded> Run(const std::set<std::string>& trainable) && {
    Embedded embedded;
    for (const auto& [name, value, array] : main_.variables) {
      SLUICE_ASSIGN_OR_RETURN(
          const ValueId added,
          builder().AddVariable(options_.prefix + name, array));
      variables_.push_back(value);
      outer_[value] = Access::MakeTensor(state_, builder().draft(), added);
      if (!trainable.contains(name)) continue;
      embedded.weights.push_back(outer_[value]);
      embedded.weight_names.push_back(options_.prefix + name);
    }
    // Whatever else the store-weights context does is of no consequence.
    const bool stores = std::ranges::any_of(variables_, [&](ValueId first) {
      return Updates(kStoreWeights, first);
    });
    const ValueIds loaded = Crossing(kLoadWeights, kNormal);
    const ValueIds saved =
        stores ? Crossing(kNormal, kStoreWeights) : ValueIds();
    const ValueIds kept =
        stores ? Crossing(kLoadWeights, kStoreWeights) : ValueIds();
    Load(Concatenated(loaded, kept));
    for (const ValueId value : saved) {
      const Tensor& place = outer_[value] = Filled(main_.type(value), 0);
      // The call that reads it comes only at Build, after the warnings.
      if (place.ok())
        builder().draft().values[place.value().index()].lasts = true;
    }

    const GraphId graph = DefineRun(loaded, saved);
    if (stores) Store(Concatenated(kept, saved));
    SLUICE_RETURN_IF_ERROR(OpCall::Current().status());
    embedded.graph = Access::MakeSubgraph(state_, graph, {});
    embedded.state =
        Outer(Concatenated(Concatenated(variables_, loaded), saved));
    return embedded;
  }

 private:
  static ValueIds Concatenated(ValueIds front, const ValueIds& back) {
    front.insert(front.end(), back.begin(), back.end());
    return front;
  }

  BuilderState& builder() const { return *state_; }

  Tensors Outer(const ValueIds& values) const {
    Tensors tensors;
    tensors.reserve(values.size());
    for (const ValueId value : values) tensors.push_back(outer_.at(value));
    return tensors;
  }

  bool IsMadeIn(ExecutionContext context, ValueId value) const {
    const OpId producer = producers_[value.index()];
    return producer.valid() && main_.op(producer).context == context;
  }

  bool Updates(ExecutionContext context, ValueId first) const {
    return updated_.contains({context, first});
  }

  absl::flat_hash_set<std::pair<ExecutionContext, ValueId>> FindUpdated()
      const {
    absl::flat_hash_set<std::pair<ExecutionContext, ValueId>> updated;
    for (const Op& op : main_.ops) {
      for (const int32_t slot : op.updates)
        updated.emplace(op.context, first_versions_[op.operands[slot].index()]);
    }
    return updated;
  }

  // The values, other than variables, that one context makes and another reads.
  ValueIds Crossing(ExecutionContext from, ExecutionContext to) const {
    const absl::flat_hash_set<ValueId> variables(variables_.begin(),
                                                 variables_.end());
    absl::btree_set<ValueId> values;
    const auto read = [&](ValueId value) {
      if (IsMadeIn(from, value) &&
          !variables.contains(first_versions_[value.index()]))
        values.insert(value);
    };
    for (const Op& op : main_.ops) {
      if (op.context == to) std::ranges::for_each(op.operands, read);
    }
    if (to == kNormal)
      std::ranges::for_each(main_.outputs, read, &Graph::Output::value);
    return {values.begin(), values.end()};
  }

  // A subgraph with the ops of one context. It takes `given`, which has all the
  // variables, and then by reference a tensor to assign each of `saved` to.
  GraphId DefineContext(const std::string& name, ExecutionContext context,
                        const ValueIds& given, const ValueIds& saved,
                        const ValueIds& results) const {
    const absl::flat_hash_set<ValueId> variables(variables_.begin(),
                                                 variables_.end());
    Parameters parameters;
    for (const ValueId value : given) {
      parameters.push_back({main_.type(value), variables.contains(value) &&
                                                   Updates(context, value)});
    }
    for (const ValueId value : saved)
      parameters.push_back({main_.type(value), true});
    return Define(name, parameters, [&](const Tensors& in) {
      Replay replay(main_, ids_);
      for (int i = 0; i < given.size(); ++i) replay.Bind(given[i], in[i]);
      // An earlier context may have left a variable at any version.
      for (int i = 0; i < first_versions_.size(); ++i) {
        if (variables.contains(first_versions_[i]))
          replay.Bind(ValueId(i), replay.TensorOf(first_versions_[i]));
      }
      replay.Run(context);
      for (int i = 0; i < saved.size(); ++i)
        Assign(in[given.size() + i], replay.TensorOf(saved[i]));
      Tensors outputs;
      for (const ValueId value : results)
        outputs.push_back(replay.TensorOf(value));
      return outputs;
    });
  }

  void Load(const ValueIds& results) {
    if (std::ranges::count(main_.ops, kLoadWeights, &Op::context) == 0) return;
    const GraphId graph = DefineContext(options_.name + "/load", kLoadWeights,
                                        variables_, {}, results);
    const InContext context(kLoadWeights);
    const Tensors outputs =
        OutputsOf(prim::Call{graph}, Outer(variables_), results.size());
    for (int i = 0; i < results.size(); ++i) outer_[results[i]] = outputs[i];
  }

  GraphId DefineRun(const ValueIds& loaded, const ValueIds& saved) const {
    ValueIds given, results;
    for (const Graph::Input& input : main_.inputs) given.push_back(input.value);
    for (const Graph::Output& output : main_.outputs)
      results.push_back(output.value);
    const GraphId id = DefineContext(
        options_.name, kNormal,
        Concatenated(Concatenated(given, variables_), loaded), saved, results);
    if (!id.valid()) return id;
    Graph& graph = builder().program.graphs[id.index()];
    auto next = graph.inputs.begin();
    for (const Graph::Input& input : main_.inputs) next++->name = input.name;
    for (const Graph::Data& variable : main_.variables)
      next++->name = variable.name;
    for (int i = 0; i < results.size(); ++i)
      graph.outputs[i].name = main_.outputs[i].name;
    return id;
  }

  void Store(const ValueIds& read) {
    const ValueIds given = Concatenated(variables_, read);
    BuilderState::StoreCall call = {
        DefineContext(options_.name + "/store", kStoreWeights, given, {}, {})};
    for (const Tensor& tensor : Outer(given))
      call.arguments.push_back(Access::StateOf(tensor).value);
    builder().store_calls.push_back(std::move(call));
  }

  const std::shared_ptr<BuilderState> state_ = OpCall::Current().builder();
  const Graph& main_;
  const EmbedOptions& options_;
  const std::vector<GraphId> ids_;
  const std::vector<OpId> producers_;
  const ValueIds first_versions_;
  const absl::flat_hash_set<std::pair<ExecutionContext, ValueId>> updated_ =
      FindUpdated();
  ValueIds variables_;
  // The builder's tensors, by the program's values.
  absl::flat_hash_map<ValueId, Tensor> outer_;
};

void PrefixConstants(Program& program, const std::string& prefix) {
  for (Graph& graph : program.graphs) {
    for (Graph::Data& constant : graph.constants) {
      if (!constant.name.empty()) constant.name.insert(0, prefix);
    }
  }
}

// `trainable` gets the names of the weights that the options choose.
absl::StatusOr<Program> WithVariables(const Program& program,
                                      const EmbedOptions& options,
                                      std::set<std::string>& trainable) {
  Program own = {program.graphs};
  SLUICE_RETURN_IF_ERROR(Verify(own));
  SLUICE_RETURN_IF_ERROR(TopologicalOrder(own.main()).status());
  if (!options.trainable) return own;
  const transforms::WeightTable table(own);
  for (const auto& [name, array] : table.weights()) {
    if (options.trainable(name, array)) trainable.insert(name);
  }
  return table.Unfreeze(trainable);
}

}  // namespace
}  // namespace internal

absl::StatusOr<std::map<std::string, Array>> WeightsOf(const Program& program) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  return transforms::WeightTable(program).weights();
}

Embedded Embed(Builder& builder, const Program& program,
               const EmbedOptions& options, Location where) {
  std::set<std::string> trainable;
  absl::StatusOr<Program> source =
      internal::WithVariables(program, options, trainable);
  if (source.ok()) internal::PrefixConstants(*source, options.prefix);
  internal::OpCall call("Embed", {}, where, internal::Access::StateOf(builder));
  if (call.Check(source.status()).ok()) {
    // The caller's scopes are meant for its own ops.
    internal::Scopes outer = std::exchange(internal::ThreadScopes(), {});
    const absl::Cleanup leave = [&] {
      internal::ThreadScopes() = std::move(outer);
    };
    absl::StatusOr<Embedded> embedded =
        internal::Embedder(*source, options).Run(trainable);
    if (call.Check(embedded.status()).ok()) return *std::move(embedded);
  }
  return {internal::Access::InertSubgraph(
      call.status(), source.ok() ? source->main().outputs.size() : 0)};
}

}  // namespace sluice
