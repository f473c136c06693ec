#include "sluice/backends/lowering/checkpoints/checkpoint_loops.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/backends/lowering/checkpoints/chooser.h"
#include "sluice/backends/lowering/checkpoints/loop_pairs.h"
#include "sluice/backends/lowering/checkpoints/loop_writing.h"
#include "sluice/backends/lowering/checkpoints/redone_passes.h"
#include "sluice/backends/lowering/checkpoints/segmented_loops.h"
#include "sluice/backends/lowering/graph/dead_ops.h"

namespace sluice::lowering {
namespace {

// What is to become of some pairs of a program.
class Changes {
 public:
  explicit Changes(Additions& additions) : additions_(additions) {}

  bool empty() const { return by_forward_.empty(); }

  // With no segmenting, each pass is redone within its backward pass.
  void Add(const PairChoice& choice, std::optional<Segmenting> segmenting) {
    by_forward_[&choice.graph->ops[choice.pair.forward]] = segmenting;
    Report(choice, segmenting ? segmenting->repeated_passes
                              : static_cast<double>(choice.pair.count));
  }

  // The costs are as PairChoice counts.
  Checkpointed Apply(const FlatProgram& program) && {
    Checkpointed result = {program, std::move(recomputed_)};
    for (int i = 0; i < program.contexts.size(); ++i) {
      const std::optional<FlatContext>& old = program.contexts[i];
      std::optional<FlatContext>& context = result.program.contexts[i];
      if (old && context) Rewrite(old->graph, context->graph);
    }
    return result;
  }

 private:
  // A stack's part of the pair's cost follows its bytes.
  void Report(const PairChoice& choice, double repeated_passes) {
    const LoopPair& pair = choice.pair;
    const FlatOp& loop = choice.graph->ops[pair.forward];
    const FlatGraph& body = loop.bodies[0].graph;
    const std::vector<int32_t> makers = Makers(body);
    const auto runs = static_cast<int64_t>(
        std::ceil(repeated_passes / static_cast<double>(pair.count)));
    for (const ValueId saved : pair.saved) {
      const int32_t maker = makers[saved.index()];
      TensorType type = body.type(saved);
      type.shape.insert(type.shape.begin(), pair.count);
      recomputed_.push_back(
          {.bytes = type.byte_size(),
           .what = type.ToString(),
           .made_by = (maker != kNoMaker ? body.ops[maker] : loop).name,
           .repeats = runs * std::ssize(pair.backwards),
           .cost = choice.cost_of_pass * repeated_passes *
                   static_cast<double>(type.byte_size()) /
                   static_cast<double>(choice.options[0].bytes)});
    }
  }

  // `graph` starts as a copy of `old`. Bodies come first, as loops copy them.
  void Rewrite(const FlatGraph& old, FlatGraph& graph) {
    for (int32_t i = 0; i < old.ops.size(); ++i) {
      for (int k = 0; k < old.ops[i].bodies.size(); ++k)
        Rewrite(old.ops[i].bodies[k].graph, graph.ops[i].bodies[k].graph);
    }
    const std::vector<LoopPair> pairs = FindLoopPairs(graph);
    absl::flat_hash_map<int32_t, std::unique_ptr<PairWriter>> forwards;
    absl::flat_hash_map<int32_t, PairWriter*> backwards;
    for (const LoopPair& pair : pairs) {
      const auto change = by_forward_.find(&old.ops[pair.forward]);
      if (change == by_forward_.end()) continue;
      const std::optional<Segmenting>& segmenting = change->second;
      const auto& writer = forwards[pair.forward] =
          segmenting ? SegmentedLoops(graph, pair, *segmenting, additions_)
                     : RedonePasses(graph, pair, additions_);
      for (const int32_t backward : pair.backwards) {
        backwards[backward] = writer.get();
        for (const int32_t gate : pair.gates)
          graph.ops[gate].after.push_back(backward);
      }
    }
    if (forwards.empty()) return;

    GraphWriter writer(graph, additions_);
    for (int32_t i = 0; i < graph.ops.size(); ++i) {
      if (forwards.contains(i)) {
        writer.StandFor({i});
        forwards[i]->WriteForward(writer);
      } else if (backwards.contains(i)) {
        writer.StandFor({i});
        backwards[i]->WriteBackward(writer, graph.ops[i]);
      } else {
        writer.Keep(i);
      }
    }
    graph = std::move(writer).Finish();
  }

  Additions& additions_;
  absl::flat_hash_map<const FlatOp*, std::optional<Segmenting>> by_forward_;
  std::vector<RecomputedTensor> recomputed_;
};

double TotalCost(const Checkpointed& result) {
  double cost = 0;
  for (const RecomputedTensor& tensor : result.recomputed) cost += tensor.cost;
  return cost;
}

// The better of two ways: to segment the pairs that there are, or first to make
// pairs of the loops within them.
Checkpointed BestWithin(const FlatProgram& program, int64_t limit,
                        Additions& additions) {
  Chooser chooser(program);
  chooser.Meet(limit);
  Changes segmenting(additions);
  Changes opening(additions);
  for (const PairChoice& choice : chooser.choices()) {
    if (choice.chosen > 0) segmenting.Add(choice, choice.segmenting());
    if (SavesFromInnerLoop(*choice.graph, choice.pair))
      opening.Add(choice, std::nullopt);
  }
  Checkpointed segmented = std::move(segmenting).Apply(program);
  segmented.saved_bytes = chooser.Peak();
  if (opening.empty()) return segmented;

  Checkpointed opened = std::move(opening).Apply(program);
  for (std::optional<FlatContext>& context : opened.program.contexts) {
    if (context) DropDeadCarries(context->graph, additions);
  }
  Checkpointed deeper = BestWithin(opened.program, limit, additions);
  deeper.recomputed.insert(deeper.recomputed.begin(), opened.recomputed.begin(),
                           opened.recomputed.end());
  const auto score = [&](const Checkpointed& each) {
    return std::pair(std::max(limit, each.saved_bytes), TotalCost(each));
  };
  return score(deeper) < score(segmented) ? std::move(deeper)
                                          : std::move(segmented);
}

}  // namespace

int64_t SavedBytes(const FlatProgram& program) {
  return Chooser(program).Peak();
}

std::optional<Checkpointed> CheckpointLoops(const FlatProgram& program,
                                            int64_t saved_bytes_limit,
                                            Additions& additions) {
  if (SavedBytes(program) <= std::max<int64_t>(saved_bytes_limit, 0))
    return std::nullopt;
  Checkpointed result = BestWithin(program, saved_bytes_limit, additions);
  if (result.recomputed.empty()) return std::nullopt;
  const double cost = TotalCost(result);
  for (RecomputedTensor& tensor : result.recomputed) tensor.cost /= cost;
  return result;
}

}  // namespace sluice::lowering
