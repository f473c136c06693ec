#include "sluice/backends/lowering/memory/fetch_ahead.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <set>
#include <variant>
#include <vector>

namespace sluice::lowering {

std::optional<std::vector<scheduler::Lifetime>> LifetimesFetchingAhead(
    const Draft& draft, const scheduler::Problem& problem,
    const std::vector<int32_t>& order) {
  const auto is_fetch = [&](int32_t node) {
    return std::holds_alternative<FetchStep>(draft.steps[node].work);
  };
  if (std::ranges::none_of(order, is_fetch)) return std::nullopt;
  std::vector<scheduler::Lifetime> lifetimes =
      scheduler::Lifetimes(problem, order);
  std::vector<scheduler::Lifetime*> copies;
  std::set<int64_t> last_uses;
  for (scheduler::Lifetime& lifetime : lifetimes) {
    if (lifetime.begin == lifetime.end || !is_fetch(order[lifetime.begin]))
      continue;
    copies.push_back(&lifetime);
    last_uses.insert(lifetime.end - 1);
  }
  bool is_changed = false;
  for (scheduler::Lifetime* copy : copies) {
    auto use = last_uses.lower_bound(copy->begin);
    if (use == last_uses.begin()) continue;
    copy->begin = *--use;
    is_changed = true;
  }
  if (!is_changed) return std::nullopt;
  return lifetimes;
}

}  // namespace sluice::lowering
