// If, Loop and Scan, as the IR's own branches and loops.

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "sluice/ops/ops.h"
#include "sluice/proto/onnx/context.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/ops/axes.h"
#include "sluice/proto/onnx/ops/counted_loop.h"
#include "sluice/proto/onnx/ops/unroll.h"

namespace sluice::onnx {
namespace {

Tensors ImportBody(Context& n, const Body& body, Scope& scope,
                   const Tensors& arguments = {}) {
  if (!n.ok()) return {};
  return n.Unwrap(n.frame().ImportBody(*body, scope, arguments));
}

// Nothing, unless the tensor is one bool that is the same in every run.
std::optional<bool> KnownCondition(Scope& scope, const Tensor& condition) {
  const std::optional<Array> array = scope.Known(condition);
  if (!array || array->dtype() != kBool || array->element_count() != 1) {
    return std::nullopt;
  }
  return array->values<bool>()[0];
}

Tensors Joined(Tensors front, const Tensors& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

// Divides a body's outputs, of which `carried` come first.
Pass Divide(Context& n, const Tensors& outputs, int64_t carried) {
  if (outputs.size() >= carried) {
    return {{outputs.begin(), outputs.begin() + carried},
            {outputs.begin() + carried, outputs.end()}};
  }
  n.Invalid("the body has too few outputs");
  return {};
}

Results ImportIf(Context& n) {
  const Tensor condition = n.Input(0);
  const Body on_true = n.Get<Body>("then_branch");
  const Body on_false = n.Get<Body>("else_branch");
  // Exporters branch on shapes, and the other branch may not even be valid.
  if (const std::optional<bool> known = KnownCondition(n.scope(), condition)) {
    return ImportBody(n, *known ? on_true : on_false, n.scope());
  }
  auto branch = [&](const char* name, const Body& body) {
    return n.scope()
        .Nest(name, [&](Scope& inner) { return ImportBody(n, body, inner); })
        .invocation;
  };
  const Invocation then_branch = branch("then", on_true);
  const Invocation else_branch = branch("else", on_false);
  CheckSameTypes(n, then_branch.graph.outputs(), else_branch.graph.outputs(),
                 "between the branches");
  return If(condition, then_branch, else_branch).outputs();
}

// Fixes the inputs behind the condition, which then picks its branch.
Results ChooseBranch(Context& n) {
  n.Known(0);
  return n.ok() ? ImportIf(n) : Tensor();
}

// One pass of a Loop. Its first carried tensor is the next condition.
Pass LoopPass(Context& n, const Body& body, Scope& inner, const Tensor& index,
              const Tensors& carried) {
  // A pass runs only while the condition holds.
  const Tensor holds =
      n.builder().Full({kBool, n.Has(1) ? n.Input(1).shape() : Shape()}, true);
  if (!n.ok()) return {};
  const Tensors leading = {LoopArgument(*body, 0, index),
                           LoopArgument(*body, 1, holds)};
  return Divide(n, ImportBody(n, body, inner, Joined(leading, carried)),
                1 + std::ssize(carried));
}

// The stacked outputs' shapes depend on the number of passes.
Results ImportStackingLoop(Context& n, const Body& body) {
  constexpr char kOpenEnded[] =
      "a loop with scan outputs needs a trip count that is known at import, "
      "and cannot stop early";
  if (!n.Has(0)) return n.Refuse(kOpenEnded);
  const bool starts = !n.Has(1) || n.KnownFloats(1) != std::vector{0.0};
  const int64_t count = starts ? std::max<int64_t>(n.KnownInt(0), 0) : 0;
  const Pass all = CountedLoop(
      n, "loop", count, n.Inputs(2),
      [&](Scope& inner, const Tensor& index, const Tensors& carried) {
        Pass pass = LoopPass(n, body, inner, index, carried);
        if (!n.ok()) return pass;
        if (!inner.Demand(pass.carried.front()).ok() ||
            KnownCondition(inner, pass.carried.front()) != true) {
          n.Refuse(kOpenEnded);
        }
        pass.carried.erase(pass.carried.begin());
        return pass;
      });
  return Joined(all.carried, all.stacked);
}

bool ReadsPassNumber(NodeGraph body) {
  if (body.inputs.empty()) return false;
  const std::string name = body.inputs.front().name;
  body.inputs.erase(body.inputs.begin());
  return OuterNames(body).contains(name);
}

Results ImportLoop(Context& n) {
  const Body body = n.Get<Body>("body");
  const Tensors initial = n.Inputs(2);
  if (n.output_count() > initial.size()) return ImportStackingLoop(n, body);

  const Tensor zero = n.Scalar(0, kI64);
  Tensor starts = n.Has(1) ? Reshape(n.Input(1), {}) : n.Scalar(1, kBool);
  std::optional<int64_t> max_trips;
  Tensor limit;  // One that is known only at run time.
  if (n.Has(0) && n.scope().Known(n.Input(0))) {
    max_trips = std::max<int64_t>(n.KnownInt(0), 0);
    // This is how exporters write "no limit".
    if (max_trips == std::numeric_limits<int64_t>::max()) max_trips.reset();
  } else if (n.Has(0)) {
    limit = Reshape(n.Input(0), {});
    starts = starts & (limit > 0);
  }

  bool counted = max_trips && KnownCondition(n.scope(), starts) == true;
  const Scope::Nested loop = n.scope().Nest("loop", [&](Scope& inner) {
    const Tensor index = inner.Carry(zero);
    Tensors carried;
    for (const Tensor& tensor : initial) carried.push_back(inner.Carry(tensor));
    Tensors next = LoopPass(n, body, inner, index, carried).carried;
    if (!n.ok()) return next;
    Tensor proceeds = Reshape(next.front(), {});
    next.front() = limit.ok() || ReadsPassNumber(*body) ? index + 1 : index;
    CheckSameTypes(n, carried, {next.begin() + 1, next.end()},
                   "between passes");
    if (limit.ok()) proceeds = proceeds & (next.front() < inner.Capture(limit));
    counted = counted && KnownCondition(inner, proceeds) == true;
    return counted ? next : Joined({proceeds}, next);
  });
  if (!n.ok()) return Tensor();
  const CallSite site = counted ? Repeat(max_trips.value_or(0), loop.invocation)
                                : While(starts, loop.invocation, max_trips);
  return Divide(n, site.outputs(), 1).stacked;
}

Results ImportScan(Context& n) {
  const Body body = n.Get<Body>("body");
  const Tensors inputs = n.Inputs();
  const int64_t scanned = n.Count("num_scan_inputs");
  const int64_t states = std::ssize(inputs) - scanned;
  if (!n.ok() || states < 0 || body->outputs.size() < states) {
    return n.Invalid("it has too few inputs, or its body too few outputs");
  }
  auto list = [&](const char* name, int64_t count) {
    Ints values = n.Get<Ints>(name, Ints(count));
    if (values.size() != count) n.Invalid(name, " needs ", count, " entries");
    values.resize(count);
    return values;
  };
  const int64_t stacked = std::ssize(body->outputs) - states;
  const Ints input_axes = list("scan_input_axes", scanned);
  const Ints input_backwards = list("scan_input_directions", scanned);
  const Ints output_axes = list("scan_output_axes", stacked);
  const Ints output_backwards = list("scan_output_directions", stacked);

  auto [initial, sequences] = Divide(n, inputs, states);
  for (int i = 0; i < scanned; ++i) {
    Tensor& x = sequences[i];
    x = MoveAxis(x, n.Axis(input_axes[i], x.rank()), 0);
    if (input_backwards[i] != 0) x = Reverse(x, 0);
    if (Extent(x, 0) != Extent(sequences.front(), 0)) {
      return n.Invalid("the scan inputs differ in length");
    }
  }
  Pass all = CountedLoop(
      n, "scan", Extent(sequences.front(), 0), initial,
      [&](Scope& inner, const Tensor& index, Tensors arguments) {
        for (const Tensor& x : sequences) {
          arguments.push_back(Row(inner.Capture(x), index));
        }
        return Divide(n, ImportBody(n, body, inner, arguments), states);
      });
  for (int i = 0; i < all.stacked.size(); ++i) {
    Tensor& y = all.stacked[i];
    if (output_backwards[i] != 0) y = Reverse(y, 0);
    y = MoveAxis(y, 0, n.Axis(output_axes[i], y.rank()));
  }
  return Joined(all.carried, all.stacked);
}

constexpr OpRow kControlRows[] = {
    {"If", [](Context& n) { return IfOrChoose(n, ImportIf, ChooseBranch); }},
    {"Loop", [](Context& n) { return LoopOrUnroll(n, ImportLoop); }},
    {"Scan", ImportScan, 9},
};

}  // namespace

OpRows ControlOps() { return kControlRows; }

}  // namespace sluice::onnx
