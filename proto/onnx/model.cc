// The walk recurses over nested graphs, whose depth the parser limits.

#include "sluice/proto/onnx/model.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/proto/onnx/sort_nodes.h"
#include "sluice/proto/onnx/strip_weights.h"
#include "sluice/proto/onnx/tensor_reader.h"

namespace sluice::onnx {
namespace {

namespace fs = std::filesystem;
using wire::AttributeProto;
using wire::TensorProto;

bool IsStandard(std::string_view domain) {
  return domain.empty() || domain == "ai.onnx";
}

std::string OpName(std::string_view domain, std::string_view name,
                   std::string_view overload) {
  return absl::StrCat(IsStandard(domain) ? "" : absl::StrCat(domain, "."), name,
                      overload.empty() ? "" : ":", overload);
}

int64_t StandardOpset(const auto& imports) {
  for (const wire::OperatorSetIdProto& opset : imports) {
    if (IsStandard(opset.domain())) return opset.version();
  }
  return 0;
}

template <typename Field>
auto ToVector(const Field& field) {
  return std::vector<typename Field::value_type>(field.begin(), field.end());
}

// "f32", "string" or "sequence of i64".
std::string KindOf(const wire::TypeProto& type) {
  auto element = [](int code) {
    const absl::StatusOr<DType> dtype = DTypeOfCode(code);
    if (dtype.ok()) return std::string(NameOf(*dtype));
    return absl::IsUnimplemented(dtype.status())
               ? absl::AsciiStrToLower(TensorProto::DataType_Name(code))
               : "unknown";
  };
  if (type.has_sequence_type()) {
    return "sequence of " + KindOf(type.sequence_type().elem_type());
  }
  if (type.has_optional_type()) {
    return "optional " + KindOf(type.optional_type().elem_type());
  }
  if (type.has_map_type()) {
    return absl::StrCat("map from ", element(type.map_type().key_type()),
                        " to ", KindOf(type.map_type().value_type()));
  }
  if (type.has_sparse_tensor_type()) {
    return "sparse " + element(type.sparse_tensor_type().elem_type());
  }
  return element(type.tensor_type().elem_type());
}

InputInfo ReadInput(const wire::ValueInfoProto& proto) {
  const wire::TypeProto::Tensor& type = proto.type().tensor_type();
  InputInfo input = {proto.name(), DTypeOfCode(type.elem_type()), std::nullopt,
                     KindOf(proto.type())};
  if (!proto.type().has_tensor_type()) {
    input.dtype = Unsupported("sequences, maps, optionals and sparse tensors ",
                              "are not supported, only dense tensors");
  }
  if (!type.has_shape()) return input;
  std::vector<Dimension>& shape = input.shape.emplace();
  for (const wire::TensorShapeProto::Dimension& dim : type.shape().dim()) {
    // Some exporters write -1 for an unknown size.
    const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
    shape.push_back(fixed ? Dimension{.size = dim.dim_value()}
                          : Dimension{.name = dim.dim_param()});
  }
  return input;
}

std::optional<Nibbles> NibblesOf(const TensorProto& proto) {
  const bool is_signed = proto.data_type() == TensorProto::INT4;
  if (!is_signed && proto.data_type() != TensorProto::UINT4)
    return std::nullopt;
  return Nibbles{ToVector(proto.dims()), is_signed};
}

class Reader {
 public:
  Reader(fs::path path, MappedFile file)
      : tensors_(std::move(path), std::move(file)) {}

  absl::StatusOr<Model> Read(wire::ModelProto& proto) {
    if (!proto.has_graph()) return InvalidArgument("the model has no graph");
    Model model = {.opset = StandardOpset(proto.opset_import())};
    model.graph = Read(*proto.mutable_graph());
    for (wire::FunctionProto& from : *proto.mutable_functions()) {
      Function function = {.opset = StandardOpset(from.opset_import())};
      for (const std::string& name : from.input()) {
        function.body.inputs.emplace_back().name = name;
      }
      if (function.opset == 0) function.opset = model.opset;
      function.body.outputs = ToVector(from.output());
      function.body.nodes = Read(*from.mutable_node());
      SLUICE_ASSIGN_OR_RETURN(function.defaults,
                              Read(*from.mutable_attribute_proto()));
      model.functions[OpName(from.domain(), from.name(), from.overload())] =
          std::move(function);
    }
    for (const wire::OperatorSetIdProto& opset : proto.opset_import()) {
      model.opsets[IsStandard(opset.domain()) ? "ai.onnx" : opset.domain()] =
          opset.version();
    }
    for (const auto* list :
         {&proto.graph().value_info(), &proto.graph().output()}) {
      for (const wire::ValueInfoProto& value : *list) {
        model.declared[value.name()] = ReadInput(value);
      }
    }
    model.faults = std::move(faults_);
    return model;
  }

  absl::StatusOr<Array> Read(TensorProto& proto) {
    return tensors_.Read(proto);
  }

