#include "sluice/proto/onnx/family/stages.h"

#include <algorithm>
#include <iterator>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/limits.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/movement.h"
#include "sluice/proto/onnx/control_forms.h"
#include "sluice/proto/onnx/family/splicing.h"
#include "sluice/proto/onnx/frame.h"
#include "sluice/proto/onnx/op_table.h"
#include "sluice/proto/onnx/scope.h"

namespace sluice::onnx {
namespace {

using internal::FamilyStage;
using Step = StagedModel::Step;
using Steps = StagedModel::Steps;
using InputTypes = internal::FamilyDefinition::Outline::Ports;

// What is left of a model when a stage begins.
struct Remainder {
  std::shared_ptr<const StagedModel> model;
  Steps steps;
  absl::flat_hash_map<std::string, Array> known;
  absl::flat_hash_map<std::string, TensorType> carried;  // From earlier runs.
  int64_t made_up_names = 0;
};

absl::StatusOr<FamilyStage> ImportStage(const Remainder& remainder,
                                        const InputTypes& inputs);

class StageImporter {
 public:
  StageImporter(const Remainder& remainder, ControlForms& forms)
      : model_(*remainder.model),
        before_(remainder),
        scope_(model_.options, forms),
        frame_(model_.model, scope_, model_.model.opset),
        made_up_names_(remainder.made_up_names) {
    scope_.EndStagesAtDemands();
  }

  absl::StatusOr<FamilyStage> Run(const InputTypes& inputs) && {
    for (const auto& [name, type] : inputs) DefineInput(name, type);
    SLUICE_RETURN_IF_ERROR(builder().status());
    Steps left(before_.steps.rbegin(), before_.steps.rend());
    while (!left.empty()) {
      const std::shared_ptr<const Step> step = std::move(left.back());
      left.pop_back();
      if (const absl::Status status = Import(step, left); !status.ok())
        return Annotate(status, step->node.Title());
    }
    FamilyStage stage;
    if (waiting_.empty()) {
      SLUICE_RETURN_IF_ERROR(DeclareOutputs());
    } else {
      stage.sequel = HandOver();
    }
    SLUICE_RETURN_IF_ERROR(builder().status());
    stage.program = std::move(scope_).TakeUnfolded();
    return stage;
  }

 private:
  Builder& builder() { return scope_.builder(); }

  void DefineInput(const std::string& name, const TensorType& type) {
    frame_.Define(name, builder().Input(name, type));
    given_.insert(name);
    from_data_.insert(name);
  }

  const Array* ConstantNamed(const std::string& name) const {
    for (const auto* constants :
         {&model_.constants, &before_.known, &spliced_constants_}) {
      if (const auto found = constants->find(name); found != constants->end())
        return &found->second;
    }
    return nullptr;
  }

  // Brings in what comes from outside the stage, when it is first read.
  void Provide(const std::string& name) {
    if (frame_.IsDefined(name)) return;
    if (const Array* constant = ConstantNamed(name)) {
      frame_.Define(name, builder().Constant(*constant, name));
    } else if (const auto found = before_.carried.find(name);
               found != before_.carried.end()) {
      DefineInput(name, found->second);
    }
  }

  Tensor TensorNamed(const std::string& name) const {
    return frame_.Find(name).value_or(Tensor());
  }

  void Wait(std::shared_ptr<const Step> step) {
    awaited_.insert(step->node.outputs.begin(), step->node.outputs.end());
    waiting_.push_back(std::move(step));
  }

  // Nodes that take its place are added to `left`, whose last comes next.
  absl::Status Import(const std::shared_ptr<const Step>& step, Steps& left) {
    if (!awaited_.empty() &&
        std::ranges::any_of(step->reads, [&](const std::string& name) {
          return awaited_.contains(name);
        })) {
      Wait(step);
      return absl::OkStatus();
    }
    for (const std::string& name : step->reads) Provide(name);
    absl::Status status = frame_.ImportNode(step->node);
    Scope::Demands demands = scope_.TakeDemands();
    if (status.ok()) {
      NoteDone(step);
      return status;
    }
    if (demands.values.empty() && !demands.padded) return status;
    scope_.ForgetError();
    if (std::optional<NodeGraph> body = BodyInPlaceOf(step->node)) {
      for (Initializer& data : body->initializers)
        spliced_constants_[data.name] = std::move(data.array);
      for (Node& node : std::views::reverse(body->nodes))
        left.push_back(std::make_shared<Step>(std::move(node)));
      return absl::OkStatus();
    }
    if (demands.padded &&
        std::ranges::count(SelectionOps(), step->node.op, &OpRow::name) > 0) {
      WaitForCount(step->node, *demands.padded);
      return absl::OkStatus();
    }
    if (!Decide(*step, demands.values)) return status;
    Wait(step);
    return absl::OkStatus();
  }

