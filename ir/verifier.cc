#include "sluice/ir/verifier.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "sluice/ir/entry_points.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/signature.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/streams.h"

namespace sluice {
namespace {

constexpr int kMaxFaultsShown = 20;
// Few ops can still bring many values, operands and edges with them.
constexpr int64_t kMaxInlinedParts = 16 * kMaxInlinedOps;

// What a caller needs to know of a graph that has been checked.
struct Summary {
  bool sound = false;
  bool has_effects = false;
  int depth = 0;
  int64_t inlined_ops = 0;
  int64_t inlined_parts = 0;
};

struct Faults {
  std::vector<std::string> shown;
  int64_t hidden = 0;
};

// What the callers of a sound graph see of it.
struct Ports {
  Ports() = default;
  explicit Ports(const Graph& graph) {
    for (const Graph::Input& input : graph.inputs) {
      if (input.by_ref) by_ref.push_back(inputs.size());
      inputs.push_back(graph.type(input.value));
    }
    for (const Graph::Output& output : graph.outputs)
      outputs.push_back(graph.type(output.value));
  }

  bool operator==(const Ports&) const = default;

  std::vector<TensorType> inputs;
  std::vector<size_t> by_ref;
  std::vector<TensorType> outputs;
};

class GraphVerifier {
 public:
  GraphVerifier(const Program& program, GraphId id,
                const std::vector<Summary>& summaries, Faults& faults)
      : program_(program),
        id_(id),
        graph_(program.graph(id)),
        summaries_(summaries),
        faults_(faults),
        values_(graph_.values.size()) {}

  Summary Run() {
    summary_.sound = true;
    summary_.inlined_parts = std::ssize(values_) + std::ssize(graph_.edges);
    for (int i = 0; i < values_.size(); ++i) {
      Report(graph_.values[i].Validate(), "value %", i);
    }
    // Type rules take valid types for granted.
    if (!summary_.sound) return summary_;

    if (graph_.composite)
      Report(CheckComposite(*graph_.composite), "its composite");
    CheckSources();
    for (int i = 0; i < graph_.ops.size(); ++i) {
      const absl::Status status = CheckOp(graph_.ops[i]);
      if (!status.ok()) Report(status, graph_.OpName(OpId(i)));
    }
    for (const OrderingEdge& edge : graph_.edges) {
      Report(CheckEdge(edge), "edge #", edge.before, " -> #", edge.after);
    }
    for (const Graph::Output& output : graph_.outputs) {
      Report(CheckOutput(output), "output ", Quoted(output.name));
    }
    if (summary_.sound && graph_.composite &&
        graph_.composite->kernel != GraphId())
      Report(CheckKernel(graph_.composite->kernel), "its kernel");
    if (summary_.sound && graph_.gradient)
      Report(CheckGradient(*graph_.gradient), "its gradient");
    if (summary_.sound) Report(CheckWhole(), "as a whole");
    return summary_;
  }

 private:
  struct ValueState {
    bool defined = false;
    bool is_input = false;
    bool is_constant = false;
    const Op* producer = nullptr;
    const Op* updater = nullptr;
  };

  void Report(const absl::Status& status, const auto&... place) {
    if (status.ok()) return;
    summary_.sound = false;
    if (faults_.shown.size() == kMaxFaultsShown) {
      ++faults_.hidden;
      return;
    }
    faults_.shown.push_back(absl::StrCat("graph ", Quoted(graph_.name), ", ",
                                         place..., ": ", status.message()));
  }

  bool is_main() const { return id_ == kMainGraph; }
  bool Exists(ValueId id) const {
    return id.valid() && id.index() < values_.size();
  }

  absl::Status Define(ValueId id, ValueState state) {
    if (!Exists(id)) return InvalidArgument("value %", id, " does not exist");
    if (values_[id.index()].defined) {
      return InvalidArgument("value %", id, " is defined twice");
    }
    state.defined = true;
    values_[id.index()] = state;
    return absl::OkStatus();
  }

  absl::Status CheckDefined(ValueId id) const {
    if (Exists(id) && values_[id.index()].defined) return absl::OkStatus();
    return InvalidArgument("value %", id, " is not defined before its use");
  }

