#include "sluice/backends/lowering/split/cuts.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/graph/dead_ops.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"
#include "sluice/backends/lowering/split/through_bodies.h"

namespace sluice::lowering {
namespace {

// The dimensions that each op may be cut along, found when first asked for.
class Candidates {
 public:
  Candidates(const FlatGraph& graph, const std::vector<bool>& is_lasting)
      : graph_(graph), is_lasting_(is_lasting), known_(graph.ops.size()) {}

  const std::vector<Dimension>& Of(int32_t i) {
    if (!known_[i]) {
      const FlatOp& op = graph_.ops[i];
      known_[i] = is_lasting_[i] && MayStop(op) ? std::vector<Dimension>()
                                                : DimensionsOf(graph_, op);
    }
    return *known_[i];
  }

 private:
  const FlatGraph& graph_;
  const std::vector<bool>& is_lasting_;
  std::vector<std::optional<std::vector<Dimension>>> known_;
};

// Spreads one cut over the ops that have none yet.
class Spreader {
 public:
  Spreader(const Tensors& tensors, Candidates& candidates,
           int64_t largest_whole, std::vector<Cut>& cuts, int32_t region)
      : tensors_(tensors),
        graph_(tensors.graph),
        candidates_(candidates),
        largest_whole_(largest_whole),
        cuts_(cuts),
        region_(region) {}

  // Returns the ops that it has cut, ascending.
  std::vector<int32_t> Run(ValueId seed, int axis) && {
    Offer(seed, axis, 1, /*is_result=*/false);
    while (!first_.empty() || !later_.empty()) {
      std::deque<Proposal>& queue = first_.empty() ? later_ : first_;
      const Proposal next = queue.front();
      queue.pop_front();
      Accept(next);
    }
    std::ranges::sort(ops_);
    return std::move(ops_);
  }

 private:
  struct Proposal {
    int32_t op;
    const Dimension* dimension;
    int64_t stride;  // Of the tensor that it came through,
    int64_t rate;    // whose rate is this, times scale_ / `scale`.
    int64_t scale;
  };

  // The statistics of rows lead back to large tensors. Any other small one is a
  // good place to end.
  bool Conducts(ValueId value, bool is_result) const {
    const Tensors::Facts& base = tensors_[tensors_[value].base];
    return base.kind == Tensors::Kind::kFused ||
           (is_result && base.is_statistic) ||
           tensors_.ArenaBytes(base.base) > largest_whole_;
  }

  void Propose(int32_t op, int axis, int64_t rate, auto reach_of) {
    if (cuts_[op].exists()) return;
    for (const Dimension& dimension : candidates_.Of(op)) {
      const Reach reach = reach_of(dimension);
      if (reach.axis != axis) continue;
      // An op may be reached along two dimensions. Outer ones suit it better.
      const bool is_inner =
          dimension.combines() ||
          std::ranges::equal(dimension.results, graph_.ops[op].results,
                             [&](const Reach& given, ValueId result) {
                               return given.is_whole() ||
                                      given.axis ==
                                          graph_.type(result).rank() - 1;
                             });
      (is_inner ? later_ : first_)
          .push_back({op, &dimension, reach.stride, rate, scale_});
    }
  }

  void Offer(ValueId value, int axis, int64_t rate, bool is_result) {
    if (!Conducts(value, is_result) || !offered_.emplace(value, axis).second)
      return;
    if (const int32_t maker = tensors_.maker(value); maker != kNoMaker) {
      const auto& results = graph_.ops[maker].results;
      const int64_t index = std::ranges::find(results, value) - results.begin();
      Propose(maker, axis, rate, [&](const Dimension& dimension) {
        return dimension.results[index];
      });
    }
    for (const int32_t reader : tensors_.readers[value.index()]) {
      const auto& operands = graph_.ops[reader].operands;
      const int64_t slot =
          std::ranges::find(operands, value) - operands.begin();
      Propose(reader, axis, rate, [&](const Dimension& dimension) {
        return dimension.operands[slot];
      });
    }
  }

