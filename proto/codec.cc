#include "sluice/proto/codec.h"

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "sluice/ir/deferred.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/primitives/catalog.h"
#include "sluice/proto/file.h"
#include "sluice/proto/safetensors.h"
#include "utf8_validity.h"

namespace sluice {
namespace {

// The element type of the list in a Data message that holds a dtype.
DType ListedAs(DType dtype) {
  if (IsSignedInteger(dtype)) return kI64;
  if (IsUnsignedInteger(dtype)) return kU64;
  return dtype == kF16 || dtype == kBF16 ? kF32 : dtype;
}

bool HasNan(const Array& array) {
  const Array wide = array.Cast(kF64).value();
  for (double value : wide.values<double>()) {
    if (std::isnan(value)) return true;
  }
  return false;
}

template <typename List>
void Assign(List* list, const auto& values) {
  list->Assign(values.begin(), values.end());
}

void EncodeElements(const Array& array, format::Data& message) {
  // Its shape may be valid for its own dtype and for no wider one.
  if (array.element_count() == 0) return;
  if (HasNan(array)) return message.set_raw(AsChars(array.bytes()));
  const Array list = array.Cast(ListedAs(array.dtype())).value();
  switch (list.dtype()) {
    case kBool:
      return Assign(message.mutable_bools(), list.values<bool>());
    case kI64:
      return Assign(message.mutable_ints(), list.values<int64_t>());
    case kU64:
      return Assign(message.mutable_uints(), list.values<uint64_t>());
    case kF32:
      return Assign(message.mutable_floats(), list.values<float>());
    default:
      return Assign(message.mutable_doubles(), list.values<double>());
  }
}

class Encoder {
 public:
  void Encode(const Graph& graph, format::Graph& message) {
    graph_ = &graph;
    message.set_name(Text(graph.name));
    for (const Graph::Input& input : graph.inputs) {
      format::Input& added = *message.add_inputs();
      added.set_name(Text(input.name));
      Encode(input.value, *added.mutable_value());
      added.set_by_ref(input.by_ref);
    }
    for (const auto& data : graph.variables) {
      Encode(data, *message.add_variables());
    }
    for (const auto& data : graph.constants) {
      Encode(data, *message.add_constants());
    }
    for (const Op& op : graph.ops) Encode(op, *message.add_ops());
    for (const OrderingEdge& edge : graph.edges) {
      format::Edge& added = *message.add_edges();
      added.set_before(edge.before.index());
      added.set_after(edge.after.index());
    }
    for (const Graph::Output& output : graph.outputs) {
      format::Output& added = *message.add_outputs();
      added.set_name(Text(output.name));
      added.set_value(output.value.index());
    }
    if (graph.composite) Encode(*graph.composite, *message.mutable_composite());
    if (const std::optional<CustomGradient>& gradient = graph.gradient) {
      message.mutable_gradient()->set_graph(gradient->graph.index());
      message.mutable_gradient()->mutable_inputs()->Assign(
          gradient->inputs.begin(), gradient->inputs.end());
    }
  }

  void Encode(std::string_view name, const Program& entry,
              format::EntryPoint& message) {
    message.set_name(Text(name));
    for (const Graph& graph : entry.graphs)
      Encode(graph, *message.add_graphs());
  }

  absl::StatusOr<Weights> Finish() && {
    SLUICE_RETURN_IF_ERROR(status_);
    return std::move(weights_);
  }

 private:
  std::string_view Text(std::string_view text) {
    if (!utf8_range::IsStructurallyValid(text)) {
      status_.Update(InvalidArgument("the name \"", absl::CHexEscape(text),
                                     "\" is not UTF-8"));
    }
    return text;
  }

  void Encode(ValueId id, format::Value& message) const {
    message.set_id(id.index());
    message.set_dtype(NameOf(graph_->type(id).dtype));
    Assign(message.mutable_shape(), graph_->type(id).shape);
  }