  // The host finds the main graph's inputs, variables and outputs by name.
  absl::Status ClaimName(std::string_view name,
                         absl::flat_hash_set<std::string_view>& taken) const {
    if (!is_main()) return absl::OkStatus();
    if (name.empty()) return InvalidArgument("it needs a name");
    if (!taken.insert(name).second) return InvalidArgument("the name is taken");
    return absl::OkStatus();
  }

  absl::Status CheckComposite(const Composite& composite) const {
    if (is_main()) return InvalidArgument("only a subgraph can have one");
    if (composite.name.empty()) return InvalidArgument("it needs a name");
    absl::flat_hash_set<std::string_view> names;
    for (const Attribute& attribute : composite.attributes) {
      if (names.insert(attribute.name).second) continue;
      return InvalidArgument("attribute ", Quoted(attribute.name),
                             " is given twice");
    }
    return absl::OkStatus();
  }

  // That `id` is an earlier subgraph with these inputs and outputs.
  absl::Status CheckStandIn(GraphId id, const Ports& expected) const {
    if (id <= kMainGraph || id >= id_)
      return InvalidArgument("graph ", id, " is no earlier subgraph");
    if (!summaries_[id.index()].sound || Ports(program_.graph(id)) == expected)
      return absl::OkStatus();
    return InvalidArgument("graph ", Quoted(program_.graph(id).name),
                           " has other inputs or outputs than it must");
  }

  absl::Status CheckKernel(GraphId kernel) {
    SLUICE_RETURN_IF_ERROR(CheckStandIn(kernel, Ports(graph_)));
    // The limits hold whichever of the two a session runs.
    const Summary& other = summaries_[kernel.index()];
    summary_.depth = std::max(summary_.depth, other.depth);
    summary_.inlined_ops = std::max(summary_.inlined_ops, other.inlined_ops);
    summary_.inlined_parts =
        std::max(summary_.inlined_parts, other.inlined_parts);
    if (!summary_.has_effects && !other.has_effects) return absl::OkStatus();
    return InvalidArgument(
        "neither it nor the body may use a stream or a collective");
  }

  absl::Status CheckGradient(const CustomGradient& gradient) const {
    const Ports own(graph_);
    Ports expected;
    for (const auto* types : {&own.outputs, &own.inputs, &own.outputs})
      expected.inputs.insert(expected.inputs.end(), types->begin(),
                             types->end());
    int64_t least = 0;
    for (const int64_t input : gradient.inputs) {
      if (input < least || input >= std::ssize(own.inputs) ||
          !IsFloat(own.inputs[input].dtype)) {
        return InvalidArgument("it must list float inputs, in ascending order");
      }
      least = input + 1;
      expected.outputs.push_back(own.inputs[input]);
    }
    return CheckStandIn(gradient.graph, expected);
  }

  absl::Status DefineData(const Graph::Data& data, ValueState state) {
    SLUICE_RETURN_IF_ERROR(Define(data.value, state));
    if (data.array.type() == graph_.type(data.value)) return absl::OkStatus();
    return InvalidArgument("it is declared ", graph_.type(data.value),
                           " but holds ", data.array.type());
  }

  void CheckSources() {
    absl::flat_hash_set<std::string_view> names;
    for (const Graph::Input& input : graph_.inputs) {
      absl::Status status = Define(input.value, {.is_input = true});
      status.Update(ClaimName(input.name, names));
      if (input.by_ref && is_main()) {
        status.Update(InvalidArgument("only a subgraph's can be by-ref"));
      }
      Report(status, "input ", Quoted(input.name));
    }
    for (const Graph::Data& variable : graph_.variables) {
      absl::Status status = DefineData(variable, {});
      status.Update(ClaimName(variable.name, names));
      if (!is_main()) {
        status.Update(InvalidArgument("only the main graph has variables"));
      }
      Report(status, "variable ", Quoted(variable.name));
    }
    for (const Graph::Data& constant : graph_.constants) {
      Report(DefineData(constant, {.is_constant = true}), "constant %",
             constant.value);
    }
  }