  static bool HasBody(const Node& node) {
    return std::ranges::any_of(node.attributes, [](const auto& attribute) {
      return std::holds_alternative<Body>(attribute.second);
    });
  }

  void NoteDone(const std::shared_ptr<const Step>& step) {
    const Node& node = step->node;
    // A body or a function may draw random numbers too.
    const bool is_from_data =
        std::ranges::count(RandomOps(), node.op, &OpRow::name) > 0 ||
        HasBody(node) || model_.model.functions.contains(node.op) ||
        (node.op != "Shape" && node.op != "Size" &&
         std::ranges::any_of(step->reads, [&](const std::string& name) {
           return from_data_.contains(name);
         }));
    if (is_from_data)
      from_data_.insert(node.outputs.begin(), node.outputs.end());
    done_.push_back(step);
  }

  std::string MakeUpName() {
    return absl::StrCat("sluice.stage.", made_up_names_++, "/");
  }

  // For a function, and for an If whose branch is known.
  std::optional<NodeGraph> BodyInPlaceOf(const Node& node) {
    if (const auto found = model_.model.functions.find(node.op);
        found != model_.model.functions.end()) {
      if (found->second.opset != model_.model.opset) return std::nullopt;
      NodeAttributes attributes = node.attributes;
      attributes.insert(found->second.defaults.begin(),
                        found->second.defaults.end());
      return Spliced(node, found->second.body, MakeUpName(), &attributes);
    }
    if (node.op != "If") return std::nullopt;
    const std::optional<Array> condition =
        scope_.Known(TensorNamed(node.inputs[0]));
    if (!condition || condition->dtype() != kBool ||
        condition->element_count() != 1)
      return std::nullopt;
    const auto& branch = node.attributes.at(
        condition->values<bool>()[0] ? "then_branch" : "else_branch");
    return Spliced(node, *std::get<Body>(branch), MakeUpName());
  }

  // The node is done but for cutting its results, which Slice nodes will do.
  void WaitForCount(const Node& node, const Scope::Padded& padded) {
    const std::string prefix = MakeUpName();
    const auto define = [&](std::string_view suffix, const Tensor& tensor) {
      std::string name = absl::StrCat(prefix, suffix);
      frame_.Define(name, tensor);
      return name;
    };
    const auto integer = [&](std::string_view suffix, int64_t value) {
      return define(suffix,
                    builder().Constant(Array::Scalar(value).Reshape({1})));
    };
    const std::string start = integer("start", 0);
    deciding_.push_back(define("count", Reshape(padded.count, {1})));
    for (size_t i = 0; i < std::min(node.outputs.size(), padded.tensors.size());
         ++i) {
      const std::string whole = define(absl::StrCat(i), padded.tensors[i]);
      from_data_.insert(whole);
      Node cut = {node.name, "Identity", {whole}, {node.outputs[i]}};
      if (const std::optional<int64_t> axis = padded.axes[i]) {
        cut = {node.name,
               "Slice",
               {whole, start, deciding_.back(),
                integer(absl::StrCat("axis ", i), *axis)},
               {node.outputs[i]}};
        cut.opset = kNewestOpset;
      }
      Wait(std::make_shared<Step>(std::move(cut)));
    }
  }

  // Has this stage give the values that the node has asked for. If it asked for
  // what it had computed itself, they are all of its small operands.
  bool Decide(const Step& step, const Tensors& demanded) {
    std::vector<std::string> asked;
    std::vector<std::string> small;
    for (const std::string& name : step.reads) {
      const Tensor tensor = TensorNamed(name);
      if (scope_.Known(tensor) || scope_.ElementsOf(tensor) != nullptr)
        continue;
      if (std::ranges::count(demanded, tensor) > 0) asked.push_back(name);
      if (tensor.type().element_count() <= kMaxRank) small.push_back(name);
    }
    std::ranges::copy(asked.empty() ? small : asked,
                      std::back_inserter(deciding_));
    return !asked.empty() || !small.empty();
  }

  absl::Status DeclareOutputs() {
    for (int i = 0; i < model_.output_names.size(); ++i) {
      const std::string& name = model_.model.graph.outputs[i];
      Provide(name);
      const absl::StatusOr<Tensor> output = frame_.Find(name);
      SLUICE_RETURN_IF_ERROR(
          Annotate(output.ok() ? scope_.ExpectTensor(*output) : output.status(),
                   "output ", Quoted(name)));
      builder().Output(model_.output_names[i], *output);
    }
    return absl::OkStatus();
  }

  // What needs no data is computed again by the stage that reads it, so that
  // weights stay weights. So is a sequence, which no output can hold.
  bool IsComputedAgain(const std::string& name) {
    const Tensor tensor = TensorNamed(name);
    return scope_.ElementsOf(tensor) != nullptr ||
           (!from_data_.contains(name) && !scope_.Known(tensor));
  }

