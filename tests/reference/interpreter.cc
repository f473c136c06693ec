#include "sluice/tests/reference/interpreter.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <utility>
#include <vector>

#include "sluice/ir/control_flow.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/streams.h"
#include "sluice/tests/reference/evaluate.h"
#include "sluice/tests/reference/replicas.h"

namespace sluice::reference {
namespace {

using Tensors = std::vector<Dense>;

bool IsTrue(const Dense& condition) { return condition.elements[0] != 0; }

// One execution of a graph. All versions of a value share one entry of
// `tensors`, which holds the latest.
class Frame {
 public:
  Frame(const Program& program, const Host& host, GraphId id, Tensors& tensors)
      : program_(program),
        host_(host),
        graph_(program.graph(id)),
        tensors_(tensors),
        first_versions_(graph_.values.size()) {
    std::iota(first_versions_.begin(), first_versions_.end(), 0);
    for (const Op& op : graph_.ops) {
      for (int i = 0; i < op.updates.size(); ++i) {
        first_versions_[op.updated(i).index()] =
            first_versions_[op.operands[op.updates[i]].index()];
      }
    }
    tensors_.resize(graph_.values.size());
    for (const Graph::Data& constant : graph_.constants) {
      tensor(constant.value) = Dense::Of(constant.array);
    }
  }

  Dense& tensor(ValueId value) {
    return tensors_[first_versions_[value.index()]];
  }

  void Run(ExecutionContext context) {
    for (const Op& op : graph_.ops) {
      if (op.context == context) Execute(op);
    }
  }

  Tensors Outputs() {
    Tensors outputs;
    for (const auto& [name, value] : graph_.outputs) {
      const auto old = overwritten_.find(value);
      outputs.push_back(old != overwritten_.end() ? old->second
                                                  : tensor(value));
    }
    return outputs;
  }

 private:
  void Execute(const Op& op) {
    Tensors operands;
    for (ValueId operand : op.operands) operands.push_back(tensor(operand));
    for (int32_t slot : op.updates) {
      overwritten_[op.operands[slot]] = operands[slot];
    }

    Tensors outputs;
    if (const auto* call = op.primitive.As<prim::Call>()) {
      outputs = Invoke(op, call->callee, 0, operands);
    } else if (const auto* branch = op.primitive.As<prim::If>()) {
      const int then_inputs =
          static_cast<int>(program_.graph(branch->then_graph).inputs.size());
      outputs = IsTrue(operands[0])
                    ? Invoke(op, branch->then_graph, 1, operands)
                    : Invoke(op, branch->else_graph, 1 + then_inputs, operands);
    } else if (const auto* choice = op.primitive.As<prim::Switch>()) {
      int first = 1;
      size_t chosen = 0;
      for (; chosen + 1 < choice->branches.size() &&
             chosen < operands[0].elements[0];
           ++chosen) {
        first += static_cast<int>(
            program_.graph(choice->branches[chosen]).inputs.size());
      }
      outputs = Invoke(op, choice->branches[chosen], first, operands);
    } else if (const auto* repeat = op.primitive.As<prim::Repeat>()) {
      for (int64_t pass = 0; pass < repeat->count; ++pass) {
        std::ranges::move(Invoke(op, repeat->body, 0, operands),
                          operands.begin());
      }
      outputs = operands;
    } else if (const auto* loop = op.primitive.As<prim::While>()) {
      for (int64_t pass = 0; IsTrue(operands[0]) && pass != loop->max_trips;
           ++pass) {
        std::ranges::move(Invoke(op, loop->body, 1, operands),
                          operands.begin());
      }
      outputs.assign(operands.begin() + 1, operands.end());
    } else if (const auto* receive = op.primitive.As<prim::Receive>()) {
      outputs = {Dense::Of(host_.receive(receive->stream))};
    } else if (const auto* send = op.primitive.As<prim::Send>()) {
      host_.send(send->stream, operands[0].ToArray());
    } else if (const auto* collective = op.primitive.As<prim::Collective>()) {
      tensor(op.results[0]) = Communicate(*collective, operands[0], host_);
      return;
    } else if (const auto* index = op.primitive.As<prim::ReplicaIndex>()) {
      outputs = {Dense::Of(Array::Scalar(PlaceInGroup(index->groups, host_)))};
    } else {
      tensor(op.results[0]) =
          Evaluate(op.primitive, operands, graph_.type(op.results[0]));
      return;
    }
    for (int i = 0; i < op.results.size() - op.updates.size(); ++i) {
      tensor(op.results[i]) = outputs[i];
    }
  }