  absl::Status CheckOp(const Op& op) {
    absl::Status status = CheckOperands(op);
    // Results are defined even so, to report one mistake once.
    for (ValueId result : op.results) {
      status.Update(Define(result, {.producer = &op}));
    }
    SLUICE_RETURN_IF_ERROR(status);
    SLUICE_ASSIGN_OR_RETURN(const bool callees_are_sound, CheckCallees(op));
    if (!callees_are_sound) {
      // The fault has been reported where it lies.
      summary_.sound = false;
      return absl::OkStatus();
    }
    SLUICE_RETURN_IF_ERROR(CheckSignature(op));
    for (int32_t slot : op.updates) {
      ValueState& state = values_[op.operands[slot].index()];
      if (state.is_constant) return InvalidArgument("it updates a constant");
      state.updater = &op;
    }
    return absl::OkStatus();
  }

  absl::Status CheckOperands(const Op& op) const {
    if (op.context > ExecutionContext::kStoreWeights) {
      return InvalidArgument("its execution context is unknown");
    }
    const bool is_normal = op.context == ExecutionContext::kNormal;
    if (!is_normal && !is_main()) {
      return InvalidArgument("only the main graph has a ", NameOf(op.context),
                             " context");
    }
    for (ValueId operand : op.operands) {
      SLUICE_RETURN_IF_ERROR(CheckDefined(operand));
      const ValueState& state = values_[operand.index()];
      if (state.updater != nullptr) {
        return InvalidArgument("it reads %", operand, " after its update");
      }
      if (state.is_input && !is_normal) {
        return InvalidArgument("inputs exist only during a run, so the ",
                               NameOf(op.context), " context cannot read one");
      }
    }
    return absl::OkStatus();
  }

  absl::StatusOr<bool> CheckCallees(const Op& op) {
    summary_.has_effects |= Effects().Has(op);
    ++summary_.inlined_ops;
    summary_.inlined_parts += std::ssize(op.operands);
    for (GraphId callee : op.primitive.callees()) {
      if (!callee.valid() || callee.index() >= program_.graphs.size()) {
        return InvalidArgument("graph ", callee, " does not exist");
      }
      const std::string& name = program_.graph(callee).name;
      if (callee == kMainGraph || (!is_main() && callee >= id_)) {
        return InvalidArgument("it calls ", Quoted(name),
                               ", which is no earlier subgraph: a ",
                               "graph may not call itself, directly or not");
      }
      const Summary& summary = summaries_[callee.index()];
      if (!summary.sound) return false;
      summary_.depth = std::max(summary_.depth, summary.depth + 1);
      summary_.has_effects |= summary.has_effects;
      summary_.inlined_ops += summary.inlined_ops;
      summary_.inlined_parts += summary.inlined_parts;
    }
    return true;
  }

