#include "sluice/proto/onnx/ops/unroll.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/control_forms.h"

namespace sluice::onnx {
namespace {

constexpr int64_t kMostUnrolledPasses = 4096;

template <Element T>
T KnownScalar(Context& n, const Tensor& tensor) {
  const std::optional<Array> array = n.scope().Known(tensor);
  if (array && array->dtype() == kDTypeOf<T> && array->element_count() == 1) {
    return array->values<T>()[0];
  }
  n.Refuse("its passes are not known at import");
  return T();
}

Results Unroll(Context& n) {
  const Body body = n.Get<Body>("body");
  // The loop cannot stay one, so the inputs behind these two decide shapes.
  for (int input : {0, 1}) {
    if (n.Has(input)) n.Known(input);
  }
  const int64_t count =
      n.Has(0) ? KnownScalar<int64_t>(n, n.Input(0)) : INT64_MAX;
  // The condition, and then what is carried.
  Tensors state = {n.Has(1) ? n.Input(1) : n.Scalar(1, kBool)};
  for (int i = 2; i < n.input_count(); ++i) state.push_back(n.Any(i));
  std::vector<Tensors> passes;  // The scan outputs of each.
  while (n.ok() && std::ssize(passes) < count &&
         KnownScalar<bool>(n, state.front())) {
    if (passes.size() == kMostUnrolledPasses) return n.Refuse("it is too long");
    n.Check(n.scope().control_forms().Spend(1));
    Tensors arguments = state;
    arguments.insert(arguments.begin(),
                     n.builder().Constant(Array::Scalar(std::ssize(passes))));
    for (int i : {0, 1}) arguments[i] = LoopArgument(*body, i, arguments[i]);
    const Tensors outputs =
        n.Unwrap(n.frame().ImportBody(*body, n.scope(), arguments));
    if (outputs.size() < state.size()) {
      return n.Invalid("the body has too few outputs");
    }
    const auto scanned = outputs.begin() + std::ssize(state);
    state.assign(outputs.begin(), scanned);
    passes.emplace_back(scanned, outputs.end());
  }
  state.erase(state.begin());
  for (int i = 0; !passes.empty() && i < passes.front().size(); ++i) {
    Tensors column;
    column.reserve(passes.size());
    for (const Tensors& pass : passes) column.push_back(n.Plain(pass[i]));
    state.push_back(Stack(column));
  }
  if (state.size() < n.output_count()) return n.Refuse("it has no pass");
  return state;
}

// Imports the node by `exact`, or else by `at_import`.
Results TryForms(Context& n, Results (*exact)(Context&),
                 Results (*at_import)(Context&)) {
  ControlForms& forms = n.scope().control_forms();
  const ControlForms::Site site = n.frame().SiteOf(n.node());
  absl::Status refusal;
  if (!forms.IsAtImport(site)) {
    absl::StatusOr<Tensors> outputs = n.Attempt(exact);
    if (outputs.ok()) return *std::move(outputs);
    refusal = outputs.status();
  }
  forms.BeginRepeating();
  absl::StatusOr<Tensors> outputs = n.Attempt(at_import);
  forms.EndRepeating();
  if (outputs.ok()) {
    forms.SetAtImport(site);
    return *std::move(outputs);
  }
  // The first error is about the model as it is written.
  return n.Fail(refusal.ok() || !forms.Spend(0).ok() ? outputs.status()
                                                     : refusal);
}

}  // namespace

Results IfOrChoose(Context& n, Results (*as_branch)(Context&),
                   Results (*chosen)(Context&)) {
  const Tensor condition = n.Input(0);
  if (!n.ok() || n.scope().Known(condition)) return as_branch(n);
  return TryForms(n, as_branch, chosen);
}

Results LoopOrUnroll(Context& n, Results (*as_loop)(Context&)) {
  return TryForms(n, as_loop, Unroll);
}

Tensor LoopArgument(const NodeGraph& body, int input, const Tensor& value) {
  if (input >= body.inputs.size() || !body.inputs[input].shape) return value;
  const Shape shape(std::min<size_t>(body.inputs[input].shape->size(), 1), 1);
  return shape == value.shape() ? value : Reshape(value, shape);
}

}  // namespace sluice::onnx
