// Subgraphs, the ops that run them, and the record of each call site.
//
// Positional arguments fill a subgraph's inputs from the first, bindings fill
// the rest, and a literal becomes a constant of its input's dtype. Updates to a
// by-ref input reach the caller's tensor. Outputs never alias arguments.
//
// Arguments may have named axes. The site then works as if once for each of
// their positions, but a condition or an index must be the same for all.

#ifndef SLUICE_OPS_CONTROL_FLOW_H_
#define SLUICE_OPS_CONTROL_FLOW_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "sluice/ir/call_map.h"
#include "sluice/ir/id.h"
#include "sluice/ops/tensor.h"

namespace sluice {

namespace internal {
class Caller;
}  // namespace internal

// A finished graph, from Builder::Subgraph. Any number of sites may call it.
class Subgraph {
 public:
  // An inert handle.
  Subgraph();

  // Why the handle is inert, or success.
  const absl::Status& status() const { return status_; }
  bool ok() const { return status_.ok(); }
  // Its place in the program.
  GraphId id() const { return id_; }
  const std::string& name() const { return name_; }

  // The subgraph's own tensors, for bindings and call-site queries.
  const std::vector<Tensor>& inputs() const { return inputs_; }
  const std::vector<Tensor>& outputs() const { return outputs_; }
  // An index that does not exist gives an inert tensor with kOutOfRange.
  Tensor input(int index) const;
  Tensor output(int index) const;

  bool operator==(const Subgraph& other) const {
    return builder_ == other.builder_ && id_ == other.id_;
  }

 private:
  friend class Builder;
  friend struct internal::Access;
  friend class internal::Caller;

  absl::Status status_;
  std::shared_ptr<internal::BuilderState> builder_;
  GraphId id_;
  std::string name_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> outputs_;
};

// Gives `value` to one of a subgraph's own inputs.
struct Binding {
  Tensor input;
  Operand value;
};

// A subgraph with its arguments: {layer, {x, w}}, or {layer, {x}, {{in, w}}}.
struct Invocation {
  Subgraph graph;
  Operands arguments = {};
  std::vector<Binding> bindings = {};
};

// A Call, If, Switch, Repeat or While, and how it lines up with the graphs that
// it runs. The slots are the condition or index if there is one, then the
// inputs of each callee. A query that fails leaves the builder as it was, and
// an index that does not exist is kOutOfRange.
class CallSite : public Operation {
 public:
  // For an If, then and else. BranchAt names those of a Switch.
  const std::vector<Subgraph>& callees() const { return callees_; }

  // As the queries of CallMap.
  absl::StatusOr<int> SlotOfInput(int input,
                                  Branch branch = Branch::kThen) const;
  absl::StatusOr<int> InputOfSlot(int slot) const;
  absl::StatusOr<Branch> BranchOfSlot(int slot) const;
  absl::StatusOr<int> OutputOfGraphOutput(int graph_output,
                                          Branch branch = Branch::kThen) const;
  absl::StatusOr<int> GraphOutputOfOutput(int output,
                                          Branch branch = Branch::kThen) const;
  absl::StatusOr<bool> Modifies(int slot) const;

  // The caller's tensor for an input or output of a callee. One that is both
  // counts as an input, and then comes before else. Inert if there is none.
  Tensor CallerTensor(const Tensor& graph_tensor) const;
  // The callee's input at the lowest slot that holds `caller_tensor`.
  Tensor GraphInput(const Tensor& caller_tensor) const;

 private:
  friend struct internal::Access;
  friend class internal::Caller;

  bool is_call_ = false;
  std::vector<Subgraph> callees_;
  std::optional<CallMap> map_;
};

CallSite Call(const Subgraph& graph, const Operands& arguments = {},
              const std::vector<Binding>& bindings = {},
              Location where = Location::current());

// Runs one branch, chosen by a one-element bool. The branches must agree in
// their outputs' types.
CallSite If(const Operand& condition, const Invocation& then_branch,
            const Invocation& else_branch);

// Runs the branch with this number, a one-element integer that is clamped to
// their range. There are at most 256, and they must agree as for If.
CallSite Switch(const Operand& index, const std::vector<Invocation>& branches);

// Runs the body `count` times. Its outputs become its first inputs in the next
// pass, and the site's outputs at the end.
CallSite Repeat(int64_t count, const Invocation& body,
                Location where = Location::current());

// Repeats while a one-element bool holds: `condition` at first, and then the
// body's first output. The body's other outputs are carried as by Repeat.
CallSite While(const Operand& condition, const Invocation& body,
               std::optional<int64_t> max_trips = std::nullopt);

struct ScanLoopOptions {
  // Of the sequences, and of the stacks. A negative one counts from the end.
  int64_t axis = 0;
  // Goes from the last position to the first. The stacks keep their order.
  bool reverse = false;
};

struct Scanned {
  std::vector<Tensor> carried;  // After the last position.
  std::vector<Tensor> stacked;
};

// Runs the body once for each position along an axis of `sequences`. It takes
// the carried values, a slice of each sequence without that axis, and `others`.
// It returns the next carried values, and then tensors that are to be stacked.
Scanned ScanLoop(const Subgraph& body, const Operands& initial,
                 const Operands& sequences, const Operands& others = {},
                 ScanLoopOptions options = {},
                 Location where = Location::current());

}  // namespace sluice

#endif  // SLUICE_OPS_CONTROL_FLOW_H_