  absl::Status CheckSignature(const Op& op) const {
    SLUICE_ASSIGN_OR_RETURN(
        const Signature signature,
        InferSignature(program_, graph_, op.primitive, op.operands,
                       IsInPlace(program_, op)));
    if (op.updates != signature.updates) {
      return InvalidArgument("it updates slots [",
                             absl::StrJoin(signature.updates, ","), "], not [",
                             absl::StrJoin(op.updates, ","), "]");
    }
    if (op.results.size() != signature.results.size()) {
      return InvalidArgument("it has ", signature.results.size(),
                             " results, not ", op.results.size());
    }
    for (int i = 0; i < op.results.size(); ++i) {
      if (graph_.type(op.results[i]) != signature.results[i]) {
        return InvalidArgument("result %", op.results[i], " is ",
                               signature.results[i], ", but is declared ",
                               graph_.type(op.results[i]));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckEdge(const OrderingEdge& edge) const {
    for (OpId end : {edge.before, edge.after}) {
      if (!end.valid() || end.index() >= graph_.ops.size()) {
        return InvalidArgument("op #", end, " does not exist");
      }
    }
    if (edge.before == edge.after) {
      return InvalidArgument("an op cannot precede itself");
    }
    if (graph_.op(edge.before).context != graph_.op(edge.after).context) {
      return InvalidArgument("an edge cannot cross execution contexts");
    }
    return absl::OkStatus();
  }

  absl::Status CheckOutput(const Graph::Output& output) {
    SLUICE_RETURN_IF_ERROR(CheckDefined(output.value));
    const ValueState& state = values_[output.value.index()];
    auto is_in = [](const Op* op, ExecutionContext context) {
      return op != nullptr && op->context == context;
    };
    if (is_in(state.producer, ExecutionContext::kStoreWeights)) {
      return InvalidArgument(
          "the store-weights context makes it after the run");
    }
    if (is_in(state.updater, ExecutionContext::kLoadWeights)) {
      return InvalidArgument(
          "the load-weights context overwrites it before the run");
    }
    return ClaimName(output.name, output_names_);
  }

  absl::Status CheckWhole() const {
    for (int i = 0; i < values_.size(); ++i) {
      if (!values_[i].defined) {
        return InvalidArgument("value %", i, " is never defined");
      }
    }
    if (summary_.depth > kMaxNestingDepth) {
      return InvalidArgument("calls are nested deeper than the limit of ",
                             kMaxNestingDepth);
    }
    if (summary_.inlined_ops > kMaxInlinedOps) {
      return InvalidArgument("it has ", summary_.inlined_ops,
                             " ops after inlining, above the limit of ",
                             kMaxInlinedOps);
    }
    if (summary_.inlined_parts > kMaxInlinedParts) {
      return InvalidArgument(
          "it has ", summary_.inlined_parts,
          " values, operands and edges after inlining, above ", "the limit of ",
          kMaxInlinedParts);
    }
    return absl::OkStatus();
  }

  const Program& program_;
  const GraphId id_;
  const Graph& graph_;
  const std::vector<Summary>& summaries_;
  Faults& faults_;
  std::vector<ValueState> values_;
  absl::flat_hash_set<std::string_view> output_names_;
  Summary summary_;
};

// The host serves streams, and the replicas meet, only during a run.
absl::Status CheckEffects(const Program& program) {
  const Effects effects(program);
  if (!effects.Has(kMainGraph)) return absl::OkStatus();
  const Graph& main = program.main();
  for (int i = 0; i < main.ops.size(); ++i) {
    const Op& op = main.ops[i];
    if (op.context == ExecutionContext::kNormal || !effects.Has(op)) continue;
    return InvalidArgument(
        "graph ", Quoted(main.name), ", ", main.OpName(OpId(i)),
        effects.UsesStream(op) ? ": streams" : ": collectives",
        " exist only during a run, so the ", NameOf(op.context),
        " context cannot use one");
  }
  return StreamsOf(program).status();
}

absl::Status CheckEntryPoints(const Program& program) {
  if (program.entry_points.empty()) return absl::OkStatus();
  for (const auto& [name, entry] : program.entry_points) {
    if (name.empty()) return InvalidArgument("an entry point needs a name");
    SLUICE_RETURN_IF_ERROR(Annotate(
        entry.entry_points.empty()
            ? Verify(entry)
            : InvalidArgument("it cannot have entry points of its own"),
        "entry point ", Quoted(name)));
  }
  return internal::SharedVariables(program).status();
}

}  // namespace

absl::Status Verify(const Program& program) {
  if (program.graphs.empty()) {
    return InvalidArgument("the program has no main graph");
  }
  std::vector<Summary> summaries(program.graphs.size());
  Faults faults;
  // Callees come first, and the main graph last.
  for (size_t i = 1; i <= summaries.size(); ++i) {
    const GraphId id(static_cast<int64_t>(i % summaries.size()));
    summaries[id.index()] = GraphVerifier(program, id, summaries, faults).Run();
  }
  if (faults.shown.empty()) {
    SLUICE_RETURN_IF_ERROR(CheckEffects(program));
    return CheckEntryPoints(program);
  }
  if (faults.hidden > 0) {
    faults.shown.push_back(absl::StrCat("and ", faults.hidden, " more faults"));
  }
  return InvalidArgument(absl::StrJoin(faults.shown, "\n"));
}

}  // namespace sluice
