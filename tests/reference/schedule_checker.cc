#include "sluice/tests/reference/schedule_checker.h"

#include <algorithm>
#include <cstdint>
#include <set>
#include <vector>

#include "sluice/ir/errors.h"

namespace sluice::reference {
namespace {

bool Has(const std::vector<ValueId>& values, ValueId value) {
  return std::find(values.begin(), values.end(), value) != values.end();
}

bool Updates(const Op& op, ValueId value) {
  return std::ranges::any_of(
      op.updates, [&](int32_t slot) { return op.operands[slot] == value; });
}

bool MustPrecede(const Op& first, const Op& second) {
  return first.context < second.context ||
         std::ranges::any_of(
             first.results,
             [&](ValueId value) { return Has(second.operands, value); }) ||
         std::ranges::any_of(
             first.operands,
             [&](ValueId value) { return Updates(second, value); });
}

// The steps over which a tensor is live.
struct Life {
  void Touch(int step) {
    first = std::min(first, step);
    last = std::max(last, step);
  }

  int64_t bytes = 0;
  int first = INT32_MAX;
  int last = -1;
};

}  // namespace

absl::Status CheckOrder(const Graph& graph, const std::vector<OpId>& order) {
  std::vector<OpId> all;
  all.reserve(graph.ops.size());
  for (int i = 0; i < graph.ops.size(); ++i) all.emplace_back(i);
  if (!std::ranges::is_permutation(order, all)) {
    return FailedPrecondition("the order does not list each op once");
  }
  const std::set<OrderingEdge> edges(graph.edges.begin(), graph.edges.end());
  for (int later = 0; later < order.size(); ++later) {
    for (int earlier = 0; earlier < later; ++earlier) {
      if (edges.contains({order[later], order[earlier]}) ||
          MustPrecede(graph.op(order[later]), graph.op(order[earlier]))) {
        return FailedPrecondition(graph.OpName(order[later]), " must precede ",
                                  graph.OpName(order[earlier]));
      }
    }
  }
  return absl::OkStatus();
}

int64_t PeakBytes(const Graph& graph, const std::vector<OpId>& order,
                  const std::vector<int64_t>& callee_peaks) {
  const int end = static_cast<int>(order.size()) - 1;
  // Inputs and variables share the first, which weighs nothing.
  std::vector<Life> lives(1);
  std::vector<size_t> life_of(graph.values.size());
  auto create = [&](ValueId value) -> Life& {
    life_of[value.index()] = lives.size();
    return lives.emplace_back(Life{graph.type(value).byte_size()});
  };
  for (const Graph::Data& constant : graph.constants) create(constant.value);
  std::set<ValueId> outputs;
  for (const Graph::Output& output : graph.outputs)
    outputs.insert(output.value);

  std::set<ValueId> loaded;
  for (int step = 0; step <= end; ++step) {
    const Op& op = graph.op(order[step]);
    const bool loads = op.context == ExecutionContext::kLoadWeights;
    for (ValueId operand : op.operands) {
      Life& life = lives[life_of[operand.index()]];
      life.Touch(step);
      if (!loads && loaded.contains(operand)) life.Touch(end);
    }
    if (loads) loaded.insert(op.results.begin(), op.results.end());
    for (int i = 0; i < op.results.size() - op.updates.size(); ++i) {
      create(op.results[i]).Touch(step);
    }
    for (int i = 0; i < op.updates.size(); ++i) {
      const ValueId old = op.operands[op.updates[i]];
      life_of[op.updated(i).index()] = life_of[old.index()];
      // An output is copied before it is overwritten.
      if (outputs.erase(old) > 0) {
        lives.push_back({graph.type(old).byte_size(), step, end});
      }
    }
    Life& body = lives.emplace_back(Life{0, step, step});
    for (GraphId callee : op.primitive.callees()) {
      body.bytes = std::max(body.bytes, callee_peaks[callee.index()]);
    }
  }
  for (ValueId output : outputs) {
    Life& life = lives[life_of[output.index()]];
    if (life.last >= 0) life.Touch(end);
  }

  int64_t peak = 0;
  for (int step = 0; step <= end; ++step) {
    int64_t live = 0;
    for (const Life& life : lives) {
      if (life.first <= step && step <= life.last) live += life.bytes;
    }
    peak = std::max(peak, live);
  }
  return peak;
}

}  // namespace sluice::reference