 private:
  template <typename T>
  using Repeated = google::protobuf::RepeatedPtrField<T>;

  NodeGraph Read(wire::GraphProto& proto) {
    NodeGraph graph;
    for (const wire::ValueInfoProto& input : proto.input()) {
      graph.inputs.push_back(ReadInput(input));
    }
    auto skip = [&](const std::string& name, const absl::Status& status) {
      faults_.push_back({"initializer " + Quoted(name), status});
      graph.unreadable.push_back(name);
    };
    for (const wire::SparseTensorProto& tensor : proto.sparse_initializer()) {
      skip(tensor.values().name(),
           Unsupported("sparse initializers are not supported"));
    }
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      const std::optional<Nibbles> nibbles = NibblesOf(tensor);
      absl::StatusOr<Array> array =
          nibbles ? tensors_.ReadNibbles(tensor) : Read(tensor);
      if (!array.ok()) {
        skip(tensor.name(), array.status());
        continue;
      }
      graph.initializers.push_back({tensor.name(), *std::move(array)});
      if (nibbles) nibbles_[tensor.name()] = *nibbles;
    }
    graph.nodes = Read(*proto.mutable_node());
    for (const wire::ValueInfoProto& output : proto.output()) {
      graph.outputs.push_back(output.name());
      if (const auto found = nibbles_.find(output.name());
          found != nibbles_.end()) {
        faults_.push_back(
            {"output " + Quoted(output.name()), Refusal(found->second)});
      }
    }
    for (const Initializer& data : graph.initializers)
      nibbles_.erase(data.name);
    return graph;
  }

  std::vector<Node> Read(Repeated<wire::NodeProto>& protos) {
    std::vector<Node> nodes;
    for (wire::NodeProto& proto : protos) {
      Node node = {proto.name(),
                   OpName(proto.domain(), proto.op_type(), proto.overload()),
                   ToVector(proto.input()),
                   ToVector(proto.output()),
                   {},
                   ModulesOf(proto)};
      for (int i = 0; i < node.inputs.size(); ++i) {
        if (const auto found = nibbles_.find(node.inputs[i]);
            found != nibbles_.end())
          node.nibbles[i] = found->second;
      }
      absl::StatusOr<NodeAttributes> attributes =
          Read(*proto.mutable_attribute());
      if (attributes.ok()) {
        node.attributes = *std::move(attributes);
      } else {
        faults_.push_back({node.Title(), attributes.status()});
        node.unreadable = true;
      }
      nodes.push_back(std::move(node));
    }
    SortNodes(nodes);
    return nodes;
  }

  // PyTorch writes "['', 'encoder', 'encoder.layer.0', 'add']", where the last
  // is the op. That becomes "encoder/layer.0/".
  static std::string ModulesOf(const wire::NodeProto& proto) {
    std::string path;
    for (const auto& entry : proto.metadata_props()) {
      if (entry.key() != "pkg.torch.onnx.name_scopes") continue;
      const std::vector<std::string_view> pieces =
          absl::StrSplit(entry.value(), '\'');
      std::string outer;
      for (size_t i = 1; i + 2 < pieces.size(); i += 2) {
        const std::string_view own = absl::StripPrefix(pieces[i], outer);
        if (!own.empty()) absl::StrAppend(&path, own, "/");
        outer = absl::StrCat(pieces[i], ".");
      }
    }
    return path;
  }

  absl::StatusOr<NodeAttributes> Read(Repeated<AttributeProto>& protos) {
    NodeAttributes attributes;
    for (AttributeProto& proto : protos) {
      absl::StatusOr<NodeAttribute> value = Read(proto);
      SLUICE_RETURN_IF_ERROR(
          Annotate(value.status(), "attribute ", Quoted(proto.name())));
      if (!attributes.emplace(proto.name(), *std::move(value)).second) {
        return InvalidArgument("attribute ", Quoted(proto.name()),
                               " is given twice");
      }
    }
    return attributes;
  }

  absl::StatusOr<NodeAttribute> Read(AttributeProto& proto) {
    if (!proto.ref_attr_name().empty()) {
      return AttributeReference{proto.ref_attr_name()};
    }
    switch (proto.type()) {
      case AttributeProto::INT:
        return proto.i();
      case AttributeProto::FLOAT:
        return proto.f();
      case AttributeProto::STRING:
        return proto.s();
      case AttributeProto::TENSOR:
        return Read(*proto.mutable_t());
      case AttributeProto::INTS:
        return ToVector(proto.ints());
      case AttributeProto::FLOATS:
        return ToVector(proto.floats());
      case AttributeProto::STRINGS:
        return ToVector(proto.strings());
      case AttributeProto::GRAPH:
        return std::make_shared<const NodeGraph>(Read(*proto.mutable_g()));
      default:
        return NodeAttribute();
    }
  }

