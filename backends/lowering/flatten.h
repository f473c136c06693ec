// Inlines calls, turns cheap branches into selects and drops dead ops, leaving
// a purely functional graph.
//
// An update is only an op with a fresh result here, and any op may still read
// the old value. Storage is shared again much later, where that is seen to be
// safe (coalesce.h), so no other pass has to reason about mutation.

#ifndef SLUICE_BACKENDS_LOWERING_FLATTEN_H_
#define SLUICE_BACKENDS_LOWERING_FLATTEN_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "sluice/backends/lowering/speculation.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"

namespace sluice::lowering {

// Whether the result is the first operand with some elements changed.
bool ChangesPartOfOperand(const Primitive& primitive);

// A verified program, with the facts that are needed at every call site.
struct AnalysedProgram {
  static absl::StatusOr<AnalysedProgram> Of(const Program& program);

  // What a subgraph leaves in its input, if that reaches the caller; else
  // invalid.
  ValueId Written(GraphId graph, int input) const;

  const Program* program;
  std::vector<std::vector<OpId>> orders;            // By graph.
  std::vector<std::vector<ValueId>> last_versions;  // By graph, then value.
  Effects effects;
  SpeculationCosts speculation;
  std::vector<HostStream> streams;
  absl::flat_hash_map<std::string, int> stream_positions;  // By name.
};

// Some ops of a graph, in order, seen as a function from values to values.
struct Region {
  GraphId graph;
  std::vector<OpId> ops;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

struct FlatOp {
  // Null for a barrier, which only passes ordering edges on.
  const Op* source = nullptr;
  std::vector<ValueId> operands;
  std::vector<ValueId> results;
  std::vector<int32_t> after;  // Ordering edges, from earlier ops.
  OpId origin;                 // The op of the region that it is part of.
  std::string name;
  // It talks to the host, at some depth, and is `after` the last op that did.
  bool has_effect = false;
  // Of the barrier that ends a call: how many ops just before it are the call.
  int32_t enclosed = 0;

  template <typename T>
  const T* As() const {
    return source != nullptr ? source->primitive.As<T>() : nullptr;
  }
  // Assign takes only its first operand's shape.
  bool Reads(int slot) const;
};

// Every op but a barrier has an effect, or a result that is needed. Empty
// values are never needed, and may have no definition.
struct FlatGraph {
  std::vector<const TensorType*> types;
  std::vector<ValueId> inputs;
  std::vector<std::pair<ValueId, const Array*>> constants;
  std::vector<FlatOp> ops;
  std::vector<ValueId> outputs;
  std::vector<bool> needed;  // By value.

  const TensorType& type(ValueId id) const { return *types[id.index()]; }
};

// The result points into the program. Op names start with `prefix`.
// `speculation_limit` is the Target's.
FlatGraph Flatten(const AnalysedProgram& program, const Region& region,
                  std::string_view prefix, int64_t speculation_limit);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_FLATTEN_H_