  void Accept(const Proposal& proposal) {
    // Keeps rates, and the positions that they lead to, far from overflowing.
    constexpr double kHighestRate = 0x1p40;
    if (cuts_[proposal.op].exists()) return;
    const int64_t rate = proposal.rate * (scale_ / proposal.scale);
    const int64_t factor = proposal.stride / std::gcd(rate, proposal.stride);
    int64_t widest = 1;
    for (const Reach& reach : proposal.dimension->operands)
      widest = std::max(widest, reach.stride);
    for (const Reach& reach : proposal.dimension->results)
      widest = std::max(widest, reach.stride);
    const double highest =
        static_cast<double>(factor) *
        std::max(highest_rate_, static_cast<double>(rate) /
                                    static_cast<double>(proposal.stride) *
                                    static_cast<double>(widest));
    if (highest > kHighestRate) return;
    highest_rate_ = highest;
    if (factor > 1) {
      scale_ *= factor;
      for (const int32_t op : ops_) cuts_[op].rate *= factor;
    }
    const Cut& cut = cuts_[proposal.op] = {region_, *proposal.dimension,
                                           rate * factor / proposal.stride};
    ops_.push_back(proposal.op);

    const FlatOp& op = graph_.ops[proposal.op];
    const auto offer = [&](ValueId value, const Reach& reach, bool is_result) {
      if (!reach.is_whole())
        Offer(value, reach.axis, cut.rate * reach.stride, is_result);
    };
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      if (op.Reads(slot))
        offer(op.operands[slot], cut.dimension.operands[slot], false);
    }
    for (int i = 0; i < op.results.size(); ++i)
      offer(op.results[i], cut.dimension.results[i], true);
  }

  const Tensors& tensors_;
  const FlatGraph& graph_;
  Candidates& candidates_;
  const int64_t largest_whole_;
  std::vector<Cut>& cuts_;
  const int32_t region_;
  std::vector<int32_t> ops_;
  std::deque<Proposal> first_;
  std::deque<Proposal> later_;
  absl::flat_hash_set<std::pair<ValueId, int>> offered_;
  int64_t scale_ = 1;  // What all rates have been multiplied by, to stay whole.
  double highest_rate_ = 1;
};

struct Merit {
  double dissolved_bytes = 0;  // Of large temporaries that need not be whole.
  double repeated_bytes = 0;
};

Merit Judge(const Tensors& tensors, int64_t largest_whole,
            const std::vector<Cut>& cuts, const std::vector<int32_t>& ops) {
  const FlatGraph& graph = tensors.graph;
  // By temporary: the part of its bytes that counts. One that a later loop
  // reads counts for half, since it must be computed twice.
  absl::flat_hash_map<ValueId, double> shares;
  absl::flat_hash_map<int32_t, int32_t>
      loops;  // By op: how many come before its own.
  Merit merit;
  double overlap = 0;
  for (const int32_t i : ops) {
    const FlatOp& op = graph.ops[i];
    const Dimension& dimension = cuts[i].dimension;
    merit.repeated_bytes += RepeatedBytes(graph, op, dimension);
    int32_t loop = 0;
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      const auto maker = loops.find(tensors.maker(op.operands[slot]));
      if (maker != loops.end())
        loop = std::max(loop,
                        maker->second + !FlowsInSlices(tensors, cuts, i, slot));
      const Reach& reach = dimension.operands[slot];
      if (reach.width <= reach.stride) continue;
      overlap += static_cast<double>(reach.width - reach.stride) /
                 static_cast<double>(dimension.extent * reach.stride);
    }
    loops[i] = loop;
  }
  for (const int32_t i : ops) {
    for (const ValueId result : graph.ops[i].results) {
      double& share = shares
                          .try_emplace(tensors[result].base,
                                       tensors.maker(tensors[result].base) == i)
                          .first->second;
      if (tensors[result].is_output ||
          ReachOf(tensors, cuts[i], result).is_whole())
        share = 0;
      for (const int32_t reader : tensors.readers[result.index()]) {
        const auto& operands = graph.ops[reader].operands;
        for (int slot = 0; slot < operands.size(); ++slot) {
          if (operands[slot] != result) continue;
          share = FlowsInSlices(tensors, cuts, reader, slot)
                      ? std::min(share, loops[reader] == loops[i] ? 1 : 0.5)
                      : 0;
        }
      }
    }
  }
  for (const int32_t i : ops) {
    for (const ValueId result : graph.ops[i].results) {
      const int64_t bytes = tensors.ArenaBytes(result);
      if (bytes > largest_whole)
        merit.dissolved_bytes += shares[result] * static_cast<double>(bytes);
    }
  }
  merit.repeated_bytes += overlap * merit.dissolved_bytes;
  return merit;
}

}  // namespace

