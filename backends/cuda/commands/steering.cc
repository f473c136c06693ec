#include "sluice/backends/cuda/commands/steering.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <variant>
#include <vector>

#include "sluice/backends/cuda/commands/command.h"
#include "sluice/backends/cuda/kernels/kernel.h"
#include "sluice/backends/cuda/kernels/shapes/control.h"
#include "sluice/backends/cuda/launching/mailbox.h"

namespace sluice::cuda {
namespace {

using Positions = std::vector<int32_t>;

bool DoesNothing(const Routine& routine) {
  return std::ranges::all_of(routine, &Command::is_barrier);
}

int32_t Push(Routine& routine, Command command) {
  routine.push_back(std::move(command));
  return static_cast<int32_t>(routine.size()) - 1;
}

// Moves the small commands that nothing waits for to the end, next to the
// loop's test. One of them is usually the condition.
Routine WithSmallLeavesLast(Routine body) {
  std::vector<bool> stays(body.size());
  for (int32_t i = 0; i < body.size(); ++i) {
    const auto* calls = std::get_if<KernelCalls>(&body[i].action);
    stays[i] =
        calls == nullptr || calls->size() != 1 || calls->front().blocks > 1;
    for (const int32_t earlier : body[i].after) stays[earlier] = true;
  }
  Routine sorted;
  Positions moved(body.size());
  for (const bool staying : {true, false}) {
    for (int32_t i = 0; i < body.size(); ++i) {
      if (stays[i] != staying) continue;
      for (int32_t& earlier : body[i].after) earlier = moved[earlier];
      moved[i] = Push(sorted, std::move(body[i]));
    }
  }
  return sorted;
}

class Steerer {
 public:
  Steerer(const MailboxLayout& mailbox, Functions& functions)
      : mailbox_(mailbox), functions_(functions) {}

  // Everything follows `opening`.
  Routine Steer(Routine plain, KernelCalls opening = {}) {
    Routine steered;
    Positions start;
    if (!opening.empty())
      start = {Push(steered, {std::move(opening), {}, "feed"})};
    std::vector<Branch*> decides(plain.size());
    for (Command& command : plain) {
      auto* branch = std::get_if<Branch>(&command.action);
      if (branch != nullptr && branch->decided_by)
        decides[*branch->decided_by] = branch;
    }

    Positions moved(plain.size());
    int32_t last_set =
        -1;  // The command that ends when every handle so far is set.
    const auto set = [&](KernelCall call, Positions after) {
      if (last_set >= 0) after.push_back(last_set);
      last_set = Push(steered,
                      {KernelCalls{std::move(call)}, std::move(after), "test"});
    };
    for (int32_t i = 0; i < plain.size(); ++i) {
      Command& command = plain[i];
      for (int32_t& earlier : command.after) earlier = moved[earlier];
      if (command.after.empty()) command.after = start;
      bool sets_inside = false;
      if (auto* branch = std::get_if<Branch>(&command.action)) {
        if (!branch->decided_by) set(NewTest(*branch), command.after);
        command.after.push_back(last_set);
        const int32_t before = handle_count_;
        SteerBodies(*branch);
        sets_inside = handle_count_ > before;
      } else if (auto* loop = std::get_if<Loop>(&command.action)) {
        loop->handle = {handle_count_++};
        set(Test(*loop, /*is_first=*/true), command.after);
        command.after = {last_set};
        SteerBody(*loop);
        sets_inside = true;
      } else if (auto* transfer = std::get_if<Transfer>(&command.action)) {
        command.action = Asking(std::move(*transfer));
      }
      moved[i] = Push(steered, std::move(command));
      if (sets_inside) last_set = moved[i];
      if (decides[i] != nullptr) set(NewTest(*decides[i]), {moved[i]});
    }
    return steered;
  }

 private:
  KernelCall OneThread(Kernel kernel, std::vector<Parameter> parameters) {
    return {.function = functions_.Generated(std::move(kernel)),
            .parameters = std::move(parameters)};
  }

  KernelCall NewTest(Branch& branch) {
    branch.handle = {handle_count_++};
    return OneThread(branch.is_switch ? SwitchKernel(branch.routines.size())
                                      : BranchKernel(),
                     {{branch.handle}, {branch.selector}});
  }

  void SteerBodies(Branch& branch) {
    // A body must hold a kernel, but an If's second may be left out.
    if (!branch.is_switch && DoesNothing(branch.routines.back()))
      branch.routines.pop_back();
    for (Routine& routine : branch.routines) {
      if (DoesNothing(routine))
        routine = {{KernelCalls{OneThread(NoOpKernel(), {})}, {}, "nothing"}};
      routine = Steer(std::move(routine));
    }
  }

  KernelCall Test(const Loop& loop, bool is_first) {
    constexpr Word kNull = uint64_t{0};
    const Word max_trips = static_cast<uint64_t>(loop.max_trips.value_or(0));
    if (loop.numbers_slice != nullptr) {
      return OneThread(SliceTestKernel(is_first),
                       {{loop.handle}, {loop.counter}, {max_trips}});
    }
    return OneThread(
        LoopTestKernel({.is_first = is_first,
                        .has_condition = loop.condition.has_value(),
                        .has_limit = loop.max_trips.has_value(),
                        .has_feeds = loop.feed.request != 0}),
        {{loop.handle},
         {loop.condition ? *loop.condition : kNull},
         {loop.max_trips ? loop.counter : kNull},
         {max_trips},
         {lowering::Address{mailbox_.watched}},
         {lowering::Address{mailbox_.buffer}},
         {static_cast<uint64_t>(loop.level)},
         {uint64_t{loop.feed.request}}});
  }

  void SteerBody(Loop& loop) {
    loop.body = WithSmallLeavesLast(
        Steer(std::move(loop.body), std::exchange(loop.feed.after, {})));
    Push(loop.body, {KernelCalls{Test(loop, /*is_first=*/false)},
                     Leaves(loop.body), "test"});
  }

  KernelCalls Asking(Transfer transfer) {
    KernelCalls calls = std::move(transfer.before);
    calls.push_back(OneThread(
        AskKernel(),
        {{lowering::Address{mailbox_.buffer}}, {uint64_t{transfer.request}}}));
    calls.insert(calls.end(), transfer.after.begin(), transfer.after.end());
    return calls;
  }

  const MailboxLayout& mailbox_;
  Functions& functions_;
  int32_t handle_count_ = 0;
};

}  // namespace

Routine Steered(Routine routine, const MailboxLayout& mailbox,
                Functions& functions) {
  return Steerer(mailbox, functions).Steer(std::move(routine));
}

}  // namespace sluice::cuda
