// Programs and graphs: plain, copyable tables in SSA form.
//
// Every value has one definition, and an op reads only values defined before
// it. Mutation is SSA too: an op that updates an operand defines that operand's
// next version, and no later op reads the old one. Verify() checks all of this.

#ifndef SLUICE_IR_PROGRAM_H_
#define SLUICE_IR_PROGRAM_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sluice/ir/array.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"

namespace sluice {

// When an op of the main graph runs. Each context runs wholly before the next.
enum class ExecutionContext : uint8_t {
  kLoadWeights,   // Before the first run, and after the host writes a variable.
  kNormal,        // In every run.
  kStoreWeights,  // After runs, before the host reads a variable.
};

// "load-weights", "normal" or "store-weights".
std::string_view NameOf(ExecutionContext context);

struct Op {
  Primitive primitive;
  std::vector<ValueId> operands;
  // The op's outputs, then the next version of each updated operand. An op that
  // works in place has one result, which is both.
  std::vector<ValueId> results;
  // The slots of the updated operands, ascending.
  std::vector<int32_t> updates;
  ExecutionContext context = ExecutionContext::kNormal;
  // The enclosing name scopes, joined by "/".
  std::string scope;

  // The next version of the operand in slot `updates[i]`.
  ValueId updated(int i) const {
    return results[results.size() - updates.size() + i];
  }

  bool operator==(const Op&) const = default;
};

// `before` finishes before `after` starts.
struct OrderingEdge {
  OpId before;
  OpId after;

  auto operator<=>(const OrderingEdge&) const = default;
};

// Names what a subgraph computes, so that a backend may run code of its own in
// place of a Call to it. Otherwise the subgraph's ops run. They are also the
// reference for any such code.
struct Composite {
  std::string name;
  std::vector<Attribute> attributes;
  // If valid, an earlier subgraph that computes the same by launching kernels.
  // It runs instead in a session that has them all for its device.
  GraphId kernel = {};

  bool operator==(const Composite&) const = default;
};

// Stands in for the gradient that a subgraph's ops would give.
struct CustomGradient {
  // An earlier subgraph. It takes the gradients of the outputs, the inputs and
  // the outputs, and returns the gradients of `inputs`.
  GraphId graph;
  std::vector<int64_t> inputs;  // Ascending.

  bool operator==(const CustomGradient&) const = default;
};

struct Graph {
  struct Input {
    std::string name;
    ValueId value;
    // Updates reach the caller's tensor. Subgraphs only.
    bool by_ref = false;

    bool operator==(const Input&) const = default;
  };

  // Any version of a value, even one that is updated later.
  struct Output {
    std::string name;
    ValueId value;

    bool operator==(const Output&) const = default;
  };

  // A constant, or a variable with the contents that it starts from.
  struct Data {
    std::string name;
    ValueId value;
    Array array;

    bool operator==(const Data&) const = default;
  };

  std::string name;
  std::vector<TensorType> values;  // By ValueId.
  std::vector<Input> inputs;
  std::vector<Data> variables;  // The main graph only.
  std::vector<Data> constants;
  std::vector<Op> ops;  // By OpId.
  std::vector<OrderingEdge> edges;
  std::vector<Output> outputs;
  std::optional<Composite> composite = std::nullopt;      // Subgraphs only.
  std::optional<CustomGradient> gradient = std::nullopt;  // Likewise.

  const TensorType& type(ValueId id) const { return values[id.index()]; }
  const Op& op(OpId id) const { return ops[id.index()]; }

  // How messages and listings name an op: "encoder/Add#7".
  std::string OpName(OpId id) const;
  // The graphs that its ops run, each once, in order of first use.
  std::vector<GraphId> Callees() const;

  bool operator==(const Graph&) const = default;
};

struct Program {
  // By GraphId. The main graph comes first. A subgraph calls only subgraphs
  // listed before it, so nothing is recursive.
  std::vector<Graph> graphs = std::vector<Graph>(1);
  // Other ways to run it, by name, which have no entry points themselves. A
  // session holds their weights once. Variables of one name are one variable,
  // and must start alike.
  std::map<std::string, Program> entry_points = {};

  const Graph& main() const { return graphs.front(); }
  const Graph& graph(GraphId id) const { return graphs[id.index()]; }

  bool operator==(const Program&) const = default;
};

}  // namespace sluice

#endif  // SLUICE_IR_PROGRAM_H_
