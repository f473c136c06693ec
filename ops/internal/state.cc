#include "sluice/ops/internal/state.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/signature.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"

namespace sluice::internal {

BuilderState::BuilderState() {
  program.graphs.front().name = "main";
  open.push_back(&drafts.emplace_back());
  draft().id = kMainGraph;
  finished_.push_back(&draft());
}

void BuilderState::OpenSubgraph(std::string name) {
  open.push_back(&drafts.emplace_back());
  graph().name = std::move(name);
}

void BuilderState::OpenCopy(GraphId id, std::string name) {
  const Draft& original = finished(id);
  open.push_back(&drafts.emplace_back(Draft{.unfinished = program.graph(id),
                                            .values = original.values,
                                            .depth = original.depth,
                                            .inlined_ops = original.inlined_ops,
                                            .rules = original.rules}));
  // The copy is made to be changed.
  graph().composite.reset();
  graph().gradient.reset();
  graph().name = std::move(name);
}

GraphId BuilderState::CloseSubgraph() {
  Draft& closed = draft();
  open.pop_back();
  if (status.ok()) {
    closed.id = GraphId(std::ssize(program.graphs));
    program.graphs.push_back(std::move(closed.unfinished));
    finished_.push_back(&closed);
  }
  return closed.id;
}

ValueId BuilderState::NewValue(Draft& owner, TensorType type,
                               Draft::Value facts) {
  const ValueId id(std::ssize(owner.values));
  if (!facts.first.valid()) facts.first = id;
  if (!facts.origin.valid()) facts.origin = id;
  GraphOf(owner).values.push_back(std::move(type));
  owner.values.push_back(facts);
  owner.values[facts.first.index()].current = id;
  return id;
}

// The updated operands, less those that a callee takes by reference only to
// read them.
absl::flat_hash_set<ValueId> BuilderState::WrittenBy(const Op& op) const {
  absl::flat_hash_set<ValueId> written;
  const std::vector<GraphId> callees = op.primitive.callees();
  if (callees.empty()) {
    for (int32_t slot : op.updates) written.insert(op.operands[slot]);
  }
  const bool is_loop = IsLoop(op.primitive);
  size_t slot = op.operands.size();
  for (GraphId id : callees) slot -= program.graph(id).inputs.size();
  for (GraphId id : callees) {
    const Graph& callee = program.graph(id);
    const std::vector<Draft::Value>& values = finished_[id.index()]->values;
    for (const Graph::Input& input : callee.inputs) {
      const ValueId last = values[input.value.index()].current;
      const bool is_carried = is_loop && slot < callee.outputs.size();
      if (input.by_ref &&
          (is_carried || values[last.index()].origin != input.value)) {
        written.insert(op.operands[slot]);
      }
      ++slot;
    }
  }
  return written;
}

// The host finds the main graph's inputs, variables and outputs by name.
absl::Status BuilderState::ClaimName(
    const std::string& name, absl::flat_hash_set<std::string>& taken) const {
  if (!in_main()) return absl::OkStatus();
  if (name.empty()) return InvalidArgument("it needs a name");
  if (taken.insert(name).second) return absl::OkStatus();
  return InvalidArgument("the name ", Quoted(name), " is taken");
}

void BuilderState::Abandon() {
  status.Update(absl::AbortedError(absl::StrCat(
      "an exception left the body of subgraph ", Quoted(graph().name))));
  CloseSubgraph();
}

absl::StatusOr<ValueId> BuilderState::AddInput(std::string name,
                                               const TensorType& type,
                                               bool by_ref) {
  SLUICE_RETURN_IF_ERROR(type.Validate());
  if (by_ref && in_main()) {
    return InvalidArgument("only a subgraph's input can be by-ref");
  }
  SLUICE_RETURN_IF_ERROR(ClaimName(name, source_names_));
  const ValueId value =
      NewValue(draft(), type, {.is_input = true, .lasts = by_ref});
  graph().inputs.push_back({std::move(name), value, by_ref});
  return value;
}

absl::StatusOr<ValueId> BuilderState::AddVariable(std::string name,
                                                  Array array) {
  if (!in_main()) {
    return InvalidArgument("only the main graph has variables; pass ",
                           Quoted(name), " to the subgraph as an argument");
  }
  SLUICE_RETURN_IF_ERROR(ClaimName(name, source_names_));
  const ValueId value = NewValue(draft(), array.type(), {.lasts = true});
  graph().variables.push_back({std::move(name), value, std::move(array)});
  return value;
}

ValueId BuilderState::AddConstant(std::string name, Array array) {
  const auto place = static_cast<int32_t>(graph().constants.size());
  const ValueId value = NewValue(draft(), array.type(), {.constant = place});
  graph().constants.push_back({std::move(name), value, std::move(array)});
  return value;
}

absl::Status BuilderState::CheckCallees(const Primitive& primitive) const {
  for (GraphId callee : primitive.callees()) {
    if (callee <= kMainGraph || callee.index() >= program.graphs.size()) {
      return InvalidArgument("graph ", callee, " is no finished subgraph");
    }
  }
  return absl::OkStatus();
}

absl::Status BuilderState::CheckAccess(const Op& op) {
  if (op.context > ExecutionContext::kStoreWeights) {
    return InvalidArgument("the execution context is unknown");
  }
  for (ValueId operand : op.operands) {
    if (op.context != ExecutionContext::kNormal &&
        draft().values[operand.index()].is_input) {
      return InvalidArgument("inputs exist only during a run, so the ",
                             NameOf(op.context), " context cannot read one");
    }
  }
  for (int32_t slot : op.updates) {
    const Draft::Value& target = draft().values[op.operands[slot].index()];
    if (target.constant >= 0) {
      return InvalidArgument("operand ", slot, " is a constant, which cannot ",
                             "be updated in place or given by reference");
    }
    if (target.is_output && op.context == ExecutionContext::kLoadWeights) {
      return InvalidArgument("the load-weights context would overwrite an ",
                             "output before the run");
    }
  }
  return absl::OkStatus();
}

absl::Status BuilderState::CountInlined(const Primitive& primitive) {
  int depth = draft().depth;
  int64_t ops = draft().inlined_ops + 1;
  for (GraphId callee : primitive.callees()) {
    depth = std::max(depth, finished_[callee.index()]->depth + 1);
    ops += finished_[callee.index()]->inlined_ops;
  }
  if (depth > kMaxNestingDepth) {
    return InvalidArgument("calls are nested deeper than the limit of ",
                           kMaxNestingDepth);
  }
  if (ops > kMaxInlinedOps) {
    return InvalidArgument("the graph would have ", ops,
                           " ops after inlining, above the limit of ",
                           kMaxInlinedOps);
  }
  draft().depth = depth;
  draft().inlined_ops = ops;
  return absl::OkStatus();
}

void BuilderState::Sequence(OpId op, ExecutionContext context) {
  const Scopes& scopes = ThreadScopes();
  if (scopes.mode == SequenceMode::kPass) return;
  Draft::Chain& chain = draft().chains[static_cast<int>(context)];
  if (chain.sequence != scopes.sequence) chain = {scopes.sequence};

  std::vector<OrderingEdge>& edges = graph().edges;
  if (chain.anchor.valid()) edges.push_back({chain.anchor, op});
  if (scopes.mode == SequenceMode::kUnordered) {
    chain.group.push_back(op);
    return;
  }
  for (OpId member : chain.group) edges.push_back({member, op});
  chain.group.clear();
  chain.anchor = op;
}

absl::StatusOr<OpId> BuilderState::AddOp(Primitive primitive,
                                         std::vector<ValueId> operands,
                                         bool in_place) {
  const Scopes& scopes = ThreadScopes();
  SLUICE_RETURN_IF_ERROR(CheckMode(scopes.mode));
  SLUICE_RETURN_IF_ERROR(CheckCallees(primitive));
  SLUICE_RETURN_IF_ERROR(digests.Check(primitive, program));
  digests.Stamp(primitive, program);
  SLUICE_ASSIGN_OR_RETURN(
      Signature signature,
      InferSignature(program, graph(), primitive, operands, in_place));
  Op op = {.primitive = std::move(primitive),
           .operands = std::move(operands),
           .updates = std::move(signature.updates),
           .context = in_main() ? scopes.context : ExecutionContext::kNormal,
           .scope = scopes.name};
  SLUICE_RETURN_IF_ERROR(CheckAccess(op));
  SLUICE_RETURN_IF_ERROR(CountInlined(op.primitive));

  const OpId id(std::ssize(graph().ops));
  const size_t outputs = signature.results.size() - op.updates.size();
  const absl::flat_hash_set<ValueId> written = WrittenBy(op);
  for (size_t i = 0; i < signature.results.size(); ++i) {
    Draft::Value facts = {.producer = id};
    if (i >= outputs) {
      const ValueId previous = op.operands[op.updates[i - outputs]];
      Draft::Value& before = draft().values[previous.index()];
      before.updater = id;
      facts.first = before.first;
      if (!written.contains(previous)) facts.origin = before.origin;
    }
    op.results.push_back(
        NewValue(draft(), std::move(signature.results[i]), facts));
  }
  Sequence(id, op.context);
  graph().ops.push_back(std::move(op));
  return id;
}

absl::Status BuilderState::AddEdge(OpId before, OpId after) {
  Graph& current = graph();
  if (before == after) {
    return InvalidArgument(current.OpName(before), " cannot precede itself");
  }
  if (current.op(before).context != current.op(after).context) {
    return InvalidArgument(
        "an edge cannot cross execution contexts, but ", current.OpName(before),
        " is in ", NameOf(current.op(before).context), " and ",
        current.OpName(after), " in ", NameOf(current.op(after).context));
  }
  auto& index = draft().edge_index;
  for (size_t& i = draft().indexed_edges; i < current.edges.size(); ++i) {
    index.emplace(current.edges[i].before, current.edges[i].after);
  }
  if (index.contains({after, before})) {
    return InvalidArgument("an edge already puts ", current.OpName(after),
                           " before ", current.OpName(before));
  }
  if (!index.contains({before, after})) {
    current.edges.push_back({before, after});
  }
  return absl::OkStatus();
}

absl::Status BuilderState::AddOutput(std::string name, ValueId value) {
  Draft::Value& facts = draft().values[value.index()];
  if (facts.producer.valid() &&
      graph().op(facts.producer).context == ExecutionContext::kStoreWeights) {
    return InvalidArgument(
        "the store-weights context makes this tensor after the run");
  }
  SLUICE_RETURN_IF_ERROR(ClaimName(name, output_names_));
  facts.is_output = true;
  graph().outputs.push_back({std::move(name), value});
  return absl::OkStatus();
}

absl::StatusOr<Program> BuilderState::Finished(Program built) const {
  Graph& main = built.graphs.front();
  for (const auto& [callee, arguments] : store_calls) {
    Op op = {.primitive = prim::Call{callee},
             .context = ExecutionContext::kStoreWeights};
    for (const ValueId first : arguments)
      op.operands.push_back(drafts.front().values[first.index()].current);
    SLUICE_ASSIGN_OR_RETURN(
        Signature signature,
        InferSignature(built, main, op.primitive, op.operands, false));
    op.updates = std::move(signature.updates);
    for (TensorType& type : signature.results) {
      op.results.emplace_back(std::ssize(main.values));
      main.values.push_back(std::move(type));
    }
    CalleeDigests().Stamp(op.primitive, built);
    main.ops.push_back(std::move(op));
  }
  SLUICE_RETURN_IF_ERROR(Verify(built));
  return built;
}

}  // namespace sluice::internal
