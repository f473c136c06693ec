// What a pass has asked for, in one graph and in a whole program.

#ifndef SLUICE_TRANSFORMS_INTERNAL_EDITS_H_
#define SLUICE_TRANSFORMS_INTERNAL_EDITS_H_

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"
#include "sluice/ops/builder.h"

namespace sluice::internal {

// What the graphs of one program share during a pass.
struct Workshop {
  explicit Workshop(const Program& program)
      : program(program), effects(program) {}

  const Program& program;
  const Effects effects;
  // New ops are built in its main graph, whose inputs stand for the values that
  // they read. It is made on first use.
  std::optional<Builder> builder;
  int32_t placed_ops = 0;  // The first so many of those.
  absl::Status status;
};

// Some consecutive ops of the workshop, and where they go.
struct Splice {
  static constexpr int64_t kStart = -1;
  static int64_t Before(OpId op) { return 2 * int64_t{op.index()}; }
  static int64_t After(OpId op) { return Before(op) + 1; }

  int64_t time = kStart;
  OpId anchor;  // Gives them their scope, if it is valid.
  ExecutionContext context = ExecutionContext::kNormal;
  // From then on `with`, a value of the workshop, stands for `replaced`.
  ValueId replaced;
  ValueId with;
  int32_t first_op = 0;
  int32_t end_op = 0;
};

// Tables by value, which only some passes need.
struct ValueIndex {
  explicit ValueIndex(const Graph& graph);

  std::vector<std::vector<OpId>> users;
  std::vector<OpId> updaters;
  std::vector<bool> lasts;  // A version of a variable or a by-ref input.
  absl::flat_hash_map<ValueId, std::string_view> names;
};

struct Edits {
  Edits(Workshop& workshop, const Graph& graph);
  // For a graph that is not the workshop's, and stays as it is but for pruning.
  Edits(Workshop& workshop, const Graph& graph, std::vector<bool> pinned);

  const ValueIndex& index() const;
  ValueId Current(ValueId value) const;
  std::vector<OpId> LastReaders() const;
  bool Stays(OpId op, const std::vector<OpId>& last_readers) const;

  // The graph with `replacements` and `constants`, less what nothing needs, or
  // nothing if it would be the same. `origins` gets the old id of each op.
  std::optional<Graph> Pruned(std::vector<OpId>& origins) const;

  Workshop& workshop;
  const Graph& graph;
  std::vector<bool> pinned;     // By op.
  std::vector<bool> pure;       // By value.
  std::vector<OpId> producers;  // By value.

  absl::flat_hash_map<ValueId, ValueId> replacements;
  absl::flat_hash_map<ValueId, Array> constants;  // The graph's own too.
  bool has_new_arrays = false;

  std::vector<Splice> splices;
  absl::flat_hash_set<ValueId> spliced;  // The values that they replace.
  // What each input of the workshop stands for, and the other way round.
  absl::flat_hash_map<ValueId, ValueId> read_values;
  absl::flat_hash_map<ValueId, Tensor> read_tensors;

 private:
  mutable std::optional<ValueIndex> index_;
};

}  // namespace sluice::internal

#endif  // SLUICE_TRANSFORMS_INTERNAL_EDITS_H_
