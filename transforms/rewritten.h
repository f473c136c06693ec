// Rewriting for Sluice's own stages, which must be quick and keep the names of
// ops. Every graph is visited and keeps its id, and the pass builds no ops.

#ifndef SLUICE_TRANSFORMS_REWRITTEN_H_
#define SLUICE_TRANSFORMS_REWRITTEN_H_

#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "sluice/ir/program.h"

namespace sluice::transforms {

class Rewriter;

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

#endif  // SLUICE_TRANSFORMS_REWRITTEN_H_
