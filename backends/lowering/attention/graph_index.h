// Answers the questions that looking for a pattern asks of a flat graph.

#ifndef SLUICE_BACKENDS_LOWERING_ATTENTION_GRAPH_INDEX_H_
#define SLUICE_BACKENDS_LOWERING_ATTENTION_GRAPH_INDEX_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"
#include "sluice/backends/lowering/graph/flat_program.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::lowering {

// An op that multiplies or divides `operand` by a constant.
struct Scaling {
  ValueId operand;
  double factor = 1;  // Finite, and not 0.
};

class GraphIndex {
 public:
  explicit GraphIndex(const FlatGraph& graph);

  const FlatGraph& graph() const { return graph_; }
  const TensorType& type(ValueId value) const { return graph_.type(value); }
  const Shape& shape(ValueId value) const { return type(value).shape; }
  int32_t PositionOf(const FlatOp& op) const {
    return static_cast<int32_t>(&op - graph_.ops.data());
  }

  // Null for an input or a constant.
  const FlatOp* Maker(ValueId value) const;
  // Null unless it is an Elementwise of `function`.
  const FlatOp* Maker(ValueId value, ScalarFunction function) const;
  // Null also if an ordering edge touches it, so that it may not be bypassed.
  const FlatOp* FreeMaker(ValueId value) const;
  // Each once, with null for the graph's outputs.
  absl::Span<const FlatOp* const> Readers(ValueId value) const {
    return readers_[value.index()];
  }
  // Whether an ordering edge leaves it.
  bool IsAwaited(const FlatOp& op) const { return awaited_[PositionOf(op)]; }

  // The float constant that all of its elements are, if there is one.
  std::optional<double> Literal(ValueId value) const;
  std::optional<Scaling> AsScaling(const FlatOp& op) const;
  // Whether cheap ops make it from Iotas and single elements alone.
  bool IsPositional(ValueId value) const { return positional_[value.index()]; }
  // Whether they are one tensor. A backward graph has its own copies of
  // constants, and of views of them and of inputs.
  bool AreSame(ValueId a, ValueId b) const;

 private:
  const FlatGraph& graph_;
  std::vector<int32_t> makers_;
  std::vector<absl::InlinedVector<const FlatOp*, 2>> readers_;
  std::vector<bool> awaited_;
  std::vector<bool> positional_;
  absl::flat_hash_map<ValueId, const Array*> constants_;
};

bool Applies(const FlatOp& op, ScalarFunction function);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_ATTENTION_GRAPH_INDEX_H_