  // Runs a subgraph on the operands from slot `first` on. What it does to a
  // by-ref input reaches both that operand and the caller's tensor.
  Tensors Invoke(const Op& op, GraphId id, int first, Tensors& operands) {
    const std::vector<Graph::Input>& inputs = program_.graph(id).inputs;
    Tensors locals;
    Frame callee(program_, host_, id, locals);
    for (int i = 0; i < inputs.size(); ++i) {
      callee.tensor(inputs[i].value) = operands[first + i];
    }
    callee.Run(ExecutionContext::kNormal);
    for (int i = 0; i < inputs.size(); ++i) {
      if (!inputs[i].by_ref) continue;
      operands[first + i] = callee.tensor(inputs[i].value);
      tensor(op.operands[first + i]) = operands[first + i];
    }
    return callee.Outputs();
  }

  const Program& program_;
  const Host& host_;
  const Graph& graph_;
  Tensors& tensors_;
  std::vector<int32_t> first_versions_;
  // An output may name a version that an op has since replaced.
  std::map<ValueId, Dense> overwritten_;
};

}  // namespace

Interpreter::Interpreter(Program program, Host host)
    : program_(std::move(program)), host_(std::move(host)) {
  Frame frame(program_, host_, kMainGraph, tensors_);
  for (const Graph::Data& variable : program_.main().variables) {
    frame.tensor(variable.value) = Dense::Of(variable.array);
  }
}

absl::StatusOr<std::vector<Array>> Interpreter::Run(
    const std::vector<Array>& inputs) {
  const Graph& graph = program_.main();
  if (inputs.size() != graph.inputs.size()) {
    return InvalidArgument("the program has ", graph.inputs.size(), " inputs");
  }
  if (std::exchange(must_load_, false)) {
    Frame(program_, host_, kMainGraph, tensors_)
        .Run(ExecutionContext::kLoadWeights);
    loaded_ = tensors_;
  }
  // Only variables keep what earlier runs did to them.
  for (const Graph::Data& variable : graph.variables) {
    loaded_[variable.value.index()] = tensors_[variable.value.index()];
  }
  tensors_ = loaded_;
  Frame frame(program_, host_, kMainGraph, tensors_);
  for (int i = 0; i < inputs.size(); ++i) {
    const auto& [name, value, by_ref] = graph.inputs[i];
    if (inputs[i].type() != graph.type(value)) {
      return InvalidArgument("input ", Quoted(name), " is ", graph.type(value));
    }
    frame.tensor(value) = Dense::Of(inputs[i]);
  }
  frame.Run(ExecutionContext::kNormal);
  must_store_ = true;

  std::vector<Array> outputs;
  for (const Dense& output : frame.Outputs()) {
    outputs.push_back(output.ToArray());
  }
  return outputs;
}

absl::StatusOr<Array> Interpreter::ReadVariable(int index) {
  if (std::exchange(must_store_, false)) {
    Frame(program_, host_, kMainGraph, tensors_)
        .Run(ExecutionContext::kStoreWeights);
  }
  return tensors_[program_.main().variables[index].value.index()].ToArray();
}

absl::Status Interpreter::WriteVariable(int index, const Array& value) {
  ReadVariable(index).IgnoreError();  // A pending store comes first.
  tensors_[program_.main().variables[index].value.index()] = Dense::Of(value);
  must_load_ = true;
  return absl::OkStatus();
}

}  // namespace sluice::reference
