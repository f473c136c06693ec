#include "sluice/ops/internal/gradients/derivative.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/gradients/saving.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::internal {
namespace {

// Brings values of the forward graph into the backward graph, as new inputs.
class SavedValues {
 public:
  explicit SavedValues(Draft& forward) : forward_(forward) {}

  // While the backward graph is current. A view of an input or a constant is
  // made again, so that a loop does not keep one for each pass.
  Tensor Get(ValueId value) {
    if (const auto found = known_.find(value); found != known_.end()) {
      return found->second;
    }
    std::vector<Primitive> views;
    ValueId root = value;
    while (const Op* view = ViewThatMakes(root)) {
      views.push_back(view->primitive);
      root = view->operands[0];
    }
    if (!IsGiven(root)) {
      views.clear();
      root = value;
    }
    Tensor tensor = Import(root);
    for (; !views.empty(); views.pop_back()) {
      tensor = Emit(views.back(), {tensor});
    }
    return known_[value] = tensor;
  }

  // While the forward graph is current. Adds the outputs that it lacks.
  std::vector<Derivative::Saved> Export() {
    OpCall& call = OpCall::Current();
    const Graph& graph = forward_.unfinished;
    absl::flat_hash_map<ValueId, Derivative::Saved> places;
    for (int i = 0; i < graph.inputs.size(); ++i) {
      places.try_emplace(graph.inputs[i].value, Derivative::Saved{true, i});
    }
    for (int i = 0; i < graph.outputs.size(); ++i) {
      // A call site knows tensors, and cannot tell their versions apart.
      const ValueId value = graph.outputs[i].value;
      if (facts(value).current != value) continue;
      places.try_emplace(value, Derivative::Saved{false, i});
    }
    std::vector<Derivative::Saved> saved;
    for (ValueId value : imported_) {
      const auto found = places.find(facts(value).origin);
      if (found != places.end()) {
        saved.push_back(found->second);
        continue;
      }
      if (facts(value).first != value) {
        value =
            Copy(Access::MakeTensor(call.builder(), forward_, value)).value();
      }
      saved.push_back({false, std::ssize(graph.outputs)});
      if (call.ok()) call.Check(call.builder()->AddOutput("", value));
    }
    return saved;
  }

 private:
  const Draft::Value& facts(ValueId value) const {
    return forward_.values[value.index()];
  }

  const Op* ViewThatMakes(ValueId value) const {
    const OpId id = facts(value).producer;
    if (!id.valid() || forward_.rules.contains(id)) return nullptr;
    const Op& op = forward_.unfinished.op(id);
    const bool is_view = op.primitive.As<prim::Reshape>() ||
                         op.primitive.As<prim::Transpose>() ||
                         op.primitive.As<prim::Broadcast>();
    return is_view ? &op : nullptr;
  }

  // Whether it is a constant, or an input that keeps its contents.
  bool IsGiven(ValueId value) const {
    const ValueId first = facts(value).first;
    return !facts(first).producer.valid() &&
           facts(facts(first).current).origin == first;
  }

  Tensor Import(ValueId wanted) {
    OpCall& call = OpCall::Current();
    const ValueId value = Intact(forward_, wanted);
    Tensor& tensor = known_[value];
    if (tensor.ok()) return tensor;
    BuilderState& builder = *call.builder();
    const Graph& graph = forward_.unfinished;
    ValueId copy;
    if (const int32_t place = facts(value).constant; place >= 0) {
      const Graph::Data& constant = graph.constants[place];
      copy = builder.AddConstant(constant.name, constant.array);
    } else {
      copy = builder.AddInput("", graph.type(value), false).value();
      imported_.push_back(value);
    }
    return tensor = Access::MakeTensor(call.builder(), builder.draft(), copy);
  }