  void Encode(const Graph::Data& data, format::Data& message) {
    message.set_name(Text(data.name));
    Encode(data.value, *message.mutable_value());
    status_.Update(internal::Deferred::Load(data.array));
    if (!status_.ok()) return;
    if (data.array.type().byte_size() > kMaxInlineBytes) {
      message.set_weights_key(AddWeight(data));
    } else {
      EncodeElements(data.array, message);
    }
  }

  void Encode(const Attribute& attribute, format::Attribute& message) {
    message.set_name(Text(attribute.name));
    if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
      message.set_integer(*integer);
    } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
      message.set_text(Text(*text));
    } else {
      Assign(message.mutable_integers()->mutable_values(),
             std::get<std::vector<int64_t>>(attribute.value));
    }
  }

  void Encode(const Composite& composite, format::Composite& message) {
    message.set_name(Text(composite.name));
    if (composite.kernel.valid()) message.set_kernel(composite.kernel.index());
    for (const Attribute& attribute : composite.attributes) {
      Encode(attribute, *message.add_attributes());
    }
  }

  void Encode(const Op& op, format::Op& message) {
    message.set_primitive(op.primitive.name());
    for (const Attribute& attribute : op.primitive.attributes()) {
      Encode(attribute, *message.add_attributes());
    }
    for (ValueId operand : op.operands) message.add_operands(operand.index());
    for (ValueId result : op.results) Encode(result, *message.add_results());
    Assign(message.mutable_updates(), op.updates);
    if (op.context != ExecutionContext::kNormal) {
      message.set_context(NameOf(op.context));
    }
    message.set_scope(Text(op.scope));
  }

  // The array's key: that of an equal array, or else its name if that is free.
  std::string AddWeight(const Graph::Data& data) {
    std::vector<std::string>& alike =
        keys_by_hash_[std::hash<std::string_view>()(
            AsChars(data.array.bytes()))];
    for (const std::string& key : alike) {
      if (weights_[key] == data.array) return key;
    }
    std::string key = data.name;
    while (key.empty() || key == kSafetensorsMetadata ||
           weights_.contains(key)) {
      absl::StrAppend(&key, "#", weights_.size());
    }
    weights_[key] = data.array;
    alike.push_back(key);
    return key;
  }

  const Graph* graph_ = nullptr;
  Weights weights_;
  std::unordered_map<size_t, std::vector<std::string>> keys_by_hash_;
  absl::Status status_;
};

template <typename List>
absl::StatusOr<Array> ListToArray(const List& list) {
  using T = typename List::value_type;
  return Array::FromValues<T>({list.size()}, absl::MakeConstSpan(list));
}

absl::StatusOr<Array> DecodeList(const format::Data& message, DType dtype) {
  switch (ListedAs(dtype)) {
    case kBool:
      return ListToArray(message.bools());
    case kI64:
      return ListToArray(message.ints());
    case kU64:
      return ListToArray(message.uints());
    case kF32:
      return ListToArray(message.floats());
    default:
      return ListToArray(message.doubles());
  }
}

absl::StatusOr<Array> DecodeElements(const format::Data& message,
                                     const TensorType& type,
                                     const Weights& weights) {
  int places = 0;
  for (bool unused : {message.bools().empty(), message.ints().empty(),
                      message.uints().empty(), message.floats().empty(),
                      message.doubles().empty(), message.raw().empty(),
                      message.weights_key().empty()}) {
    places += unused ? 0 : 1;
  }
  if (places > 1) return InvalidArgument("its elements are in several fields");

  if (!message.weights_key().empty()) {
    const auto found = weights.find(std::string(message.weights_key()));
    if (found != weights.end()) return found->second;
    return InvalidArgument("the weights file has no tensor ",
                           Quoted(message.weights_key()));
  }
  if (!message.raw().empty()) {
    return Array::FromBytes(type, AsBytes(message.raw()));
  }
  SLUICE_ASSIGN_OR_RETURN(const Array list, DecodeList(message, type.dtype));
  if (list.element_count() != type.element_count() ||
      (places > 0 && list.element_count() == 0)) {
    return InvalidArgument(type, " needs ", type.element_count(),
                           " elements, but the field for ", type.dtype, " has ",
                           list.element_count());
  }
  SLUICE_ASSIGN_OR_RETURN(const Array array, list.Cast(type.dtype));
  if (IsInteger(type.dtype)) {
    SLUICE_ASSIGN_OR_RETURN(const Array widened, array.Cast(list.dtype()));
    if (widened != list) {
      return InvalidArgument("an element does not fit in ", type.dtype);
    }
  }
  return array.Reshape(type.shape);
}

