// An ONNX model as plain structs, so that only its readers see generated types.
//
// Reading checks the encoding and every tensor's data, and sorts the nodes.
// What the nodes mean, and whether they fit together, is left to the importer.

#ifndef SLUICE_PROTO_ONNX_MODEL_H_
#define SLUICE_PROTO_ONNX_MODEL_H_

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "sluice/ir/array.h"
#include "sluice/ir/dtype.h"
#include "sluice/proto/onnx/user_op.h"

namespace sluice::onnx {

using Ints = std::vector<int64_t>;

// Valid ONNX that Sluice cannot express.
absl::Status Unsupported(const auto&... pieces) {
  return absl::UnimplementedError(absl::StrCat(pieces...));
}

struct NodeGraph;
using Body = std::shared_ptr<const NodeGraph>;

// Inside a function: the caller's attribute of this name.
struct AttributeReference {
  std::string name;
};

// The monostate stands for the kinds that no supported op takes.
using NodeAttribute =
    std::variant<std::monostate, int64_t, float, std::string, Array, Ints,
                 std::vector<float>, std::vector<std::string>, Body,
                 AttributeReference>;
using NodeAttributes = std::map<std::string, NodeAttribute, std::less<>>;

// An initializer of 4-bit integers. Its array is a vector of bytes, each with
// two elements, the low half first.
struct Nibbles {
  Shape shape;
  bool is_signed = false;
};

// For a reader that takes no such tensor.
absl::Status Refusal(const Nibbles& nibbles);

struct Node {
  std::string name;
  // "Add" in the standard domain, otherwise "domain.Name" or
  // "domain.Name:overload".
  std::string op;
  // An empty name leaves an optional one out.
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  NodeAttributes attributes;
  // The modules that it came from, each followed by "/", if the file says.
  std::string modules;
  bool unreadable = false;  // Its attributes are among the model's faults.
  // Of a node that the importer has made up, in place of the model's.
  std::optional<int64_t> opset = std::nullopt;
  std::map<int, Nibbles> nibbles = {};  // By the place of such an input.

  // Many exporters name only the values.
  std::string_view label() const {
    return name.empty() && !outputs.empty() ? outputs.front() : name;
  }
  // The name scope of its ops.
  std::string scope() const {
    return absl::StrCat(modules, absl::StripPrefix(label(), "/"));
  }
  // For messages: Add "sum".
  std::string Title() const;
};

struct Dimension {
  std::optional<int64_t> size;
  std::string name;  // If it has no size. May be empty.
};

// What the model declares of an input, or of another value.
struct InputInfo {
  std::string name;
  absl::StatusOr<DType> dtype;
  std::optional<std::vector<Dimension>> shape;
  std::string kind;  // For people: "f32", "string" or "sequence of i64".
};

struct Initializer {
  std::string name;
  Array array;
};

struct NodeGraph {
  std::vector<InputInfo> inputs;
  std::vector<Initializer> initializers;
  std::vector<Node> nodes;
  std::vector<std::string> outputs;
  // Initializers that are among the model's faults.
  std::vector<std::string> unreadable;
};

struct Function {
  NodeGraph body;
  NodeAttributes defaults;
  int64_t opset = 0;
};

// A part that could not be read.
struct Fault {
  std::string where;
  absl::Status status;
};

struct Model {
  NodeGraph graph;
  int64_t opset = 0;  // Of the standard domain; 0 if it is not imported.
  std::map<std::string, Function> functions;  // By Node::op.
  std::map<std::string, int64_t> opsets;      // By domain.
  // The main graph's outputs, and those inner values that have a stated type.
  std::map<std::string, InputInfo> declared;
  std::vector<Fault> faults;
  std::map<std::string, OnnxOp> user_ops;  // By Node::op.
};

absl::StatusOr<Model> ReadModel(const std::filesystem::path& path);
absl::StatusOr<Array> ReadTensor(const std::filesystem::path& path);

// The inputs that have no initializer.
std::vector<const InputInfo*> OpenInputs(const NodeGraph& graph);

// A program's outputs differ in their names, but a model may list one twice.
std::vector<std::string> UniqueOutputNames(const NodeGraph& graph);

// All the names that a node reads, those in its bodies too.
std::vector<std::string> NamesReadBy(const Node& node);

// The name by which a size is given. One that has none is called after its
// place: "x:0".
std::string DimensionName(const InputInfo& input, int axis);

// The names that the graph, or a body inside it, uses without defining them.
std::set<std::string> OuterNames(const NodeGraph& graph);

// For a number of TensorProto.DataType.
absl::StatusOr<DType> DTypeOfCode(int64_t code);

}  // namespace sluice::onnx

#endif  // SLUICE_PROTO_ONNX_MODEL_H_