  FamilyStage::Sequel HandOver() {
    const auto next = std::make_shared<Remainder>(
        Remainder{.model = before_.model, .made_up_names = made_up_names_});
    std::ranges::sort(deciding_);
    deciding_.erase(std::ranges::unique(deciding_).begin(), deciding_.end());
    for (const std::string& name : deciding_)
      builder().Output(name, TensorNamed(name));

    // In the order in which they are first read, so that stages come out alike.
    std::vector<std::string> live;
    absl::flat_hash_set<std::string> is_settled(deciding_.begin(),
                                                deciding_.end());
    absl::flat_hash_set<std::string> is_live;
    const auto read = [&](const std::vector<std::string>& names) {
      for (const std::string& name : names) {
        if (!awaited_.contains(name) && !is_settled.contains(name) &&
            is_live.insert(name).second)
          live.push_back(name);
      }
    };
    for (const auto& step : waiting_) read(step->reads);
    read(model_.model.graph.outputs);
    for (const auto& step : std::views::reverse(done_)) {
      const std::vector<std::string>& outputs = step->node.outputs;
      if (std::ranges::none_of(outputs, [&](const std::string& name) {
            return is_live.contains(name) && IsComputedAgain(name);
          }))
        continue;
      next->steps.push_back(step);
      is_settled.insert(outputs.begin(), outputs.end());
      read(step->reads);
    }
    std::ranges::reverse(next->steps);
    next->steps.insert(next->steps.end(), waiting_.begin(), waiting_.end());

    FamilyStage::Sequel sequel = {deciding_};
    for (const std::string& name : live) {
      if (!is_settled.contains(name) && !model_.constants.contains(name))
        Carry(name, *next, sequel.live);
    }
    sequel.make = [next, deciding = deciding_](absl::Span<const Array> values) {
      Remainder told = *next;
      for (int i = 0; i < deciding.size(); ++i)
        told.known[deciding[i]] = values[i];
      return ImportStage(told, {});
    };
    return sequel;
  }

  void Carry(const std::string& name, Remainder& next,
             std::vector<std::string>& live) {
    const Tensor tensor = TensorNamed(name);
    if (const Array* constant = ConstantNamed(name)) {
      next.known[name] = *constant;
    } else if (const auto earlier = before_.carried.find(name);
               earlier != before_.carried.end()) {
      next.carried.insert(*earlier);
      live.push_back(name);
    } else if (std::optional<Array> known = scope_.Known(tensor)) {
      next.known[name] = *std::move(known);
    } else if (tensor.ok()) {
      if (!given_.contains(name)) builder().Output(name, tensor);
      next.carried[name] = tensor.type();
      live.push_back(name);
    }
  }

  const StagedModel& model_;
  const Remainder& before_;
  Scope scope_;
  Frame frame_;
  int64_t made_up_names_;
  absl::flat_hash_map<std::string, Array> spliced_constants_;
  absl::flat_hash_set<std::string> given_;  // The stage's inputs.
  absl::flat_hash_set<std::string>
      from_data_;  // Not from sizes and weights alone.
  absl::flat_hash_set<std::string> awaited_;  // The results of waiting nodes.
  std::vector<std::string> deciding_;
  Steps done_;
  Steps waiting_;
};

absl::StatusOr<FamilyStage> ImportStage(const Remainder& remainder,
                                        const InputTypes& inputs) {
  ControlForms forms;
  while (true) {
    absl::StatusOr<FamilyStage> stage =
        StageImporter(remainder, forms).Run(inputs);
    if (!stage.ok() || !forms.StartOver()) return stage;
  }
}

}  // namespace

StagedModel::StagedModel(Model source, OnnxOptions with)
    : model(std::move(source)),
      options(std::move(with)),
      output_names(UniqueOutputNames(model.graph)) {
  options.inputs.clear();
  for (Initializer& data : std::exchange(model.graph.initializers, {}))
    constants[data.name] = std::move(data.array);
  for (Node& node : std::exchange(model.graph.nodes, {})) {
    const auto value = node.attributes.find("value");
    const bool is_plain = node.op == "Constant" && node.inputs.empty() &&
                          node.outputs.size() == 1 &&
                          node.attributes.size() == 1 &&
                          value != node.attributes.end() &&
                          std::holds_alternative<Array>(value->second);
    if (is_plain &&
        constants.emplace(node.outputs[0], std::get<Array>(value->second))
            .second)
      continue;
    steps.push_back(std::make_shared<Step>(std::move(node)));
  }
}

absl::StatusOr<FamilyStage> ImportFirstStage(
    const std::shared_ptr<const StagedModel>& model, const InputTypes& inputs) {
  return ImportStage({model, model->steps}, inputs);
}

}  // namespace sluice::onnx
