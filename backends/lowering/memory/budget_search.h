// Shares a memory budget out among nested blocks.
//
// A body is arranged before the block that holds it, so it cannot know how much
// of the budget that block needs beside it. The memory stage is therefore run
// in passes, each of which gives every block an allowance learnt from the last.
// The last pass recomputes as much as it can, whatever the budget. So the least
// arena that a refusal names is always met.

#ifndef SLUICE_BACKENDS_LOWERING_MEMORY_BUDGET_SEARCH_H_
#define SLUICE_BACKENDS_LOWERING_MEMORY_BUDGET_SEARCH_H_

#include <cstdint>
#include <vector>

#include "sluice/backends/lowering/memory/placement.h"

namespace sluice::lowering {

class BudgetSearch {
 public:
  explicit BudgetSearch(int64_t budget) : budget_(budget) {}

  // Prepares a pass after one that missed the budget, unless none could help.
  bool NextPass(const std::vector<BlockUsage>& usages);

  // For that pass, by Draft::number.
  const std::vector<int64_t>& allowances() const { return allowances_; }

 private:
  int64_t budget_;
  int pass_ = 0;  // The first recomputes nothing.
  std::vector<int64_t> allowances_;
};

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_MEMORY_BUDGET_SEARCH_H_
