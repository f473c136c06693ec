// Guards that mark the ops created while they live.
//
// Scopes belong to the thread, not to a builder, so one may be opened anywhere.
// The innermost of each kind applies.

#ifndef SLUICE_OPS_SCOPES_H_
#define SLUICE_OPS_SCOPES_H_

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "sluice/ir/program.h"

namespace sluice {

enum class SequenceMode : uint8_t {
  // After every earlier op of the scope, and before every later one.
  kOrdered,
  // Between the ordered ops on either side, but free among its own kind.
  kUnordered,
  // Gets no edge, and the chain continues across it.
  kPass,
};

// Adds "runs before" edges between ops as they are created. Each graph and each
// execution context has its own chain, which ends with the outermost scope.
class [[nodiscard]] InSequence {
 public:
  explicit InSequence(SequenceMode mode = SequenceMode::kOrdered);
  InSequence(const InSequence&) = delete;
  InSequence& operator=(const InSequence&) = delete;
  ~InSequence();

  // An error if the mode is none of the three. Ops in the scope are then
  // refused with it.
  absl::Status status() const;

 private:
  SequenceMode mode_;
  SequenceMode outer_mode_;
  uint64_t outer_sequence_;
};

// A callable that runs `function` inside an InSequence every time.
template <typename Function>
auto Sequenced(Function function, SequenceMode mode = SequenceMode::kOrdered) {
  return [function = std::move(function),
          mode](auto&&... arguments) mutable -> decltype(auto) {
    const InSequence scope(mode);
    return std::invoke(function,
                       std::forward<decltype(arguments)>(arguments)...);
  };
}

// Sets when the main graph's ops run. The body of a subgraph is not affected:
// it runs when its call site does.
class [[nodiscard]] InContext {
 public:
  explicit InContext(ExecutionContext context);
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();

 private:
  ExecutionContext outer_;
};

// Prefixes the names of ops in listings and messages: "encoder/layer0/Add#7".
// The body of a subgraph starts with no prefix.
class [[nodiscard]] NameScope {
 public:
  explicit NameScope(std::string_view name);
  NameScope(const NameScope&) = delete;
  NameScope& operator=(const NameScope&) = delete;
  ~NameScope();

 private:
  std::string outer_;
};

}  // namespace sluice

#endif  // SLUICE_OPS_SCOPES_H_
