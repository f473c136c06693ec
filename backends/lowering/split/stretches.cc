#include "sluice/backends/lowering/split/stretches.h"

#include <algorithm>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/graph/dead_ops.h"

namespace sluice::lowering {
namespace {

// Every op gets a level, and the ops of one region and level make a stretch. A
// path that leaves a stretch rises, so it cannot come back to it.
class StretchFinder {
 public:
  StretchFinder(const Tensors& tensors, const std::vector<Cut>& cuts)
      : tensors_(tensors),
        graph_(tensors.graph),
        cuts_(cuts),
        ops_(graph_.ops.size()) {
    result_.is_kept.assign(graph_.types.size(), true);
  }

  Stretches Run(int64_t largest_whole, bool repeats_products) && {
    MarkOrdering();
    AssignLevels();
    ChooseKept();
    DropRepeatable(largest_whole, repeats_products);
    Gather();
    return std::move(result_);
  }

 private:
  struct Place {
    // Barriers, and the ends of the calls that they enclose, divide the graph
    // into sections.
    int32_t section = 0;
    bool is_enclosed = false;
    bool is_awaited = false;  // An ordering edge leaves it.
    int32_t level = 0;
    // The highest level, and the last section, that need its slices.
    int32_t last_level = 0;
    int32_t last_section = 0;
    bool is_sink = false;
    bool is_repeatable = false;  // A sink only because several levels read it.
  };

  void MarkOrdering() {
    const auto count = static_cast<int32_t>(ops_.size());
    std::vector<bool> opens(count);
    for (int32_t i = count - 1, enclosed_from = count; i >= 0; --i) {
      const FlatOp& op = graph_.ops[i];
      for (const int32_t before : op.after) ops_[before].is_awaited = true;
      ops_[i].is_enclosed = i >= enclosed_from;
      if (op.enclosed == 0) continue;
      opens[i] = opens[i - op.enclosed] = true;
      enclosed_from = std::min(enclosed_from, i - op.enclosed);
    }
    for (int32_t i = 1; i < count; ++i)
      ops_[i].section = ops_[i - 1].section + opens[i];
  }

  // As low as can be.
  void AssignLevels() {
    int32_t floor = 0;
    int32_t highest = 0;
    for (int32_t i = 0; i < ops_.size(); ++i) {
      const FlatOp& op = graph_.ops[i];
      if (i > 0 && ops_[i].section > ops_[i - 1].section) floor = highest + 1;
      int32_t& level = ops_[i].level = floor;
      const auto follow = [&](int32_t before, bool in_slices) {
        level = std::max(
            level, ops_[before].level + (cuts_[before].exists() && !in_slices));
      };
      for (const int32_t before : op.after) follow(before, false);
      for (int slot = 0; slot < op.operands.size(); ++slot) {
        const int32_t maker = tensors_.maker(op.operands[slot]);
        if (maker != kNoMaker && op.Reads(slot))
          follow(maker, FlowsInSlices(tensors_, cuts_, i, slot));
      }
      highest = std::max(highest, level);
    }
  }

  // An op that leaves nothing whole moves up to the first level that reads it.
  void ChooseKept() {
    for (auto i = static_cast<int32_t>(ops_.size()); i-- > 0;) {
      if (!cuts_[i].exists()) continue;
      const FlatOp& op = graph_.ops[i];
      Place& own = ops_[i];
      int32_t first_level = INT32_MAX;
      own.is_sink =
          own.is_awaited || op.results.size() > 1 || !op.bodies.empty();
      for (const ValueId result : op.results) {
        bool is_kept = tensors_[result].is_output ||
                       cuts_[i].dimension.combines() || own.is_awaited;
        for (const int32_t reader : tensors_.readers[result.index()]) {
          const Place& other = ops_[reader];
          is_kept |= !TakesSlices(reader, result);
          first_level = std::min(first_level, other.level);
          own.last_level = std::max(
              own.last_level, other.is_sink ? other.level : other.last_level);
          own.last_section =
              std::max(own.last_section,
                       other.is_sink ? other.section : other.last_section);
        }
        own.is_sink |= is_kept;
        result_.is_kept[result.index()] = is_kept;
      }
      // What a call computes stays between its barriers.
      if (own.is_sink || (own.is_enclosed && own.last_section > own.section)) {
        KeepForLaterLevels(i);
        continue;
      }
      own.level = first_level;
      if (own.last_level > own.level &&
          tensors_.ArenaBytes(op.results[0]) > 0) {
        own.is_repeatable = true;
        KeepForLaterLevels(i);
      }
    }
  }

