#include "sluice/proto/onnx/ops/unroll.h"

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/control_forms.h"

namespace sluice::onnx {
namespace {

constexpr int64_t kMostUnrolledPasses = 4096;

// A loop that could stay one is never fixed to the values of an input.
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

}  // namespace

Results IfOrChoose(Context& n, Results (*as_branch)(Context&)) {
  ControlForms& forms = n.scope().control_forms();
  // This fixes the inputs behind the condition, which then picks its branch.
  if (forms.Of(n.node()) == ControlForms::Form::kAtImport) n.Known(0);
  const bool had_choice = !n.scope().Known(n.Input(0));
  Results results = as_branch(n);
  if (had_choice && !n.ok()) forms.NoteFailure(n.node());
  return results;
}

Results LoopOrUnroll(Context& n, Results (*as_loop)(Context&)) {
  ControlForms& forms = n.scope().control_forms();
  const bool unrolls = forms.Of(n.node()) == ControlForms::Form::kAtImport;
  Results results = unrolls ? Unroll(n) : as_loop(n);
  if (!n.ok()) forms.NoteFailure(n.node());
  return results;
}

}  // namespace sluice::onnx
