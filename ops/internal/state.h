// What a Builder and its handles share: the program so far, and side tables.
//
// Ops are added only to the innermost open graph. A method that fails changes
// nothing.

#ifndef SLUICE_OPS_INTERNAL_STATE_H_
#define SLUICE_OPS_INTERNAL_STATE_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/callee_digests.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/program.h"
#include "sluice/ops/scopes.h"
#include "sluice/ops/tensor.h"

namespace sluice {
class Builder;
class CallSite;
class Subgraph;
}  // namespace sluice

namespace sluice::internal {

struct Forward;

// The scopes that are open on a thread.
struct Scopes {
  SequenceMode mode = SequenceMode::kPass;
  uint64_t sequence = 0;  // Names the outermost InSequence; 0 for none.
  ExecutionContext context = ExecutionContext::kNormal;
  std::string name;
  // The builder that is running a subgraph's body.
  std::shared_ptr<BuilderState> builder;
};
Scopes& ThreadScopes();
absl::Status CheckMode(SequenceMode mode);

// A gradient that stands in for those of the ops from `operands` to `results`.
struct Rule {
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  // Gives a gradient, or an empty handle, for each operand. Null stops the
  // gradient. It must hold no handle, which would keep the builder alive.
  std::function<std::vector<Tensor>(const Forward&)> pullback;
};

// A subgraph in two halves. `forward` has its inputs and its outputs, and then
// more outputs. `backward` takes the `provided` gradients, a running sum for
// each of `summed`, and then the `saved` values. It returns the `wanted`
// gradients, each added to its sum if it has one.
struct Derivative {
  struct Saved {
    bool is_input = false;  // Of `forward`; otherwise one of its outputs.
    int64_t index = 0;
  };

  // Outputs count from 0. After them come the inputs, as the graph leaves them.
  std::vector<int64_t> provided;
  std::vector<int64_t> wanted;  // Inputs.
  std::vector<int64_t> summed;  // Some of those, ascending.
  std::vector<bool> is_zero;    // For each of `wanted`.
  GraphId forward;
  GraphId backward;
  std::vector<Saved> saved;
};

// What the builder knows of one graph beyond its IR.
struct Draft {
  struct Value {
    ValueId first;    // The first version of its tensor.
    ValueId current;  // Of a first version: the latest one.
    ValueId origin;   // The earliest version that surely has the same contents.
    ValueId snapshot;  // A copy that outlasts the update, if one was asked for.
    OpId producer;
    OpId updater;
    int32_t constant = -1;  // Its place in Graph::constants.
    bool is_input = false;
    bool is_output = false;
    bool lasts = false;  // Of a first version: a variable or a by-ref input.
  };

  // Where the user made a version of a tensor.
  struct UpdateSite {
    ValueId version;
    Location where;
    bool should_last = false;  // As an optimiser's state should.
  };

  // The latest ordered op of a sequence, and the unordered ops since.
  struct Chain {
    uint64_t sequence = 0;
    OpId anchor;
    std::vector<OpId> group;
  };

  // A subgraph gets its id, and moves into the program, when it is finished.
  GraphId id;
  Graph unfinished;
  std::vector<Value> values;    // By ValueId.
  std::array<Chain, 3> chains;  // By ExecutionContext.
  int depth = 0;
  int64_t inlined_ops = 0;
  // The first `indexed_edges` edges; filled only for explicit edges to consult.
  absl::flat_hash_set<std::pair<OpId, OpId>> edge_index;
  size_t indexed_edges = 0;
  // Products that may still be deferred.
  std::vector<std::weak_ptr<TensorState>> products;
  // By the op that makes their results.
  absl::flat_hash_map<OpId, Rule> rules;
  std::vector<Derivative> derivatives;
  // Answers that gradients/dependence.cc has found.
  absl::flat_hash_map<std::vector<bool>, std::vector<bool>> ends_after;
  absl::flat_hash_map<std::vector<bool>, std::vector<bool>> inputs_before;
  std::vector<UpdateSite> update_sites;
  // Ops as they were before the current call replaced them, oldest first.
  std::vector<std::pair<OpId, Op>> replaced;
};

struct BuilderState {
  BuilderState();

  Graph& GraphOf(Draft& draft) {
    return draft.id.valid() ? program.graphs[draft.id.index()]
                            : draft.unfinished;
  }
  // The current graph. `open` must not be empty.
  Draft& draft() { return *open.back(); }
  Graph& graph() { return GraphOf(draft()); }

  Draft& finished(GraphId id) { return *finished_[id.index()]; }