  bool TakesSlices(int32_t reader, ValueId value) const {
    const FlatOp& op = graph_.ops[reader];
    for (int slot = 0; slot < op.operands.size(); ++slot) {
      if (op.operands[slot] == value &&
          !FlowsInSlices(tensors_, cuts_, reader, slot))
        return false;
    }
    return true;
  }

  void KeepForLaterLevels(int32_t op) {
    ops_[op].is_sink = true;
    if (ops_[op].last_level <= ops_[op].level) return;
    for (const ValueId result : graph_.ops[op].results) {
      if (graph_.needed[result.index()]) result_.is_kept[result.index()] = true;
    }
  }

  void DropRepeatable(int64_t largest_whole, bool repeats_products) {
    constexpr int32_t kLongestChain = 48;
    // By op: the longest chain of ops that it is made by from kept values.
    std::vector<int32_t> chains(ops_.size());
    for (int32_t i = 0; i < ops_.size(); ++i) {
      if (!cuts_[i].exists()) continue;
      const FlatOp& op = graph_.ops[i];
      int32_t& chain = chains[i];
      for (const ValueId operand : op.operands) {
        if (!result_.is_kept[operand.index()])
          chain = std::max(chain, chains[tensors_.maker(operand)]);
      }
      const bool is_dear =
          op.traits.kind == OpClass::kOther && op.traits.parts == Parts::kNone;
      // A sink stays in its own stretch.
      const bool stays = ops_[i].is_sink && !ops_[i].is_repeatable;
      chain += stays || (is_dear && !repeats_products) ? kLongestChain : 1;
      if (ops_[i].is_repeatable && chain < kLongestChain &&
          tensors_.ArenaBytes(op.results[0]) > largest_whole) {
        ops_[i].is_sink = result_.is_kept[op.results[0].index()] = false;
      }
    }
  }

  void Gather() {
    std::map<std::pair<int32_t, int32_t>, Stretch> stretches;
    for (int32_t i = 0; i < ops_.size(); ++i) {
      if (ops_[i].is_sink)
        stretches[{ops_[i].level, cuts_[i].region}].sinks.push_back(i);
    }
    std::vector<const Stretch*> visitors(ops_.size());
    for (auto& [key, stretch] : stretches) {
      std::vector<int32_t>& ops = stretch.ops = stretch.sinks;
      for (const int32_t sink : ops) visitors[sink] = &stretch;
      for (size_t next = 0; next < ops.size(); ++next) {
        const FlatOp& op = graph_.ops[ops[next]];
        for (int slot = 0; slot < op.operands.size(); ++slot) {
          const ValueId operand = op.operands[slot];
          if (!op.Reads(slot) || result_.is_kept[operand.index()]) continue;
          const int32_t maker = tensors_.maker(operand);
          if (std::exchange(visitors[maker], &stretch) != &stretch)
            ops.push_back(maker);
        }
      }
      std::ranges::sort(ops);
      result_.all.push_back(std::move(stretch));
    }
  }

  const Tensors& tensors_;
  const FlatGraph& graph_;
  const std::vector<Cut>& cuts_;
  std::vector<Place> ops_;
  Stretches result_;
};

}  // namespace

Stretches FindStretches(const Tensors& tensors, const std::vector<Cut>& cuts,
                        int64_t largest_whole, bool repeats_products) {
  return StretchFinder(tensors, cuts).Run(largest_whole, repeats_products);
}

}  // namespace sluice::lowering