// Of an op or a composite.
absl::StatusOr<std::vector<Attribute>> DecodeAttributes(const auto& message) {
  std::vector<Attribute> attributes;
  for (const format::Attribute& attribute : message.attributes()) {
    Attribute& added = attributes.emplace_back();
    added.name = attribute.name();
    if (attribute.has_integer()) {
      added.value = attribute.integer();
    } else if (attribute.has_text()) {
      added.value = std::string(attribute.text());
    } else if (attribute.has_integers()) {
      const auto& values = attribute.integers().values();
      added.value = std::vector<int64_t>(values.begin(), values.end());
    } else {
      return InvalidArgument("attribute ", Quoted(added.name), " has no value");
    }
  }
  return attributes;
}

absl::StatusOr<Primitive> DecodePrimitive(const format::Op& message) {
  SLUICE_ASSIGN_OR_RETURN(const std::vector<Attribute> attributes,
                          DecodeAttributes(message));
  return prim::Make(message.primitive(), attributes);
}

class GraphDecoder {
 public:
  explicit GraphDecoder(const Weights& weights) : weights_(weights) {}

  absl::StatusOr<Graph> Decode(const format::Graph& message) && {
    graph_.name = message.name();
    int64_t value_count = int64_t{message.inputs_size()} +
                          message.variables_size() + message.constants_size();
    for (const format::Op& op : message.ops()) value_count += op.results_size();
    graph_.values.resize(value_count);

    for (const format::Input& input : message.inputs()) {
      SLUICE_RETURN_IF_ERROR(
          Annotate(AddInput(input), "input ", Quoted(input.name())));
    }
    for (const format::Data& data : message.variables()) {
      SLUICE_RETURN_IF_ERROR(Annotate(AddData(data, graph_.variables),
                                      "variable ", Quoted(data.name())));
    }
    for (const format::Data& data : message.constants()) {
      SLUICE_RETURN_IF_ERROR(Annotate(AddData(data, graph_.constants),
                                      "constant %", data.value().id()));
    }
    graph_.ops.reserve(message.ops_size());
    for (const format::Op& op : message.ops()) {
      const size_t index = graph_.ops.size();
      SLUICE_RETURN_IF_ERROR(Annotate(AddOp(op), "op #", index));
    }
    for (const format::Edge& edge : message.edges()) {
      graph_.edges.push_back({OpId(edge.before()), OpId(edge.after())});
    }
    for (const format::Output& output : message.outputs()) {
      graph_.outputs.push_back(
          {std::string(output.name()), ValueId(output.value())});
    }
    if (message.has_composite()) {
      Composite& composite = graph_.composite.emplace();
      composite.name = message.composite().name();
      SLUICE_ASSIGN_OR_RETURN(composite.attributes,
                              DecodeAttributes(message.composite()));
      if (message.composite().has_kernel())
        composite.kernel = GraphId(message.composite().kernel());
    }
    if (message.has_gradient()) {
      const format::CustomGradient& gradient = message.gradient();
      graph_.gradient = {GraphId(gradient.graph()),
                         {gradient.inputs().begin(), gradient.inputs().end()}};
    }
    return std::move(graph_);
  }

