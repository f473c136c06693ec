// Large tensors stay in their files, as deferred arrays.
//
// The walk recurses over nested graphs, whose depth the parser limits.

#include "sluice/proto/onnx/model.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/proto/file.h"
#include "sluice/proto/onnx/onnx.pb.h"
#include "sluice/proto/onnx/strip_weights.h"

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

template <typename Field>
absl::StatusOr<Array> FromField(const TensorType& type, const Field& field) {
  using Stored = Field::value_type;
  if (field.size() != type.element_count()) {
    return InvalidArgument(type, " needs ", type.element_count(),
                           " elements, but has ", field.size());
  }
  SLUICE_ASSIGN_OR_RETURN(const Array stored,
                          Array::FromValues<Stored>(type.shape, field));
  if (type.dtype != kF16 && type.dtype != kBF16) return stored.Cast(type.dtype);
  SLUICE_ASSIGN_OR_RETURN(const Array bits, stored.Cast(kU16));
  return Array::FromBytes(type, bits.bytes());
}

InputInfo ReadInput(const wire::ValueInfoProto& proto) {
  if (!proto.type().has_tensor_type()) {
    return {proto.name(),
            Unsupported("sequences, maps, optionals and sparse tensors are not "
                        "supported, only dense tensors")};
  }
  const wire::TypeProto::Tensor& type = proto.type().tensor_type();
  InputInfo input = {proto.name(), DTypeOfCode(type.elem_type())};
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

class Reader {
 public:
  Reader(fs::path path, MappedFile file)
      : path_(std::move(path)), own_file_(std::move(file)) {}

  absl::StatusOr<Model> Read(wire::ModelProto& proto) {
    if (!proto.has_graph()) return InvalidArgument("the model has no graph");
    Model model = {.opset = StandardOpset(proto.opset_import())};
    SLUICE_ASSIGN_OR_RETURN(model.graph, Read(*proto.mutable_graph()));
    for (wire::FunctionProto& from : *proto.mutable_functions()) {
      Function function = {.opset = StandardOpset(from.opset_import())};
      for (const std::string& name : from.input()) {
        function.body.inputs.emplace_back().name = name;
      }
      if (function.opset == 0) function.opset = model.opset;
      function.body.outputs = ToVector(from.output());
      SLUICE_ASSIGN_OR_RETURN(function.body.nodes, Read(*from.mutable_node()));
      SLUICE_ASSIGN_OR_RETURN(function.defaults,
                              Read(*from.mutable_attribute_proto()));
      model.functions[OpName(from.domain(), from.name(), from.overload())] =
          std::move(function);
    }
    return model;
  }

  absl::StatusOr<Array> Read(TensorProto& proto) {
    TensorType type = {.shape = ToVector(proto.dims())};
    SLUICE_ASSIGN_OR_RETURN(type.dtype, DTypeOfCode(proto.data_type()));
    SLUICE_RETURN_IF_ERROR(type.Validate());
    if (proto.has_segment()) return Unsupported("segments are not supported");
    if (proto.data_location() == TensorProto::EXTERNAL) {
      return ReadExternal(std::move(type), proto);
    }
    if (proto.has_raw_data()) {
      const auto raw = std::make_shared<const std::string>(
          std::move(*proto.mutable_raw_data()));
      if (raw->size() != type.byte_size()) {
        return InvalidArgument(type, " needs ", type.byte_size(),
                               " bytes, but raw_data has ", raw->size());
      }
      return Array::Share(std::move(type), {raw, AsBytes(*raw).data()});
    }
    switch (type.dtype) {
      case kF32:
        return FromField(type, proto.float_data());
      case kF64:
        return FromField(type, proto.double_data());
      case kI64:
        return FromField(type, proto.int64_data());
      case kU32:
      case kU64:
        return FromField(type, proto.uint64_data());
      default:
        return FromField(type, proto.int32_data());
    }
  }

 private:
  template <typename T>
  using Repeated = google::protobuf::RepeatedPtrField<T>;

  absl::StatusOr<NodeGraph> Read(wire::GraphProto& proto) {
    if (!proto.sparse_initializer().empty()) {
      return Unsupported("sparse initializers are not supported");
    }
    NodeGraph graph;
    for (const wire::ValueInfoProto& input : proto.input()) {
      graph.inputs.push_back(ReadInput(input));
    }
    for (TensorProto& tensor : *proto.mutable_initializer()) {
      absl::StatusOr<Array> array = Read(tensor);
      SLUICE_RETURN_IF_ERROR(
          Annotate(array.status(), "initializer ", Quoted(tensor.name())));
      graph.initializers.push_back({tensor.name(), *std::move(array)});
    }
    SLUICE_ASSIGN_OR_RETURN(graph.nodes, Read(*proto.mutable_node()));
    for (const wire::ValueInfoProto& output : proto.output()) {
      graph.outputs.push_back(output.name());
    }
    return graph;
  }

  absl::StatusOr<std::vector<Node>> Read(Repeated<wire::NodeProto>& protos) {
    std::vector<Node> nodes;
    for (wire::NodeProto& proto : protos) {
      absl::StatusOr<NodeAttributes> attributes =
          Read(*proto.mutable_attribute());
      SLUICE_RETURN_IF_ERROR(
          Annotate(attributes.status(), "node ", Quoted(proto.name())));
      nodes.push_back(
          {proto.name(),
           OpName(proto.domain(), proto.op_type(), proto.overload()),
           ToVector(proto.input()), ToVector(proto.output()),
           *std::move(attributes), ModulesOf(proto)});
    }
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
      case AttributeProto::GRAPH: {
        SLUICE_ASSIGN_OR_RETURN(NodeGraph graph, Read(*proto.mutable_g()));
        return std::make_shared<const NodeGraph>(std::move(graph));
      }
      default:
        return NodeAttribute();
    }
  }

  absl::StatusOr<Array> ReadExternal(TensorType type,
                                     const TensorProto& proto) {
    std::string location;
    bool in_own_file = false;
    int64_t offset = 0;
    int64_t length = type.byte_size();
    for (const wire::StringStringEntryProto& entry : proto.external_data()) {
      if (entry.key() == "location") location = entry.value();
      in_own_file |= entry.key() == kInOwnFile;
      if (entry.key() != "offset" && entry.key() != "length") continue;
      int64_t& number = entry.key() == "offset" ? offset : length;
      if (!absl::SimpleAtoi(entry.value(), &number) || number < 0) {
        return InvalidArgument("the external data's ", entry.key(), " is ",
                               Quoted(entry.value()));
      }
    }
    if (length != type.byte_size()) {
      return InvalidArgument(type, " needs ", type.byte_size(),
                             " bytes, but its ", in_own_file ? "" : "external ",
                             "data has ", length);
    }
    if (length == 0) return Array::Zeros(std::move(type));
    if (!in_own_file && !files_.contains(location)) {
      SLUICE_ASSIGN_OR_RETURN(MappedFile file, OpenExternal(location));
      files_.emplace(location, std::move(file));
    }
    const MappedFile& file = in_own_file ? own_file_ : files_.at(location);
    if (offset > file.size() - length) {
      return InvalidArgument(Quoted(location), " has ", file.size(),
                             " bytes, too few for ", length, " at offset ",
                             offset);
    }
    return file.ArrayAt(std::move(type), offset);
  }

  // A model may not name other files of its user's, by path or through a link.
  absl::StatusOr<MappedFile> OpenExternal(const std::string& location) const {
    const fs::path relative = fs::path(location).lexically_normal();
    absl::Status outside = InvalidArgument("external data ", Quoted(location),
                                           " is outside the model's folder");
    if (relative.empty() || relative.is_absolute() ||
        *relative.begin() == ".." || location.find('\0') != location.npos) {
      return outside;
    }
    std::error_code error;
    const fs::path model = fs::absolute(path_, error);
    const fs::path file = fs::canonical(model.parent_path() / relative, error);
    if (error) {
      return absl::NotFoundError(absl::StrCat(
          "external data ", Quoted(location), ": ", error.message()));
    }
    // In a model hub's cache, both files are links into one other folder.
    for (const fs::path& folder : {fs::canonical(model.parent_path(), error),
                                   fs::canonical(model, error).parent_path()}) {
      if (!folder.empty() &&
          std::ranges::mismatch(folder, file).in1 == folder.end()) {
        return MappedFile::Open(file.native());
      }
    }
    return outside;
  }

  fs::path path_;
  MappedFile own_file_;
  std::map<std::string, MappedFile> files_;
};

template <typename Result, typename Message>
absl::StatusOr<Result> ReadFile(const fs::path& path, std::string_view what,
                                auto encoding_of) {
  SLUICE_ASSIGN_OR_RETURN(const MappedFile file,
                          MappedFile::Open(path.native()));
  Message message;
  const auto encoding = encoding_of(file.contents());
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

absl::StatusOr<Model> ReadModel(const fs::path& path) {
  return ReadFile<Model, wire::ModelProto>(path, "model", StripWeights);
}

absl::StatusOr<Array> ReadTensor(const fs::path& path) {
  return ReadFile<Array, TensorProto>(
      path, "tensor", [](std::string_view all) { return std::optional(all); });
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
