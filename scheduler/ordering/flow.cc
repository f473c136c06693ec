#include "sluice/scheduler/ordering/flow.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <vector>

#include "sluice/scheduler/budget.h"
#include "sluice/scheduler/lists.h"

namespace sluice::scheduler {

int32_t FlowNetwork::AddVertex() {
  excess_.push_back(0);
  return size() - 1;
}

void FlowNetwork::AddArc(int32_t from, int32_t to, int64_t capacity) {
  arcs_.push_back({to, capacity});
  arcs_.push_back({from, 0});
}

std::optional<int64_t> FlowNetwork::Solve(Budget& budget) {
  arcs_from_ = Lists::Collect(size(), [&](auto add) {
    for (int32_t arc = 0; arc < std::ssize(arcs_); ++arc) {
      add(arcs_[arc ^ 1].to, arc);
    }
  });
  const int64_t extent = size() + std::ssize(arcs_);
  while (!budget.spent()) {
    Measure();
    budget.Spend(4 * extent);
    if (active_.empty()) return excess_[kSink];
    int64_t work = 0;
    for (size_t i = 0; i < active_.size() && work < extent; ++i) {
      work += Discharge(active_[i]);
    }
    budget.Spend(4 * work);
  }
  return std::nullopt;
}

void FlowNetwork::Measure() {
  height_.assign(size(), size());
  height_[kSink] = 0;
  active_ = {kSink};
  for (size_t i = 0; i < active_.size(); ++i) {
    const int32_t vertex = active_[i];
    for (int32_t arc : arcs_from_[vertex]) {
      const int32_t other = arcs_[arc].to;
      if (arcs_[arc ^ 1].residual == 0 || height_[other] < size()) continue;
      height_[other] = height_[vertex] + 1;
      active_.push_back(other);
    }
  }
  std::erase_if(active_,
                [&](int32_t v) { return v == kSink || excess_[v] == 0; });
  std::ranges::reverse(active_);
}

int64_t FlowNetwork::Discharge(int32_t vertex) {
  int32_t lowest = size();
  int64_t work = 2;
  for (int32_t index : arcs_from_[vertex]) {
    ++work;
    Arc& arc = arcs_[index];
    if (arc.residual == 0) continue;
    if (height_[arc.to] >= height_[vertex]) {
      lowest = std::min(lowest, height_[arc.to]);
      continue;
    }
    const int64_t amount = std::min(arc.residual, excess_[vertex]);
    if (excess_[arc.to] == 0 && arc.to != kSink) active_.push_back(arc.to);
    arc.residual -= amount;
    arcs_[index ^ 1].residual += amount;
    excess_[arc.to] += amount;
    excess_[vertex] -= amount;
    if (excess_[vertex] == 0) return work;
  }
  height_[vertex] = std::min(lowest + 1, size());
  if (height_[vertex] < size()) active_.push_back(vertex);
  return work;
}

}  // namespace sluice::scheduler
