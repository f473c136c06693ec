// Passes from a Program to a Program.
//
// A pass looks at one graph and says what should stand for some of its values.
// The rewriter then builds the new graph, and leaves out the ops and constants
// that nothing needs any more. Inputs, variables, outputs, effects, updates,
// scopes and ordering edges all stay.

#ifndef SLUICE_TRANSFORMS_REWRITER_H_
#define SLUICE_TRANSFORMS_REWRITER_H_

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ir/streams.h"

namespace sluice::transforms {

// The changes to one graph. Ids are always those of the graph as it was.
class Rewriter {
 public:
  Rewriter(const Graph& graph, const Effects& effects);

  const Graph& graph() const { return graph_; }

  // Whether the op stays in any case: it has an effect, an update or an
  // ordering edge.
  bool IsPinned(OpId op) const { return pinned_[op.index()]; }
  // Whether Replace takes it: an op that is not pinned makes it, and no op
  // updates it.
  bool IsReplaceable(ValueId value) const {
    return replaceable_[value.index()];
  }

  // From now on, all that read `value` read something else of its type. `with`
  // must be replaceable too, and made earlier in the same execution context.
  void Replace(ValueId value, ValueId with);
  void Replace(ValueId value, Array constant);

  // What stands for the value now.
  ValueId Current(ValueId value) const;
  // Null unless the value is now a constant.
  const Array* ConstantOf(ValueId value) const;
  // By value: the last op that still needs it. That is past the end for an
  // output, and invalid if none does.
  std::vector<OpId> LastReaders() const;

  // The new graph, or nothing if it would be the same. `origins` gets the old
  // id of each of its ops.
  std::optional<Graph> Finish(std::vector<OpId>& origins) const;

 private:
  bool Stays(OpId op, const std::vector<OpId>& last_readers) const;

  const Graph& graph_;
  std::vector<bool> pinned_;       // By op.
  std::vector<bool> replaceable_;  // By value.
  absl::flat_hash_map<ValueId, ValueId> replacements_;
  absl::flat_hash_map<ValueId, Array> constants_;
};

// A program after a pass, and where its ops came from.
class Rewritten {
 public:
  // Unchanged. `source` must be verified, and outlive this.
  Rewritten(const Program& source)  // NOLINT(google-explicit-constructor)
      : source_(&source) {}
  // Runs `pass` on each graph. The program is copied only if it changes.
  Rewritten(const Program& source, absl::FunctionRef<void(Rewriter&)> pass);

  const Program& source() const { return *source_; }
  const Program& program() const { return changed_ ? *changed_ : *source_; }
  bool changed() const { return changed_.has_value(); }
  Program Take() && {
    return changed_ ? *std::move(changed_) : Program(*source_);
  }

  // The op of the source that an op of the program stands for. Messages and
  // reports speak of that one, since users know no other.
  OpId Origin(GraphId graph, OpId op) const;

 private:
  const Program* source_;
  std::optional<Program> changed_;
  absl::flat_hash_map<GraphId, std::vector<OpId>> origins_;
};

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_REWRITER_H_