 private:
  absl::StatusOr<ValueId> Define(const format::Value& message) {
    if (message.id() < 0 || message.id() >= graph_.values.size()) {
      return InvalidArgument("the id ", message.id(), " is out of range: the ",
                             graph_.values.size(),
                             " values of the graph are numbered from 0");
    }
    const auto dtype = ParseDType(message.dtype());
    if (!dtype) {
      return InvalidArgument("unknown dtype ", Quoted(message.dtype()));
    }
    TensorType& type = graph_.values[message.id()];
    type = {*dtype, {message.shape().begin(), message.shape().end()}};
    SLUICE_RETURN_IF_ERROR(type.Validate());
    return ValueId(message.id());
  }

  absl::Status AddInput(const format::Input& message) {
    SLUICE_ASSIGN_OR_RETURN(const ValueId id, Define(message.value()));
    graph_.inputs.push_back(
        {std::string(message.name()), id, message.by_ref()});
    return absl::OkStatus();
  }

  absl::Status AddData(const format::Data& message,
                       std::vector<Graph::Data>& table) {
    SLUICE_ASSIGN_OR_RETURN(const ValueId id, Define(message.value()));
    SLUICE_ASSIGN_OR_RETURN(Array array,
                            DecodeElements(message, graph_.type(id), weights_));
    table.push_back({std::string(message.name()), id, std::move(array)});
    return absl::OkStatus();
  }

  absl::Status AddOp(const format::Op& message) {
    SLUICE_ASSIGN_OR_RETURN(Primitive primitive, DecodePrimitive(message));
    Op op = {.primitive = std::move(primitive),
             .updates = {message.updates().begin(), message.updates().end()},
             .scope = std::string(message.scope())};
    for (int32_t operand : message.operands()) {
      op.operands.emplace_back(operand);
    }
    for (const format::Value& result : message.results()) {
      SLUICE_ASSIGN_OR_RETURN(op.results.emplace_back(), Define(result));
    }
    if (!message.context().empty() &&
        !FromAttributeValue(std::string(message.context()), op.context)) {
      return InvalidArgument("unknown context ", Quoted(message.context()));
    }
    graph_.ops.push_back(std::move(op));
    return absl::OkStatus();
  }

  const Weights& weights_;
  Graph graph_;
};

// Of a program or an entry point.
absl::StatusOr<Program> DecodeOwnGraphs(const auto& message,
                                        const Weights& weights) {
  Program program = {.graphs = {}};
  for (const format::Graph& graph : message.graphs()) {
    absl::StatusOr<Graph> decoded = GraphDecoder(weights).Decode(graph);
    if (!decoded.ok()) {
      return Annotate(decoded.status(), "graph ", Quoted(graph.name()));
    }
    program.graphs.push_back(*std::move(decoded));
  }
  return program;
}

}  // namespace

absl::StatusOr<Weights> EncodeGraphs(const Program& program,
                                     format::Program& message) {
  Encoder encoder;
  for (const Graph& graph : program.graphs) {
    encoder.Encode(graph, *message.add_graphs());
  }
  for (const auto& [name, entry] : program.entry_points) {
    encoder.Encode(name, entry, *message.add_entry_points());
  }
  return std::move(encoder).Finish();
}

absl::StatusOr<Program> DecodeGraphs(const format::Program& message,
                                     const Weights& weights) {
  SLUICE_ASSIGN_OR_RETURN(Program program, DecodeOwnGraphs(message, weights));
  for (const format::EntryPoint& entry : message.entry_points()) {
    const std::string& name = entry.name();
    absl::StatusOr<Program> decoded = program.entry_points.contains(name)
                                          ? InvalidArgument("the name is taken")
                                          : DecodeOwnGraphs(entry, weights);
    SLUICE_RETURN_IF_ERROR(
        Annotate(decoded.status(), "entry point ", Quoted(name)));
    program.entry_points[name] = *std::move(decoded);
  }
  return program;
}

}  // namespace sluice
