// A program without calls, mutation or dead ops: what the graph stage gives.
//
// An update is only an op with a fresh result here, and any op may still read
// the old value. Storage is shared again much later, where that is seen to be
// safe (memory/coalesce.h), so no other pass has to reason about mutation.
//
// It points into the Program that it was made from.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_FLAT_PROGRAM_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_FLAT_PROGRAM_H_

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "sluice/backends/lowering/graph/op_traits.h"
#include "sluice/backends/lowering/plan/plan.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"

namespace sluice::lowering {

struct FlatBody;

struct FlatOp {
  // Null for a barrier, which only passes ordering edges on.
  const Op* source = nullptr;
  absl::InlinedVector<ValueId, 4> operands;
  absl::InlinedVector<ValueId, 4> results;
  std::vector<int32_t> after;  // Ordering edges, from earlier ops.
  OpId origin;  // The op of the region, as built, that it is part of.
  std::string name;
  // It talks to the host or to other replicas, at some depth. One that talks to
  // the host is `after` the last op that did.
  bool has_effect = false;
  // Of the barrier that ends a call: how many ops just before it are the call.
  int32_t enclosed = 0;
  OpTraits traits;
  // Of an If or a Switch, all branches. Of a loop that may run, its body.
  std::vector<FlatBody> bodies;

  template <typename T>
  const T* As() const {
    return source != nullptr ? source->primitive.As<T>() : nullptr;
  }
  bool Reads(int slot) const {
    return slot > 0 || traits.first != FirstOperand::kShapeOnly;
  }
  // Whether it only hands this operand to a body, which cannot change it.
  bool OnlyPassesOn(int slot) const;
};

// Every op but a barrier has an effect, or a result that is needed. Empty
// values are never needed, and may have no definition.
struct FlatGraph {
  std::vector<const TensorType*> types;
  std::vector<ValueId> inputs;
  std::vector<std::pair<ValueId, const Array*>> constants;
  std::vector<FlatOp> ops;
  std::vector<ValueId> outputs;
  std::vector<bool> needed;  // By value.

  const TensorType& type(ValueId id) const { return *types[id.index()]; }
};

// A branch of an If or a Switch, or the body of a loop.
struct FlatBody {
  static constexpr int32_t kNextCondition = -1;

  FlatGraph graph;
  std::string name;  // The prefix of its ops' names.
  // The graph's inputs are an item for each of these, which open a pass, and
  // then the op's operands from `first_slot` on.
  std::vector<const prim::Receive*> feeds;
  int32_t first_slot = 0;
  // By output of the graph: which of the op's results it is, or kNextCondition.
  std::vector<int32_t> results;
  // Of a loop with a condition: what its cost is estimated by.
  double expected_passes = 1;
};

// Whether it is a collective, or has one at any depth.
bool Communicates(const FlatOp& op);
bool Communicates(const FlatGraph& graph);

// A tensor that outlasts an execution context: an input, an output, a variable,
// or a result that a later context reads.
struct Global {
  Buffer::Kind kind = Buffer::Kind::kResident;
  TensorType type;
  std::string name;
  const Array* initial_value = nullptr;  // Of a variable.
  // Only the host and the load-weights context change it.
  bool is_loaded = false;
};

// The ops of the main graph that run in one execution context.
struct FlatContext {
  FlatGraph graph;
  // By input and by output of the graph: a position in FlatProgram::globals.
  std::vector<int32_t> sources;
  std::vector<int32_t> destinations;
};

struct FlatProgram {
  const Program* source = nullptr;
  std::vector<HostStream> streams;
  std::vector<Global> globals;
  // By ExecutionContext. None where there is nothing to do.
  std::array<std::optional<FlatContext>, 3> contexts;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_FLAT_PROGRAM_H_
