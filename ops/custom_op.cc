#include "sluice/ops/custom_op.h"

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/state.h"

namespace sluice {
namespace {

absl::Status CheckCustomOp(const CustomOp& op) {
  if (op.name.empty() || op.name.starts_with("sluice.")) {
    return InvalidArgument(
        "a custom op needs a name that does not start with \"sluice.\"");
  }
  return op.body ? absl::OkStatus() : InvalidArgument("it needs a body");
}

absl::Status CheckKernelOutputs(const Subgraph& body, const Subgraph& kernel) {
  if (std::ranges::equal(body.outputs(), kernel.outputs(), {}, &Tensor::type,
                         &Tensor::type)) {
    return absl::OkStatus();
  }
  return InvalidArgument("its kernel and its body differ in their outputs");
}

}  // namespace

CallSite Apply(const CustomOp& op, const Operands& operands, Location where) {
  using internal::Access;
  const std::string title = op.name.empty() ? "Apply" : op.name;
  std::vector<Tensor> inputs;
  std::shared_ptr<internal::BuilderState> state;
  absl::Status status;
  // The op's own functions run outside any OpCall, so that their errors name
  // their own lines.
  {
    internal::OpCall call(title, operands.flat(), where);
    status = call.Check(CheckCustomOp(op));
    inputs = internal::AsTensors(operands.flat());
    state = call.builder();
  }
  if (!status.ok())
    return Call(Access::InertSubgraph(status, 0), {}, {}, where);

  Builder builder = Access::MakeBuilder(state);
  const auto define = [&](const std::string& name, const CustomOp::Body& body) {
    return builder.Subgraph(
        {name, where},
        [&](const std::vector<Tensor>& in) { return body(builder, in); },
        inputs);
  };
  const Subgraph kernel =
      op.kernel ? define(op.name + "/kernel", op.kernel) : Subgraph();
  Subgraph graph = define(op.name, op.body);
  if (op.kernel) {
    internal::OpCall(title, operands.flat(), where)
        .Check(CheckKernelOutputs(graph, kernel));
  }
  if (op.gradient) graph = WithGradient(graph, op.gradient, where);
  if (graph.ok()) {
    state->program.graphs[graph.id().index()].composite = {
        op.name, op.attributes, kernel.id()};
  }
  return Call(graph, inputs, {}, where);
}

}  // namespace sluice
