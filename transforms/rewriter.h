// Passes from a Program to a Program.
//
// A pass looks at one graph, and says what should stand for some of its values:
//
//   Rewrite(program, [](Rewriter& r) {
//     ValueId x;
//     for (const Op& op : r.graph().ops) {
//       if (r.Match(op, {kMul, {&x, {kSigmoid, {&x}}}}))
//         r.Replace(op.results[0], Silu(r.Read(x)));
//     }
//   });
//
// The graph stays as it is meanwhile, and ids are always those that it has. The
// rewriter keeps its first error, as a builder does.

#ifndef SLUICE_TRANSFORMS_REWRITER_H_
#define SLUICE_TRANSFORMS_REWRITER_H_

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/ir/array.h"
#include "sluice/ir/program.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/tensor.h"
#include "sluice/transforms/pattern.h"  // IWYU pragma: export

namespace sluice::internal {
struct Edits;
}  // namespace sluice::internal

namespace sluice::transforms {

class Rewriter {
 public:
  explicit Rewriter(internal::Edits& edits) : edits_(edits) {}
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  // Looking. An Op must be one of graph().ops, and no copy.

  const Program& program() const;
  const Graph& graph() const;
  OpId IdOf(const Op& op) const;

  // Invalid for an input, a variable or a constant.
  OpId Producer(ValueId value) const;
  // The ops that read it, ascending. It may be an output too.
  absl::Span<const OpId> Users(ValueId value) const;
  // Of an input, a variable or a constant. Otherwise it is empty.
  std::string_view NameOf(ValueId value) const;
  // The composite that the op calls, or null.
  const Composite* CompositeOf(const Op& op) const;
  // Whether the op stays though nothing reads it: it has an effect, an update
  // or an ordering edge.
  bool IsPinned(OpId op) const;
  // Whether an op that is not pinned makes it, and no op updates it.
  bool IsPure(ValueId value) const;
  // Ops that work in place never match.
  bool Match(const Op& op, const Pattern& pattern) const;

  // These three know of the pure values that were replaced by others, or by
  // arrays.

  ValueId ReplacementOf(ValueId value) const;
  // Null unless the value is a constant.
  const Array* ConstantOf(ValueId value) const;
  // By value: the last op that needs it. That is past the end for an output,
  // and invalid if none does.
  std::vector<OpId> LastReaders() const;

  // Changing.

  // For new constants, variables and subgraphs. The last two serve every graph
  // of the program: a variable is passed down to the graphs that read it.
  Builder& builder();
  // The value, to build new ops with. They may not update it, or a variable.
  Tensor Read(ValueId value);

  // All that read `value` read something else of its type. For a Tensor, the
  // ops that have been built and not yet placed go beside the op that makes
  // `value`, and take on its scope, context and ordering edges.
  void Replace(ValueId value, const Tensor& with);
  void Replace(ValueId value, ValueId with);
  // A constant keeps its name.
  void Replace(ValueId value, Array with);

  // These place such ops and replace nothing, as for a Send.
  void InsertBefore(const Op& op);
  void InsertAfter(const Op& op);
  void InsertAtEnd();

  // Makes Rewrite return this, unless it is success or an error came before.
  void Fail(const absl::Status& status);

 private:
  internal::Edits& edits_;
};

// Runs `pass` on the main graph and the subgraphs that it runs, callees first,
// and then on each entry point. A composite counts as one op. The result is
// verified, and has no op, constant or graph that nothing needs. Its inputs,
// outputs, variables, effects, updates and order are kept.
absl::StatusOr<Program> Rewrite(const Program& program,
                                absl::FunctionRef<void(Rewriter&)> pass);

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_REWRITER_H_
