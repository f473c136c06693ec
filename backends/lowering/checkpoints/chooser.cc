#include "sluice/backends/lowering/checkpoints/chooser.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Keeps the product of nested loops' counts finite.
constexpr double kMostRuns = 1e30;

double RunsOfBodies(const FlatOp& op) {
  const auto* repeat = op.As<prim::Repeat>();
  return repeat != nullptr ? static_cast<double>(repeat->count) : 1;
}

// Only weighs one loop against another, before there are steps to estimate.
double RoughCost(const FlatGraph& graph) {
  constexpr double kCostOfOp = 5'000;
  constexpr double kCostOfElement = 16;
  double cost = 1;
  for (const FlatOp& op : graph.ops) {
    for (const FlatBody& body : op.bodies)
      cost += std::min(RunsOfBodies(op) * RoughCost(body.graph), kMostRuns);
    if (op.source == nullptr || op.results.empty()) continue;
    // An update writes only its second operand.
    const ValueId made =
        op.traits.parts == Parts::kSecond ? op.operands[1] : op.results[0];
    int64_t terms = 0;
    if (op.As<prim::Conv>() != nullptr) {
      const Shape& weights = graph.type(op.operands[1]).shape;
      terms = ElementCount({weights.begin() + 1, weights.end()});
    } else if (op.traits.is_product) {
      terms = graph.type(op.operands[0]).shape.back();
    }
    cost += kCostOfOp + static_cast<double>(graph.type(made).element_count()) *
                            (kCostOfElement + 2 * static_cast<double>(terms));
  }
  return cost;
}

PairChoice Pose(const FlatGraph& graph, LoopPair pair, double runs) {
  const auto bytes_of = [&](const std::vector<Carry>& carries) {
    int64_t bytes = 0;
    for (const Carry& each : carries)
      bytes += graph.type(each.result).byte_size();
    return bytes;
  };
  std::vector<Segmenting> options =
      Segmentings(pair.count, bytes_of(pair.stacks) / pair.count,
                  bytes_of(pair.state.carries));
  if (pair.backwards.size() > 1) {
    // A backward loop works on copies of what a later one still needs.
    const int64_t whole = options[0].bytes;
    std::erase_if(options, [&](const Segmenting& option) {
      return option.bytes < whole && option.bytes >= whole / 2;
    });
    for (int i = 1; i < options.size(); ++i) options[i].bytes *= 2;
  }
  const double cost = runs * static_cast<double>(pair.backwards.size()) *
                      RoughCost(graph.ops[pair.forward].bodies[0].graph);
  return {.graph = &graph,
          .pair = std::move(pair),
          .cost_of_pass = cost,
          .options = std::move(options)};
}

}  // namespace

Chooser::Chooser(const FlatProgram& program) {
  for (const auto& context : program.contexts) {
    if (context) Collect(context->graph, 1);
  }
}

int64_t Chooser::Peak() const { return std::ranges::max(Held()); }

// Each pair pays one price for its bytes, the lowest that meets the limit.
// Then each takes back what room is left.
void Chooser::Meet(int64_t limit) {
  constexpr int kHalvings = 30;
  double low = -100;
  double high = 400;
  Charge(std::exp2(high));
  limit = std::max(limit, Peak());
  for (int i = 0; i < kHalvings; ++i) {
    const double middle = std::midpoint(low, high);
    Charge(std::exp2(middle));
    (Peak() <= limit ? high : low) = middle;
  }
  Charge(std::exp2(high));

  std::vector<int64_t> held = Held();
  for (PairChoice& choice : choices_) {
    const auto begin = held.begin() + choice.begin;
    const auto end = held.begin() + choice.end;
    const int64_t before = choice.segmenting().bytes;
    const int64_t room = before + (limit - *std::max_element(begin, end));
    while (choice.chosen > 0 &&
           choice.options[choice.chosen - 1].bytes <= room) {
      --choice.chosen;
    }
    for (auto at = begin; at != end; ++at)
      *at += choice.segmenting().bytes - before;
  }
}

void Chooser::Collect(const FlatGraph& graph, double runs) {
  absl::flat_hash_map<int32_t, int64_t> choice_of;  // By op.
  for (LoopPair& pair : FindLoopPairs(graph)) {
    choice_of[pair.forward] = std::ssize(choices_);
    choice_of[pair.backwards.back()] = std::ssize(choices_);
    choices_.push_back(Pose(graph, std::move(pair), runs));
  }
  for (int32_t i = 0; i < graph.ops.size(); ++i) {
    const FlatOp& op = graph.ops[i];
    const int32_t begin = now_;
    for (const FlatBody& body : op.bodies)
      Collect(body.graph, std::min(runs * RunsOfBodies(op), kMostRuns));
    const auto found = choice_of.find(i);
    if (found == choice_of.end()) continue;
    PairChoice& choice = choices_[found->second];
    if (i == choice.pair.forward) choice.begin = begin;
    choice.end = ++now_;
  }
}

std::vector<int64_t> Chooser::Held() const {
  std::vector<int64_t> held(now_ + 1);
  for (const PairChoice& choice : choices_) {
    held[choice.begin] += choice.segmenting().bytes;
    held[choice.end] -= choice.segmenting().bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  return held;
}

void Chooser::Charge(double price_of_byte) {
  for (PairChoice& choice : choices_) {
    const auto total = [&](const Segmenting& option) {
      return choice.Cost(option) +
             price_of_byte * static_cast<double>(option.bytes);
    };
    choice.chosen = std::ranges::min_element(choice.options, {}, total) -
                    choice.options.begin();
  }
}

}  // namespace sluice::lowering
