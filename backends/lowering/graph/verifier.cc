#include "sluice/backends/lowering/graph/verifier.h"

#include <algorithm>
#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"

namespace sluice::lowering {
namespace {

absl::Status VerifyGraph(const FlatGraph& graph);

absl::Status VerifyBody(const FlatGraph& outer, const FlatOp& op,
                        const FlatBody& body) {
  const FlatGraph& graph = body.graph;
  const size_t own_inputs = body.feeds.size() + (op.As<SplitLoop>() != nullptr);
  if (body.first_slot + graph.inputs.size() - own_inputs > op.operands.size() ||
      body.results.size() != graph.outputs.size()) {
    return absl::InternalError("a body does not fit its op");
  }
  for (int i = 0; i < graph.outputs.size(); ++i) {
    const int32_t result = body.results[i];
    if (result == FlatBody::kNextCondition) continue;
    if (result >= op.results.size() ||
        outer.type(op.results[result]) != graph.type(graph.outputs[i])) {
      return absl::InternalError(
          absl::StrCat("output ", i, " of a body does not fit its result"));
    }
  }
  return VerifyGraph(graph);
}

absl::Status VerifyGraph(const FlatGraph& graph) {
  std::vector<bool> defined(graph.types.size());
  for (const ValueId input : graph.inputs) defined[input.index()] = true;
  for (const auto& [value, array] : graph.constants)
    defined[value.index()] = true;
  const auto use = [&](ValueId value) {
    if (defined[value.index()] || graph.type(value).element_count() == 0)
      return absl::OkStatus();
    return absl::InternalError(
        absl::StrCat("%", value, " is read before it is defined"));
  };
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    absl::Status status;
    const auto require = [&](bool holds, const char* fault) {
      if (!holds) status.Update(absl::InternalError(fault));
    };
    require(op.As<prim::Call>() == nullptr, "a call is left");
    for (const int32_t before : op.after)
      require(before >= 0 && before < i, "it waits for a later op");
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      if (op.Reads(slot)) status.Update(use(op.operands[slot]));
    }
    bool is_live = op.has_effect || op.source == nullptr;
    for (const ValueId result : op.results) {
      require(!defined[result.index()], "its result is defined twice");
      defined[result.index()] = true;
      is_live |= graph.needed[result.index()];
    }
    require(is_live, "nothing needs it");
    for (const FlatBody& body : op.bodies)
      status.Update(VerifyBody(graph, op, body));
    SLUICE_RETURN_IF_ERROR(Annotate(status, "op ", i, " \"", op.name, "\""));
  }
  for (const ValueId output : graph.outputs)
    SLUICE_RETURN_IF_ERROR(use(output));
  return absl::OkStatus();
}

}  // namespace

absl::Status Verify(const FlatProgram& program) {
  for (const auto& context : program.contexts) {
    if (context) SLUICE_RETURN_IF_ERROR(VerifyGraph(context->graph));
  }
  return absl::OkStatus();
}

}  // namespace sluice::lowering
