#include "sluice/backends/lowering/checkpoints/checkpoint_loops.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/checkpoints/segmented_loops.h"
#include "sluice/backends/lowering/checkpoints/segments.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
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
    if (op.As<prim::MatMul>() != nullptr) {
      terms = graph.type(op.operands[0]).shape.back();
    } else if (op.As<prim::Conv>() != nullptr) {
      const Shape& weights = graph.type(op.operands[1]).shape;
      terms = ElementCount({weights.begin() + 1, weights.end()});
    }
    cost += kCostOfOp + static_cast<double>(graph.type(made).element_count()) *
                            (kCostOfElement + 2 * static_cast<double>(terms));
  }
  return cost;
}

// A pair of loops anywhere in the program, and what is to become of it.
struct PairChoice {
  const FlatGraph* graph = nullptr;
  LoopPair pair;
  // When it holds bytes, on a clock that ticks at each loop of a pair.
  int32_t begin = 0;
  int32_t end = 0;
  double cost_of_pass = 0;  // For all the runs of its graph.
  std::vector<Segmenting> options;
  int64_t chosen = 0;

  const Segmenting& segmenting() const { return options[chosen]; }
  double Cost(const Segmenting& option) const {
    return cost_of_pass * option.repeated_passes;
  }
};

class Chooser {
 public:
  explicit Chooser(const FlatProgram& program) {
    for (const auto& context : program.contexts) {
      if (context) Collect(context->graph, 1);
    }
  }

  const std::vector<PairChoice>& choices() const { return choices_; }
  int64_t Peak() const { return std::ranges::max(Held()); }

  // Each pair pays one price for its bytes, the lowest that meets the limit.
  // Then each takes back what room is left.
  void Meet(int64_t limit) {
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

 private:
  void Collect(const FlatGraph& graph, double runs) {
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

  static PairChoice Pose(const FlatGraph& graph, LoopPair pair, double runs) {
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

  std::vector<int64_t> Held() const {
    std::vector<int64_t> held(now_ + 1);
    for (const PairChoice& choice : choices_) {
      held[choice.begin] += choice.segmenting().bytes;
      held[choice.end] -= choice.segmenting().bytes;
    }
    std::partial_sum(held.begin(), held.end(), held.begin());
    return held;
  }

  void Charge(double price_of_byte) {
    for (PairChoice& choice : choices_) {
      const auto total = [&](const Segmenting& option) {
        return choice.Cost(option) +
               price_of_byte * static_cast<double>(option.bytes);
      };
      choice.chosen = std::ranges::min_element(choice.options, {}, total) -
                      choice.options.begin();
    }
  }

  std::vector<PairChoice> choices_;
  int32_t now_ = 0;
};

// By the forward loop of each pair that changes.
using Changes = absl::flat_hash_map<const FlatOp*, Segmenting>;

// `graph` starts as a copy of `old`. Bodies come first, as loops copy them.
void Rewrite(const FlatGraph& old, const Changes& changes, FlatGraph& graph,
             Additions& additions) {
  for (int32_t i = 0; i < old.ops.size(); ++i) {
    for (int k = 0; k < old.ops[i].bodies.size(); ++k) {
      Rewrite(old.ops[i].bodies[k].graph, changes, graph.ops[i].bodies[k].graph,
              additions);
    }
  }
  std::vector<std::pair<LoopPair, Segmenting>> pairs;
  for (LoopPair& pair : FindLoopPairs(graph)) {
    const auto change = changes.find(&old.ops[pair.forward]);
    if (change != changes.end())
      pairs.emplace_back(std::move(pair), change->second);
  }
  if (!pairs.empty()) graph = SegmentLoops(std::move(graph), pairs, additions);
}

// A stack's part of the pair's cost follows its bytes.
void Report(const PairChoice& choice, std::vector<RecomputedTensor>& tensors) {
  const LoopPair& pair = choice.pair;
  const FlatOp& loop = choice.graph->ops[pair.forward];
  const FlatGraph& body = loop.bodies[0].graph;
  const std::vector<int32_t> makers = Makers(body);
  for (int i = 0; i < pair.stacks.size(); ++i) {
    ValueId row = pair.rows[i];
    const FlatOp* maker = &loop;
    while (makers[row.index()] != kNoMaker) {
      const FlatOp& op = body.ops[makers[row.index()]];
      if (op.As<prim::Reshape>() == nullptr) {
        maker = &op;
        break;
      }
      row = op.operands[0];
    }
    TensorType type = body.type(row);
    type.shape.insert(type.shape.begin(), pair.count);
    tensors.push_back({.bytes = type.byte_size(),
                       .what = type.ToString(),
                       .made_by = maker->name,
                       .repeats = static_cast<int64_t>(pair.backwards.size()) *
                                  static_cast<int64_t>(std::ceil(
                                      choice.segmenting().repeated_passes /
                                      static_cast<double>(pair.count))),
                       .cost = choice.Cost(choice.segmenting()) *
                               static_cast<double>(type.byte_size()) /
                               static_cast<double>(choice.options[0].bytes)});
  }
}

}  // namespace

int64_t SavedBytes(const FlatProgram& program) {
  return Chooser(program).Peak();
}

std::optional<Checkpointed> CheckpointLoops(const FlatProgram& program,
                                            int64_t saved_bytes_limit,
                                            Additions& additions) {
  Chooser chooser(program);
  if (chooser.Peak() <= saved_bytes_limit) return std::nullopt;
  chooser.Meet(saved_bytes_limit);
  Changes changes;
  std::vector<RecomputedTensor> recomputed;
  for (const PairChoice& choice : chooser.choices()) {
    if (choice.chosen == 0) continue;
    changes[&choice.graph->ops[choice.pair.forward]] = choice.segmenting();
    Report(choice, recomputed);
  }
  if (changes.empty()) return std::nullopt;
  double cost = 0;
  for (const RecomputedTensor& tensor : recomputed) cost += tensor.cost;
  for (RecomputedTensor& tensor : recomputed) tensor.cost /= cost;

  Checkpointed result = {program, std::move(recomputed), chooser.Peak()};
  for (int i = 0; i < program.contexts.size(); ++i) {
    const std::optional<FlatContext>& old = program.contexts[i];
    std::optional<FlatContext>& context = result.program.contexts[i];
    if (old && context) Rewrite(old->graph, changes, context->graph, additions);
  }
  return result;
}

}  // namespace sluice::lowering
