#include "sluice/backends/cuda/commands/chaining.h"

#include <algorithm>
#include <bitset>
#include <cstdint>
#include <functional>
#include <utility>
#include <variant>
#include <vector>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/kernels/shapes/chain.h"

namespace sluice::cuda {
namespace {

// Builds the new routine. Its last call stays open for more links.
class Chainer {
 public:
  explicit Chainer(Functions& functions) : functions_(functions) {}

  // Returns the position of the command that now holds it.
  int32_t Add(Command command) {
    auto* calls = std::get_if<KernelCalls>(&command.action);
    // Neighbours in a topological order can always be joined without a cycle.
    if (calls != nullptr && calls->size() == 1 && !chain_.empty() &&
        Fits(calls->front())) {
      Command& open = routine_.back();
      std::erase(command.after, last());
      open.after.insert(open.after.end(), command.after.begin(),
                        command.after.end());
      absl::StrAppend(&open.name, ", ", command.name);
      Link(calls->front());
      return last();
    }
    Close();
    routine_.push_back(std::move(command));
    calls = std::get_if<KernelCalls>(&routine_.back().action);
    if (calls != nullptr && !calls->empty() && Fits(calls->back())) {
      chain_.Add(calls->back().function->kernel);
    }
    return last();
  }

  Routine Finish() && {
    Close();
    return std::move(routine_);
  }

 private:
  int32_t last() const { return static_cast<int32_t>(routine_.size()) - 1; }
  KernelCall& open_call() {
    return std::get<KernelCalls>(routine_.back().action).back();
  }

  bool Fits(const KernelCall& call) const {
    return !call.function->is_users &&
           chain_.Takes(call.function->kernel, call.blocks);
  }

  void Link(const KernelCall& call) {
    chain_.Add(call.function->kernel);
    KernelCall& open = open_call();
    open.threads = std::max(open.threads, call.threads);
    open.parameters.insert(open.parameters.end(), call.parameters.begin(),
                           call.parameters.end());
  }

  void Close() {
    if (chain_.empty()) return;
    open_call().function =
        functions_.Generated(std::exchange(chain_, {}).Joined());
  }

  Functions& functions_;
  Routine routine_;
  Chain chain_;
};

// The driver gives each further edge a wait of its own. Only paths through the
// last few commands are looked for, which keeps this linear.
void DropImpliedEdges(Routine& routine) {
  constexpr int32_t kWindow = 256;
  // By command: bit d is set if it follows the command d places before it.
  std::vector<std::bitset<kWindow>> follows(routine.size());
  for (int32_t i = 0; i < routine.size(); ++i) {
    std::vector<int32_t> all = std::exchange(routine[i].after, {});
    std::ranges::sort(all, std::greater());
    all.erase(std::ranges::unique(all).begin(), all.end());
    for (const int32_t earlier : all) {
      const int32_t distance = i - earlier;
      if (distance < kWindow) {
        if (follows[i][distance]) continue;
        follows[i] |= follows[earlier] << distance;
        follows[i][distance] = true;
      }
      routine[i].after.push_back(earlier);
    }
  }
}

}  // namespace

Routine Chained(Routine routine, Functions& functions) {
  // A wider barrier stays, since it keeps the number of edges linear.
  constexpr int kMostForwarded = 8;
  Chainer chainer(functions);
  // By command: what to wait for in its place.
  std::vector<std::vector<int32_t>> moved;
  for (Command& command : routine) {
    for (Routine* body : command.bodies()) {
      *body = Chained(std::move(*body), functions);
    }
    for (const int32_t earlier : std::exchange(command.after, {})) {
      command.after.insert(command.after.end(), moved[earlier].begin(),
                           moved[earlier].end());
    }
    if (command.is_barrier() && command.after.size() <= kMostForwarded) {
      moved.push_back(std::move(command.after));
    } else {
      moved.push_back({chainer.Add(std::move(command))});
    }
  }
  Routine chained = std::move(chainer).Finish();
  DropImpliedEdges(chained);
  return chained;
}

}  // namespace sluice::cuda
