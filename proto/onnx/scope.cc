#include "sluice/proto/onnx/scope.h"

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/callee_digests.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ir/verifier.h"
#include "sluice/ops/internal/state.h"
#include "sluice/ops/random.h"
#include "sluice/proto/onnx/blockers.h"
#include "sluice/proto/onnx/model.h"
#include "sluice/transforms/rewritten.h"

namespace sluice::onnx {

Scope::Scope(const OnnxOptions& options, ControlForms& control_forms)
    : builder_state_(std::make_shared<internal::BuilderState>()),
      builder_(internal::Access::MakeBuilder(builder_state_)),
      options_(options),
      control_forms_(control_forms) {}

Scope::Scope(Scope* parent)
    : builder_state_(parent->builder_state_),
      builder_(parent->builder_),
      options_(parent->options_),
      control_forms_(parent->control_forms_),
      parent_(parent),
      depth_(parent->depth_ + 1),
      subgraph_(&builder_.current_graph()) {}

// The main graph moves as subgraphs join the program.
const Graph& Scope::graph() const {
  return subgraph_ != nullptr ? *subgraph_ : builder_.program().main();
}

Tensor Scope::Initializer(const std::string& name, const Array& array) {
  Tensor constant = builder_.Constant(array, name);
  initializer_names_[constant.value()] = name;
  if (IsFloat(array.dtype())) frozen_.Hide(constant.value());
  return constant;
}

std::optional<Array> Scope::Known(const Tensor& tensor) {
  if (!tensor.ok() || !builder_.status().ok()) return std::nullopt;
  return known_.Find(graph(), tensor.value());
}

absl::StatusOr<Array> Scope::Demand(const Tensor& tensor) {
  SLUICE_RETURN_IF_ERROR(builder_.status());
  SLUICE_RETURN_IF_ERROR(tensor.status());
  if (std::optional<Array> array = Known(tensor)) return *std::move(array);
  if (tensor.type().element_count() == 0) return Array::Zeros(tensor.type());
  if (demands_) {
    demands_->values.push_back(tensor);
    return NeedsRun();
  }
  absl::Status status;
  for (int place : known_.InputsBehind(graph(), tensor.value())) {
    const ValueId input = graph().inputs[place].value;
    if (placeholders_.contains(input)) return Blocked();
    absl::StatusOr<Array> array = DemandInput(place);
    status.Update(array.status());
    if (status.ok()) known_.Assume(input, *std::move(array));
  }
  SLUICE_RETURN_IF_ERROR(status);
  if (std::optional<Array> array = Known(tensor)) return *std::move(array);
  return NeedsRun();
}

absl::Status Scope::NeedsRun() {
  depends_on_data_ |= parent_ == nullptr;
  return Unsupported("it is computed during the run");
}

void Scope::NotePadded(Padded padded) {
  depends_on_data_ |= parent_ == nullptr;
  if (demands_) demands_->padded = std::move(padded);
}

Tensor Scope::KeyCounter() {
  if (key_counter_.ok()) return key_counter_;
  const Graph::Data state = RandomState();
  if (parent_ != nullptr)
    arguments_.push_back({Argument::Kind::kByRef, parent_->KeyCounter()});
  // A body may be the first to ask, so the graphs inside this one are set
  // aside.
  std::vector<internal::Draft*>& open = builder_state_->open;
  const std::vector<internal::Draft*> all = open;
  open.resize(depth_ + 1);
  key_counter_ = parent_ == nullptr
                     ? builder_.Variable(state.name, state.array)
                     : builder_.Input("", ByRef(state.array.type()));
  open = all;
  return key_counter_;
}

Tensor Scope::RandomKey(uint64_t stream) {
  const Tensor counter = KeyCounter();
  const Tensor seed = builder_.Constant(Array::Scalar(options_.seed));
  Tensor key = FoldIn(FoldIn(seed, stream), counter);
  counter += 1;
  return key;
}

absl::StatusOr<Array> Scope::DemandInput(int place) {
  if (parent_ == nullptr) {
    const std::string& name = graph().inputs[place].name;
    if (options_.inputs.contains(name)) return options_.inputs.at(name);
    missing_examples_.insert(name);
    return Unsupported("it depends on the values of input ", Quoted(name),
                       ", which were not given");
  }
  if (arguments_[place].kind != Argument::Kind::kCaptured) {
    return Unsupported("it changes from one pass of a loop to the next");
  }
  return parent_->Demand(arguments_[place].tensor);
}

Tensor Scope::Placeholder(const std::string& name, const TensorType& type) {
  Tensor tensor = builder_.Input(name, type);
  if (tensor.ok()) placeholders_.insert(tensor.value());
  ForgetError();
  return tensor;
}

void Scope::ForgetError() { builder_state_->status = absl::OkStatus(); }

std::optional<Quantized> Scope::FindQuantized(const Tensor& value) const {
  const auto found =
      value.ok() ? quantized_.find(value.value()) : quantized_.end();
  if (found == quantized_.end()) return std::nullopt;
  return found->second;
}

const std::array<Quantized, 2>* Scope::QuantizedTermsOf(
    const Tensor& value) const {
  if (!value.ok()) return nullptr;
  const auto found = quantized_terms_.find(value.value());
  return found == quantized_terms_.end() ? nullptr : &found->second;
}

absl::StatusOr<Tensor> Scope::Sequence(Tensors elements) {
  // Copying a handle is far less work than importing a node.
  SLUICE_RETURN_IF_ERROR(control_forms_.Spend(std::ssize(elements) / 16));
  return StandIn(std::move(elements));
}

Tensor Scope::StandIn(Tensors elements) {
  Tensor sequence = builder_.Constant(Array());
  if (sequence.ok()) sequences_[sequence.value()] = std::move(elements);
  return sequence;
}

const Tensors* Scope::ElementsOf(const Tensor& value) const {
  if (!value.ok()) return nullptr;
  const auto found = sequences_.find(value.value());
  return found == sequences_.end() ? nullptr : &found->second;
}

absl::Status Scope::ExpectTensor(const Tensor& value) const {
  if (ElementsOf(value) == nullptr) return absl::OkStatus();
  return Unsupported("a sequence is not supported here, only a tensor");
}

Scope::Nested Scope::Nest(std::string name,
                          absl::FunctionRef<Tensors(Scope&)> body) {
  std::vector<Argument> arguments;
  const Subgraph subgraph = builder_.DynamicSubgraph(std::move(name), [&] {
    Scope inner(this);
    Tensors outputs = body(inner);
    arguments = std::move(inner.arguments_);
    return outputs;
  });
  Tensors given;
  Tensors buffers;
  for (auto& [kind, tensor] : arguments) {
    if (kind == Argument::Kind::kBuffer) {
      tensor = buffers.emplace_back(builder_.Zeros(tensor.type()));
    }
    given.push_back(tensor);
  }
  return {{subgraph, given}, std::move(buffers)};
}

Tensor Scope::Carry(const Tensor& outer) {
  arguments_.push_back({Argument::Kind::kCarried, outer});
  return builder_.Input("", ByValue(outer));
}

Tensor Scope::Capture(const Tensor& outer) {
  if (const Tensors* elements = parent_->ElementsOf(outer)) {
    // The next node reports it if this passes the limit.
    control_forms_.Spend(std::ssize(*elements)).IgnoreError();
    Tensors captured = *elements;
    for (Tensor& element : captured) element = Capture(element);
    return StandIn(std::move(captured));
  }
  if (std::optional<Array> array = parent_->Known(outer)) {
    const auto named = parent_->initializer_names_.find(outer.value());
    if (named != parent_->initializer_names_.end())
      return Initializer(named->second, *array);
    if (!options_.for_training ||
        parent_->frozen_.Find(parent_->graph(), outer.value()))
      return builder_.Constant(*std::move(array));
  }
  arguments_.push_back({Argument::Kind::kCaptured, outer});
  return builder_.Input("", ByValue(outer));
}

Tensor Scope::Buffer(const TensorType& type) {
  Tensor buffer = builder_.Input("", ByRef(type));
  arguments_.push_back({Argument::Kind::kBuffer, buffer});
  return buffer;
}

Program Scope::TakeUnfolded() && {
  builder_state_->open.clear();
  return std::exchange(builder_state_->program, {});
}

absl::StatusOr<Program> Scope::Finish() && {
  SLUICE_ASSIGN_OR_RETURN(Program program, std::move(builder_).Build());
  Graph& main = program.graphs.front();
  std::vector<Graph::Data> fixed;
  std::erase_if(main.inputs, [&](const Graph::Input& input) {
    const std::optional<Array> array = known_.Find(main, input.value);
    if (array) fixed.push_back({input.name, input.value, *array});
    return array.has_value();
  });
  main.constants.insert(main.constants.end(), fixed.begin(), fixed.end());
  program = transforms::Rewritten(program, options_.for_training
                                               ? transforms::FoldAllButWeights
                                               : transforms::FoldConstants)
                .Take();
  SLUICE_RETURN_IF_ERROR(Verify(program));
  internal::CalleeDigests::StampAll(program);
  return program;
}

}  // namespace sluice::onnx