std::vector<Cut> FindCuts(const Tensors& tensors, int64_t largest_whole,
                          const std::vector<bool>& is_lasting) {
  constexpr double kNearlyAsMuch = 0.9;
  const FlatGraph& graph = tensors.graph;
  std::vector<ValueId> seeds;
  for (const FlatOp& op : graph.ops) {
    for (const ValueId result : op.results) {
      if (tensors.ArenaBytes(result) > largest_whole) seeds.push_back(result);
    }
  }
  std::ranges::stable_sort(seeds, std::greater(), [&](ValueId seed) {
    return tensors.ArenaBytes(seed);
  });

  std::vector<Cut> cuts(graph.ops.size());
  Candidates candidates(graph, is_lasting);
  // The axes of tensors that a cut has passed to no avail. It would again.
  absl::flat_hash_set<std::pair<ValueId, int>> fruitless;
  int32_t region = 0;
  for (const ValueId seed : seeds) {
    if (cuts[tensors.maker(seed)].exists()) continue;
    std::vector<Merit> merits;
    double most = 0;
    for (int axis = 0; axis < graph.type(seed).rank(); ++axis) {
      Merit& merit = merits.emplace_back();
      if (fruitless.contains({seed, axis})) continue;
      const std::vector<int32_t> ops =
          Spreader(tensors, candidates, largest_whole, cuts, region)
              .Run(seed, axis);
      merit = Judge(tensors, largest_whole, cuts, ops);
      most = std::max(most, merit.dissolved_bytes);
      for (const int32_t op : ops) {
        const Cut cut = std::exchange(cuts[op], {});
        if (merit.dissolved_bytes == 0)
          fruitless.emplace(graph.ops[op].results[0],
                            cut.dimension.results[0].axis);
      }
    }
    if (most == 0) continue;
    const auto best =
        std::ranges::min_element(merits, {}, [&](const Merit& merit) {
          return std::pair(merit.dissolved_bytes < kNearlyAsMuch * most,
                           merit.repeated_bytes);
        });
    Spreader(tensors, candidates, largest_whole, cuts, region++)
        .Run(seed, static_cast<int>(best - merits.begin()));
  }
  return cuts;
}

const Reach& ReachOf(const Tensors& tensors, const Cut& maker, ValueId value) {
  const auto& results = tensors.graph.ops[tensors.maker(value)].results;
  return maker.dimension
      .results[std::ranges::find(results, value) - results.begin()];
}

bool FlowsInSlices(const Tensors& tensors, const std::vector<Cut>& cuts,
                   int32_t reader, int slot) {
  const ValueId value = tensors.graph.ops[reader].operands[slot];
  const int32_t maker = tensors.maker(value);
  if (maker == kNoMaker) return false;
  const Cut& from = cuts[maker];
  const Cut& to = cuts[reader];
  if (!from.exists() || from.region != to.region || from.dimension.combines())
    return false;
  const Reach& given = ReachOf(tensors, from, value);
  const Reach& taken = to.dimension.operands[slot];
  return !given.is_whole() && given.axis == taken.axis &&
         from.rate * given.stride == to.rate * taken.stride;
}

double RepeatedBytes(const FlatGraph& graph, const FlatOp& op,
                     const Dimension& dimension) {
  // These read only what they pick of their first operand.
  const bool picks = op.traits.first == FirstOperand::kIndexed ||
                     op.As<Fetch>() != nullptr || op.As<FetchRows>() != nullptr;
  if (op.As<prim::DynamicUpdate>() != nullptr) return 0;
  double bytes = 0;
  for (int slot = picks; slot < op.operands.size(); ++slot) {
    if (dimension.operands[slot].is_whole())
      bytes += static_cast<double>(graph.type(op.operands[slot]).byte_size());
  }
  if (const auto* loop = op.As<prim::Repeat>())
    bytes *= static_cast<double>(loop->count);
  for (int i = 0; i < op.results.size(); ++i) {
    if (dimension.results[i].is_whole())
      bytes += 2 * static_cast<double>(graph.type(op.results[i]).byte_size());
  }
  // Slices of an inner axis lie in the same blocks of the file.
  if (op.As<Fetch>() != nullptr && dimension.results[0].axis > 0)
    bytes += static_cast<double>(graph.type(op.results[0]).byte_size()) / 2;
  return bytes;
}

}  // namespace sluice::lowering