  void OpenSubgraph(std::string name);
  // Opens a copy of a finished subgraph, with the same ids and rules.
  void OpenCopy(GraphId id, std::string name);
  // Adds the graph to the program, unless an error has been recorded.
  GraphId CloseSubgraph();
  // Closes it with an error, when an exception leaves its body.
  void Abandon();

  absl::StatusOr<ValueId> AddInput(std::string name, const TensorType& type,
                                   bool by_ref);
  absl::StatusOr<ValueId> AddVariable(std::string name, Array array);
  ValueId AddConstant(std::string name, Array array);
  // The operands are current versions. The thread's scopes apply.
  absl::StatusOr<OpId> AddOp(Primitive primitive, std::vector<ValueId> operands,
                             bool in_place);
  absl::Status AddEdge(OpId before, OpId after);
  absl::Status AddOutput(std::string name, ValueId value);

  // A value of any open graph. The caller makes it a result of its producer.
  ValueId NewValue(Draft& owner, TensorType type, Draft::Value facts);

  absl::Status CheckCallees(const Primitive& primitive) const;

  // The verified program, with the store calls.
  absl::StatusOr<Program> Finished(Program built) const;

  // A Call in the store-weights context, which must follow all other ops.
  struct StoreCall {
    GraphId callee;
    std::vector<ValueId> arguments;  // First versions.
  };

  absl::Status status;                // The first error.
  std::vector<std::string> warnings;  // Of the finished subgraphs.
  std::vector<StoreCall> store_calls;
  Program program;
  CalleeDigests digests;
  std::deque<Draft> drafts;
  // Innermost last. Empty once the program has been moved out.
  std::vector<Draft*> open;

 private:
  bool in_main() const { return open.size() == 1; }
  absl::flat_hash_set<ValueId> WrittenBy(const Op& op) const;
  absl::Status ClaimName(const std::string& name,
                         absl::flat_hash_set<std::string>& taken) const;
  absl::Status CheckAccess(const Op& op);
  absl::Status CountInlined(const Primitive& primitive);
  void Sequence(OpId op, ExecutionContext context);

  std::vector<Draft*> finished_;  // By GraphId.
  absl::flat_hash_set<std::string> source_names_;
  absl::flat_hash_set<std::string> output_names_;
};

struct TensorState {
  absl::Status status;
  std::shared_ptr<BuilderState> builder;  // Null if the handle is inert.
  Draft* draft = nullptr;
  // The first version. Its axes are `dims`, then those of `type`.
  ValueId value;
  TensorType type;
  std::vector<Dim> dims;
  // Of a product that has no op and no value yet: its two factors, and the
  // context in which it was written.
  std::vector<Tensor> factors;
  ExecutionContext context = ExecutionContext::kNormal;
};

// The private side of the handles.
struct Access {
  static const TensorState& StateOf(const Tensor& tensor);
  static const std::shared_ptr<TensorState>& Pointer(const Tensor& tensor) {
    return tensor.state_;
  }
  static Tensor MakeTensor(TensorState state);
  // A handle to `value` with its leading axes named `dims`.
  static Tensor MakeTensor(const std::shared_ptr<BuilderState>& builder,
                           Draft& draft, ValueId value,
                           std::vector<Dim> dims = {});

  static Operation MakeOperation(const std::shared_ptr<BuilderState>& builder,
                                 Draft& draft, OpId id);
  static Operation InertOperation(absl::Status status, size_t output_count = 0);
  // The same op, with other handles to its tensors.
  static Operation WithTensors(Operation op, std::vector<Tensor> inputs,
                               std::vector<Tensor> outputs) {
    op.inputs_ = std::move(inputs);
    op.outputs_ = std::move(outputs);
    return op;
  }
  static const Draft* DraftOf(const Operation& op) { return op.draft_; }

  static bool IsCall(const CallSite& site);
  static const std::shared_ptr<BuilderState>& StateOf(const Builder& builder);
  static Builder MakeBuilder(std::shared_ptr<BuilderState> state);
  static const std::shared_ptr<BuilderState>& BuilderOf(const Subgraph& graph);
  // A handle to a finished graph. Its first inputs and outputs are known by the
  // tensors of `like`.
  static Subgraph MakeSubgraph(const std::shared_ptr<BuilderState>& builder,
                               GraphId id, const Subgraph& like);
  static Subgraph InertSubgraph(absl::Status status, size_t output_count);
};

Tensor Inert(absl::Status status);

// tensors[index], or an inert tensor: with `owner` if that is an error.
Tensor ElementOrInert(const absl::Status& owner, const char* kind,
                      const std::vector<Tensor>& tensors, int index);

}  // namespace sluice::internal

#endif  // SLUICE_OPS_INTERNAL_STATE_H_
