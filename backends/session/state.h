// What one Session holds, and the calls that take its turn.

#ifndef SLUICE_BACKENDS_SESSION_STATE_H_
#define SLUICE_BACKENDS_SESSION_STATE_H_

#include <atomic>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "sluice/backends/collectives/vote.h"
#include "sluice/backends/session.h"
#include "sluice/backends/session/family/family_runner.h"
#include "sluice/backends/session/instance.h"
#include "sluice/backends/session/replicas/replica.h"
#include "sluice/backends/session/shared_session.h"
#include "sluice/ir/status_macros.h"

namespace sluice {

struct Session::State {
  using Listed = std::optional<absl::Span<const std::string>>;

  static absl::StatusOr<Session> Start(SharedSession::Created created,
                                       const std::optional<BufferView>& arena);

  State(std::shared_ptr<const SharedSession> common,
        const std::optional<BufferView>& arena);

  // Does `work` once no other call is under way.
  absl::Status InTurn(absl::FunctionRef<absl::Status()> work);

  // The same for work that gives a value.
  template <typename T>
  absl::StatusOr<T> GetInTurn(absl::FunctionRef<absl::StatusOr<T>()> work) {
    absl::StatusOr<T> result;
    SLUICE_RETURN_IF_ERROR(InTurn([&] { return (result = work()).status(); }));
    return result;
  }

  // For such work.
  absl::Status Write(const std::string& variable, const Array& value);
  absl::StatusOr<Session> Fork(const std::optional<BufferView>& arena);

  // For a call of Run or RunInto, which the other replicas may be making too.
  absl::Status RunWithPeers(const RunOptions& options,
                            absl::FunctionRef<absl::Status()> run);
  absl::Status Run(absl::Span<const NamedArray> inputs,
                   const RunOptions& options, std::vector<NamedArray>& results);
  absl::Status RunInto(absl::Span<const BufferView> inputs,
                       absl::Span<const BufferView> outputs,
                       const RunOptions& options);

  // All the variables, or those that are `listed`. Load returns their names.
  absl::Status Save(const std::filesystem::path& path, Listed listed);
  absl::StatusOr<std::vector<std::string>> Load(
      const std::filesystem::path& path, Listed listed);

  CachedRuns* caches() { return family ? family->caches() : nullptr; }

  std::shared_ptr<const SharedSession> shared;  // Outlives the instance.
  Instance instance;
  std::unique_ptr<Replica> replica;  // If there are others.
  std::optional<FamilyRunner> family;

 private:
  // The contents of its variables are undefined.
  static absl::StatusOr<std::unique_ptr<State>> Allocate(
      std::shared_ptr<const SharedSession> shared,
      const std::optional<BufferView>& arena);
  static Session Finish(std::unique_ptr<State> state);

  absl::Status RunInTurn(absl::FunctionRef<absl::Status()> run);
  absl::Status WithPeers(collectives::Occasion occasion,
                         absl::FunctionRef<absl::Status()> work);
  absl::Status CheckOutputs(absl::Span<const NamedType> input_ports,
                            absl::Span<const BufferView> inputs,
                            absl::Span<const NamedType> ports,
                            absl::Span<const BufferView> outputs) const;

  std::mutex mutex_;
  std::atomic<std::thread::id> holder_;  // Of the mutex.
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_STATE_H_
