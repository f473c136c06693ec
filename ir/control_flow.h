// The primitives that run subgraphs.
//
// An operand bound to a by-ref input is updated by the op. Outputs never alias
// operands.

#ifndef SLUICE_IR_CONTROL_FLOW_H_
#define SLUICE_IR_CONTROL_FLOW_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::prim {

// One operand per input of the callee, and one output per output.
struct Call {
  static constexpr std::string_view kName = "Call";
  GraphId callee;

  static void Fields(auto& self, auto field) { field("callee", self.callee); }
  std::vector<GraphId> Callees() const { return {callee}; }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

// Operands: a one-element bool, the then-inputs, the else-inputs.
struct If {
  static constexpr std::string_view kName = "If";
  GraphId then_graph;
  GraphId else_graph;

  static void Fields(auto& self, auto field) {
    field("then", self.then_graph);
    field("else", self.else_graph);
  }
  std::vector<GraphId> Callees() const { return {then_graph, else_graph}; }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

// Operands: a one-element i32, which is clamped to the range of the branches,
// and then the inputs of each branch.
struct Switch {
  static constexpr std::string_view kName = "Switch";
  static constexpr int kMaxBranches = 256;
  std::vector<GraphId> branches;

  static void Fields(auto& self, auto field) {
    field("branches", self.branches);
  }
  std::vector<GraphId> Callees() const { return branches; }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

// Operands as for Call. The body's outputs become its first inputs in the next
// pass, and the op's outputs at the end. Updates to a by-ref input build up
// over the passes. Where an input is both carried and by-ref, the next pass
// sees the output, and the caller sees the input as the last pass left it.
struct Repeat {
  static constexpr std::string_view kName = "Repeat";
  GraphId body;
  int64_t count = 0;

  static void Fields(auto& self, auto field) {
    field("body", self.body);
    field("count", self.count);
  }
  std::vector<GraphId> Callees() const { return {body}; }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

// Repeat with a run-time condition. Operands: a one-element bool, then the
// body's inputs. The body's outputs: the next condition, then the carried
// values.
struct While {
  static constexpr std::string_view kName = "While";
  static constexpr int64_t kUnlimited = -1;
  GraphId body;
  int64_t max_trips = kUnlimited;

  static void Fields(auto& self, auto field) {
    field("body", self.body);
    field("max_trips", self.max_trips);
  }
  std::vector<GraphId> Callees() const { return {body}; }
  absl::StatusOr<std::vector<TensorType>> Infer(TypeSpan operands,
                                                const Program& program) const;
  std::vector<int32_t> ByRefSlots(const Program& program) const;
};

}  // namespace sluice::prim

#endif  // SLUICE_IR_CONTROL_FLOW_H_