  TensorReader tensors_;
  std::vector<Fault> faults_;
  // Of the graph that is being read, and those around it.
  absl::flat_hash_map<std::string, Nibbles> nibbles_;
};

template <typename Result, typename Message>
absl::StatusOr<Result> ReadFile(const fs::path& path, std::string_view what,
                                auto encoding_of) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  Message message;
  const auto encoding = encoding_of(file);
  if (!encoding || encoding->size() > INT32_MAX ||
      !message.ParseFromString(*encoding)) {
    return InvalidArgument(Quoted(path.native()), ": not an ONNX ", what,
                           ", or one that is truncated or nested too deeply");
  }
  file.Evict();
  absl::StatusOr<Result> result = Reader(path, file).Read(message);
  SLUICE_RETURN_IF_ERROR(Annotate(result.status(), Quoted(path.native())));
  return result;
}

}  // namespace

absl::Status Refusal(const Nibbles& nibbles) {
  return Unsupported("dtype ", nibbles.is_signed ? "int4" : "uint4",
                     " is supported only for weights that are dequantised");
}

std::string Node::Title() const {
  return absl::StrCat(absl::CHexEscape(op), " ", Quoted(label()));
}

absl::StatusOr<Model> ReadModel(const fs::path& path) {
  return ReadFile<Model, wire::ModelProto>(path, "model", StripWeights);
}

absl::StatusOr<Array> ReadTensor(const fs::path& path) {
  return ReadFile<Array, TensorProto>(
      path, "tensor",
      [](const MappedFile& file) { return std::optional(file.contents()); });
}

std::vector<const InputInfo*> OpenInputs(const NodeGraph& graph) {
  absl::flat_hash_set<std::string_view> initialized(graph.unreadable.begin(),
                                                    graph.unreadable.end());
  for (const Initializer& data : graph.initializers)
    initialized.insert(data.name);
  std::vector<const InputInfo*> inputs;
  for (const InputInfo& input : graph.inputs) {
    if (!initialized.contains(input.name)) inputs.push_back(&input);
  }
  return inputs;
}

std::vector<std::string> UniqueOutputNames(const NodeGraph& graph) {
  const std::set<std::string> own(graph.outputs.begin(), graph.outputs.end());
  std::map<std::string, int> times;
  std::vector<std::string> names = graph.outputs;
  for (std::string& unique : names) {
    const std::string name = unique;
    if (int& count = times[name]; ++count > 1) {
      while (own.contains(unique = absl::StrCat(name, ".", count))) ++count;
    }
  }
  return names;
}

std::vector<std::string> NamesReadBy(const Node& node) {
  std::vector<std::string> names = node.inputs;
  std::erase(names, "");
  for (const auto& [name, value] : node.attributes) {
    if (const Body* body = std::get_if<Body>(&value)) {
      std::ranges::copy(OuterNames(**body), std::back_inserter(names));
    }
  }
  return names;
}

std::string DimensionName(const InputInfo& input, int axis) {
  const std::string& name = (*input.shape)[axis].name;
  return name.empty() ? absl::StrCat(input.name, ":", axis) : name;
}

std::set<std::string> OuterNames(const NodeGraph& graph) {
  std::set<std::string> names(graph.outputs.begin(), graph.outputs.end());
  for (const Node& node : graph.nodes) {
    names.insert(node.inputs.begin(), node.inputs.end());
    for (const auto& [name, value] : node.attributes) {
      if (const Body* body = std::get_if<Body>(&value)) {
        names.merge(OuterNames(**body));
      }
    }
  }
  names.erase("");
  for (const InputInfo& input : graph.inputs) names.erase(input.name);
  for (const Initializer& data : graph.initializers) names.erase(data.name);
  for (const std::string& name : graph.unreadable) names.erase(name);
  for (const Node& node : graph.nodes) {
    for (const std::string& output : node.outputs) names.erase(output);
  }
  return names;
}

absl::StatusOr<DType> DTypeOfCode(int64_t code) {
  static constexpr std::pair<TensorProto::DataType, DType> kCodes[] = {
      {TensorProto::BOOL, kBool},     {TensorProto::INT8, kI8},
      {TensorProto::INT16, kI16},     {TensorProto::INT32, kI32},
      {TensorProto::INT64, kI64},     {TensorProto::UINT8, kU8},
      {TensorProto::UINT16, kU16},    {TensorProto::UINT32, kU32},
      {TensorProto::UINT64, kU64},    {TensorProto::FLOAT16, kF16},
      {TensorProto::BFLOAT16, kBF16}, {TensorProto::FLOAT, kF32},
      {TensorProto::DOUBLE, kF64}};
  for (const auto& [known, dtype] : kCodes) {
    if (code == known) return dtype;
  }
  if (code <= 0 || code > TensorProto::DataType_MAX) {
    return InvalidArgument("there is no dtype with the number ", code);
  }
  return Unsupported(
      "dtype ",
      absl::AsciiStrToLower(TensorProto::DataType_Name(static_cast<int>(code))),
      " is not supported");
}

}  // namespace sluice::onnx
