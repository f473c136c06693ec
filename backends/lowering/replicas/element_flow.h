// Follows tensors through the ops that work element by element, into bodies
// and from one run to the next.
//
// That is all that an optimiser does between an all-reduced gradient and its
// variables. Such tensors are alike on all replicas, so each replica may
// compute just a part of them.
//
// Scalars and conditions steer those ops. One that is *local* comes from a
// replica's index or its batch, and makes their results vary. One that is
// *given* comes from the host, as a learning rate does: an update may take it
// to be alike, but nothing else may.

#ifndef SLUICE_BACKENDS_LOWERING_REPLICAS_ELEMENT_FLOW_H_
#define SLUICE_BACKENDS_LOWERING_REPLICAS_ELEMENT_FLOW_H_

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/backends/lowering/replicas/replication.h"

namespace sluice::lowering {

// Whether element i of the result, in row-major order, comes from element i of
// each operand that has more than one.
bool IsElementwise(const FlatGraph& graph, const FlatOp& op);
// Whether it adds up all the elements of a float tensor.
bool IsTotal(const FlatGraph& graph, const FlatOp& op);
// The operand that a result of a branch or a loop starts from, or -1.
int StartingSlot(const FlatOp& op, int result);

class ElementFlow {
 public:
  // Each is by node. The first nodes are the program's globals.
  using Nodes = std::vector<bool>;

  ElementFlow(const FlatProgram& program, const Replication& replication);

  int32_t NodeOf(const FlatGraph& graph, ValueId value) const {
    return first_nodes_.at(&graph) + value.index();
  }

  // What an all-reduce over all replicas flows into.
  Nodes Reduced() const { return Reach(reduced_, edges_, false); }
  // What depends on anything local, if these globals are too.
  Nodes Local(const std::vector<int32_t>& globals) const;
  // What may differ between replicas, if these globals do too.
  Nodes Varying(const std::vector<int32_t>& globals, const Nodes& local) const;
  // What depends on anything local or given, or on these globals.
  Nodes Unproven(const std::vector<int32_t>& globals) const;
  // What flows into these globals.
  Nodes Behind(const std::vector<int32_t>& globals) const {
    return Reach(globals, edges_, true);
  }
  // What some op needs whole, as it is or through ops with no other operand.
  Nodes ReadWhole() const;

 private:
  using Edges = std::vector<std::pair<int32_t, int32_t>>;

  void AddContext(const FlatContext& context);
  void AddGraph(const FlatGraph& graph);
  void AddOp(const FlatGraph& graph, const FlatOp& op);
  void Steer(int32_t scalar, int32_t result);
  void AddFromHost(int32_t node, std::string_view name, const TensorType& type);
  void AddSite(const FlatGraph& graph, const FlatOp& op);
  void Link(int32_t from, int32_t to, bool is_only_source = true);
  Nodes Reach(std::vector<int32_t> from, const Edges& edges,
              bool backwards) const;

  int replica_count_;
  Replication::Names batches_;
  int32_t node_count_;
  absl::flat_hash_map<const FlatGraph*, int32_t> first_nodes_;
  Edges edges_;
  Edges only_sources_;  // Some of those.
  Edges dependencies_;  // Through any op, up to a collective.
  Edges steering_;      // Some of those.
  std::vector<int32_t> local_;
  std::vector<int32_t> given_;
  std::vector<int32_t> reduced_;
  std::vector<int32_t> varying_;
  std::vector<int32_t> read_whole_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_REPLICAS_ELEMENT_FLOW_H_