  Draft& forward_;
  absl::flat_hash_map<ValueId, Tensor> known_;
  ValueIds imported_;
};

Derivative Derive(GraphId id, const Ints& provided, const Ints& wanted,
                  const Ints& summed) {
  BuilderState& builder = *OpCall::Current().builder();
  const std::string name = builder.program.graph(id).name;
  builder.OpenCopy(id, name);
  Draft& forward = builder.draft();
  const Graph& graph = forward.unfinished;

  ValueIds results, inputs;
  Parameters parameters;
  for (int64_t index : provided) {
    results.push_back(ProvidedValue(id, index));
    parameters.push_back({graph.type(results.back())});
  }
  inputs.reserve(wanted.size());
  for (int64_t index : wanted) inputs.push_back(graph.inputs[index].value);

  for (const int64_t index : summed) {
    const TensorType& type = graph.type(graph.inputs[index].value);
    parameters.push_back({{WideDType(type.dtype), type.shape}});
  }

  Derivative derivative = {
      .provided = provided, .wanted = wanted, .summed = summed};
  SavedValues saved(forward);
  derivative.backward =
      Define(name + "/backward", parameters, [&](const Tensors& given) {
        Tensors sums(wanted.size());
        for (int i = 0, next = static_cast<int>(provided.size());
             i < sums.size(); ++i) {
          if (std::ranges::binary_search(summed, wanted[i]))
            sums[i] = given[next++];
        }
        Tensors gradients = Backward(
            forward, results, given, inputs,
            [&](ValueId value) { return saved.Get(value); }, sums);
        for (int i = 0; i < gradients.size(); ++i) {
          derivative.is_zero.push_back(!gradients[i].ok());
          gradients[i] = OrZeros(gradients[i], graph.type(inputs[i]));
        }
        return gradients;
      });
  derivative.saved = saved.Export();

  if (graph.outputs.size() == builder.program.graph(id).outputs.size()) {
    // Nothing more has to come out, so the graph is its own forward half.
    builder.open.pop_back();
    forward = {};
    derivative.forward = id;
  } else {
    forward.unfinished.name += "/forward";
    derivative.forward = builder.CloseSubgraph();
  }
  return derivative;
}

}  // namespace

absl::StatusOr<Derivative> DerivativeOf(GraphId id, const Ints& provided,
                                        const Ints& wanted, bool or_more,
                                        const Ints& summed) {
  const OpCall& call = OpCall::Current();
  SLUICE_RETURN_IF_ERROR(call.status());
  std::vector<Derivative>& known = call.builder()->finished(id).derivatives;
  for (const Derivative& derivative : known) {
    if (derivative.provided != provided || derivative.summed != summed)
      continue;
    const absl::flat_hash_set<int64_t> has(derivative.wanted.begin(),
                                           derivative.wanted.end());
    if (or_more ? std::ranges::all_of(
                      wanted, [&](int64_t i) { return has.contains(i); })
                : derivative.wanted == wanted) {
      return derivative;
    }
  }
  Derivative derivative = Derive(id, provided, wanted, summed);
  SLUICE_RETURN_IF_ERROR(call.status());
  return known.emplace_back(std::move(derivative));
}

Tensors Part(const Tensors& list, int64_t begin, int64_t end) {
  return {list.begin() + begin, list.begin() + end};
}

Tensors Chained(const std::vector<Tensors>& lists) {
  Tensors all;
  for (const Tensors& list : lists) {
    all.insert(all.end(), list.begin(), list.end());
  }
  return all;
}

const Graph& Callee(GraphId id) {
  return OpCall::Current().builder()->program.graph(id);
}

TensorType OutputType(GraphId id, int64_t index) {
  return Callee(id).type(Callee(id).outputs[index].value);
}

Tensors RunForward(const Derivative& derivative, const Tensors& inputs) {
  return OutputsOf(prim::Call{derivative.forward}, inputs,
                   Callee(derivative.forward).outputs.size());
}

Tensors RunBackward(const Derivative& derivative, const Tensors& arguments) {
  const Tensors outputs = OutputsOf(prim::Call{derivative.backward}, arguments,
                                    derivative.wanted.size());
  Tensors gradients(Callee(derivative.forward).inputs.size());
  for (int i = 0; i < outputs.size(); ++i) {
    if (!derivative.is_zero[i]) gradients[derivative.wanted[i]] = outputs[i];
  }
  return gradients;
}

ValueId ProvidedValue(GraphId id, int64_t index) {
  BuilderState& builder = *OpCall::Current().builder();
  const Graph& graph = builder.program.graph(id);
  if (index < graph.outputs.size()) return graph.outputs[index].value;
  const ValueId input = graph.inputs[index - graph.outputs.size()].value;
  return builder.finished(id).values[input.index()].current;
}

}  // namespace sluice::internal
