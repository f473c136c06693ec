#include "sluice/ops/scopes.h"

#include <atomic>
#include <cstdint>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "sluice/ir/errors.h"
#include "sluice/ops/internal/state.h"

namespace sluice {

using internal::ThreadScopes;

internal::Scopes& internal::ThreadScopes() {
  thread_local Scopes scopes;
  return scopes;
}

absl::Status internal::CheckMode(SequenceMode mode) {
  if (mode <= SequenceMode::kPass) return absl::OkStatus();
  return InvalidArgument(
      "the mode of an ordering scope must be kOrdered, kUnordered or kPass, ",
      "not ", static_cast<int>(mode));
}

InSequence::InSequence(SequenceMode mode)
    : mode_(mode),
      outer_mode_(std::exchange(ThreadScopes().mode, mode)),
      outer_sequence_(ThreadScopes().sequence) {
  // Unique across threads, since a builder may be handed from one to another.
  static std::atomic<uint64_t> sequences = 0;
  if (outer_sequence_ == 0) ThreadScopes().sequence = ++sequences;
}

InSequence::~InSequence() {
  ThreadScopes().mode = outer_mode_;
  ThreadScopes().sequence = outer_sequence_;
}

absl::Status InSequence::status() const { return internal::CheckMode(mode_); }

InContext::InContext(ExecutionContext context)
    : outer_(std::exchange(ThreadScopes().context, context)) {}

InContext::~InContext() { ThreadScopes().context = outer_; }

NameScope::NameScope(std::string_view name) : outer_(ThreadScopes().name) {
  const bool needs_slash = !outer_.empty() && !name.empty();
  absl::StrAppend(&ThreadScopes().name, needs_slash ? "/" : "", name);
}

NameScope::~NameScope() { ThreadScopes().name = std::move(outer_); }

}  // namespace sluice
