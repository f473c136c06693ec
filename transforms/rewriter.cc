#include "sluice/transforms/rewriter.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/call_sites.h"
#include "sluice/ir/callee_digests.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"
#include "sluice/transforms/internal/edits.h"
#include "sluice/transforms/internal/link.h"
#include "sluice/transforms/internal/splice.h"

namespace sluice::transforms {
namespace {

using internal::Edits;
using internal::Splice;
using internal::Workshop;

bool Exists(const Graph& graph, ValueId value) {
  return value.valid() && value.index() < graph.values.size();
}

absl::Status CheckReplacement(const Graph& graph, ValueId value,
                              const TensorType& with) {
  if (!Exists(graph, value))
    return InvalidArgument("value %", value, " does not exist");
  if (graph.type(value) == with) return absl::OkStatus();
  return InvalidArgument("value %", value, " is ", graph.type(value),
                         ", so it cannot be replaced by ", with);
}

const Graph& BuiltGraph(Workshop& workshop) {
  return (workshop.builder ? *workshop.builder : workshop.builder.emplace())
      .program()
      .main();
}

// Gives `splice` the ops that have not been placed.
void Place(Edits& edits, Splice splice) {
  const auto built =
      static_cast<int32_t>(BuiltGraph(edits.workshop).ops.size());
  splice.first_op = std::exchange(edits.workshop.placed_ops, built);
  splice.end_op = built;
  if (splice.anchor.valid())
    splice.context = edits.graph.op(splice.anchor).context;
  edits.splices.push_back(splice);
}

// Whether `with`, or an op that has not been placed, needs a result of `op`.
bool NeedsResultOf(Edits& edits, OpId op, ValueId with) {
  const auto is_result = [&](ValueId built) {
    const auto read = edits.read_values.find(built);
    return read != edits.read_values.end() &&
           edits.producers[edits.Current(read->second).index()] == op;
  };
  const auto unplaced = absl::MakeSpan(BuiltGraph(edits.workshop).ops)
                            .subspan(edits.workshop.placed_ops);
  return is_result(with) || std::ranges::any_of(unplaced, [&](const Op& built) {
           return std::ranges::any_of(built.operands, is_result);
         });
}

absl::StatusOr<Graph> RewriteGraph(Workshop& workshop, const Graph& graph,
                                   absl::FunctionRef<void(Rewriter&)> pass) {
  Edits edits(workshop, graph);
  Rewriter rewriter(edits);
  pass(rewriter);
  SLUICE_RETURN_IF_ERROR(workshop.status);
  if (const std::optional<Builder>& builder = workshop.builder) {
    SLUICE_RETURN_IF_ERROR(builder->status());
    const Program& built = builder->program();
    const std::vector<Op>& ops = built.main().ops;
    while (workshop.placed_ops < ops.size()) {
      if (ops[workshop.placed_ops++].results.empty())
        return InvalidArgument(
            "an op without results was built and never inserted");
    }
    if (!edits.splices.empty())
      return Spliced(edits, built,
                     internal::IdsOfBuiltGraphs(workshop.program, built));
  }
  std::vector<OpId> origins;
  return edits.Pruned(origins).value_or(graph);
}

absl::StatusOr<Program> RewriteGraphs(const Program& program,
                                      absl::FunctionRef<void(Rewriter&)> pass) {
  Workshop workshop(program);
  const std::vector<bool> is_seen =
      internal::ReachedGraphs(program, internal::Reach::kOutsideComposites);
  std::vector<Graph> graphs(program.graphs.size());
  for (size_t i = 1; i <= graphs.size(); ++i) {
    const size_t id = i % graphs.size();
    const Graph& graph = program.graphs[id];
    absl::StatusOr<Graph> changed =
        is_seen[id] ? RewriteGraph(workshop, graph, pass) : graph;
    SLUICE_RETURN_IF_ERROR(
        Annotate(changed.status(), "graph ", Quoted(graph.name)));
    graphs[id] = *std::move(changed);
  }
  return internal::Link(program, std::move(graphs),
                        workshop.builder.value_or(Builder()).program());
}

}  // namespace

const Program& Rewriter::program() const { return edits_.workshop.program; }

const Graph& Rewriter::graph() const { return edits_.graph; }

OpId Rewriter::IdOf(const Op& op) const {
  const std::vector<Op>& ops = graph().ops;
  if (!std::less<>()(&op, ops.data()) &&
      std::less<>()(&op, ops.data() + ops.size()))
    return OpId(&op - ops.data());
  edits_.workshop.status.Update(
      InvalidArgument("an op is a copy, or belongs to another graph"));
  return {};
}

OpId Rewriter::Producer(ValueId value) const {
  return Exists(graph(), value) ? edits_.producers[value.index()] : OpId();
}

absl::Span<const OpId> Rewriter::Users(ValueId value) const {
  if (!Exists(graph(), value)) return {};
  return edits_.index().users[value.index()];
}

std::string_view Rewriter::NameOf(ValueId value) const {
  const auto& names = edits_.index().names;
  const auto found = names.find(value);
  return found != names.end() ? found->second : "";
}

const Composite* Rewriter::CompositeOf(const Op& op) const {
  return internal::CompositeOf(program(), op);
}

bool Rewriter::IsPinned(OpId op) const {
  return op.valid() && op.index() < edits_.pinned.size() &&
         edits_.pinned[op.index()];
}

bool Rewriter::IsPure(ValueId value) const {
  return Exists(graph(), value) && edits_.pure[value.index()];
}

ValueId Rewriter::ReplacementOf(ValueId value) const {
  return edits_.Current(value);
}

const Array* Rewriter::ConstantOf(ValueId value) const {
  const auto found = edits_.constants.find(ReplacementOf(value));
  return found != edits_.constants.end() ? &found->second : nullptr;
}

std::vector<OpId> Rewriter::LastReaders() const { return edits_.LastReaders(); }

Builder& Rewriter::builder() {
  std::optional<Builder>& builder = edits_.workshop.builder;
  return builder ? *builder : builder.emplace();
}

Tensor Rewriter::Read(ValueId value) {
  if (!Exists(graph(), value)) {
    Fail(InvalidArgument("value %", value, " does not exist"));
    return internal::Inert(edits_.workshop.status);
  }
  const auto [read, is_new] = edits_.read_tensors.try_emplace(value);
  if (is_new) {
    const size_t number = builder().program().main().inputs.size();
    read->second = builder().Input(absl::StrCat("sluice.read.", number),
                                   graph().type(value));
    edits_.read_values[read->second.value()] = value;
  }
  return read->second;
}

void Rewriter::Replace(ValueId value, const Tensor& with) {
  Fail(with.status());
  Fail(internal::CheckUnnamed(with));
  Fail(CheckReplacement(graph(), value, with.type()));
  if (internal::Access::StateOf(with).draft !=
      internal::Access::StateOf(Read(value)).draft) {
    Fail(InvalidArgument(with, " does not come from this rewriter"));
  }
  if (ReplacementOf(value) != value)
    Fail(InvalidArgument("value %", value, " has already been replaced"));
  if (!edits_.workshop.status.ok()) return;
  const internal::ValueIndex& index = edits_.index();
  const auto is_updated = [&](ValueId v) {
    return index.updaters[v.index()].valid();
  };
  if (is_updated(value) && index.lasts[value.index()]) {
    return Fail(InvalidArgument(
        "value %", value,
        " cannot be replaced: ", graph().OpName(index.updaters[value.index()]),
        " updates it, and it is a variable or a by-ref input"));
  }
  // No update may reach the readers of another tensor.
  const auto read = edits_.read_values.find(with.value());
  const bool needs_copy =
      is_updated(value) ||
      (read != edits_.read_values.end() && is_updated(read->second));
  Splice splice = {.anchor = Producer(value),
                   .replaced = value,
                   .with = (needs_copy ? Copy(with) : with).value()};
  if (splice.anchor.valid()) {
    splice.time = NeedsResultOf(edits_, splice.anchor, splice.with)
                      ? Splice::After(splice.anchor)
                      : Splice::Before(splice.anchor);
  } else if (const auto users = Users(value);
             std::ranges::any_of(users, [&](OpId user) {
               return graph().op(user).context ==
                      ExecutionContext::kLoadWeights;
             })) {
    splice.context = ExecutionContext::kLoadWeights;
  }
  edits_.spliced.insert(value);
  Place(edits_, splice);
}

void Rewriter::Replace(ValueId value, ValueId with) {
  if (IsPure(value) && IsPure(with) && Producer(with) < Producer(value) &&
      graph().type(value) == graph().type(with) &&
      !edits_.spliced.contains(value)) {
    edits_.replacements[value] = with;
  } else if (value != with) {
    Replace(value, Read(with));
  }
}

void Rewriter::Replace(ValueId value, Array with) {
  const bool is_direct = (IsPure(value) || edits_.constants.contains(value)) &&
                         graph().type(value) == with.type() &&
                         !edits_.spliced.contains(value);
  if (!is_direct) return Replace(value, builder().Constant(std::move(with)));
  edits_.replacements.erase(value);
  edits_.constants[value] = std::move(with);
  edits_.has_new_arrays = true;
}

void Rewriter::InsertBefore(const Op& op) {
  if (const OpId id = IdOf(op); id.valid())
    Place(edits_, {Splice::Before(id), id});
}

void Rewriter::InsertAfter(const Op& op) {
  if (const OpId id = IdOf(op); id.valid())
    Place(edits_, {Splice::After(id), id});
}

void Rewriter::InsertAtEnd() {
  Place(edits_, {Splice::Before(OpId(std::ssize(graph().ops)))});
}

void Rewriter::Fail(const absl::Status& status) {
  edits_.workshop.status.Update(status);
}

absl::StatusOr<Program> Rewrite(const Program& program,
                                absl::FunctionRef<void(Rewriter&)> pass) {
  SLUICE_RETURN_IF_ERROR(Verify(program));
  // The caller's scopes are meant for its own builder.
  internal::Scopes outer = std::exchange(internal::ThreadScopes(), {});
  const absl::Cleanup leave = [&] {
    internal::ThreadScopes() = std::move(outer);
  };
  SLUICE_ASSIGN_OR_RETURN(Program result, RewriteGraphs(program, pass));
  for (const auto& [name, entry] : program.entry_points) {
    absl::StatusOr<Program> changed = RewriteGraphs(entry, pass);
    SLUICE_RETURN_IF_ERROR(
        Annotate(changed.status(), "entry point ", Quoted(name)));
    result.entry_points[name] = *std::move(changed);
  }
  SLUICE_RETURN_IF_ERROR(Annotate(Verify(result), "after the pass"));
  internal::CalleeDigests::StampAll(result);
  return result;
}

}  // namespace sluice::transforms
