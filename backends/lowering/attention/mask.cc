#include "sluice/backends/lowering/attention/mask.h"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Keeps a copy within the size of one step.
constexpr int kMostCopiedOps = 96;
// A smaller mask is not worth working out again for each head, if that is slow.
constexpr int64_t kMostKeptElements = int64_t{1} << 18;

// The position along one axis of a tensor, for each score: `start` plus `step`
// times the row-major number of the score along its `axes`.
struct Walk {
  int64_t start = 0;
  int64_t step = 1;
  std::vector<int> axes;

  bool operator==(const Walk&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Walk& walk) {
    return Hash::combine(std::move(hash), walk.start, walk.step, walk.axes);
  }
};
using Walks = std::vector<Walk>;

Walks Stretched(const Shape& operand, const Walks& result) {
  Walks walks(result.end() - std::ssize(operand), result.end());
  for (int axis = 0; axis < operand.size(); ++axis) {
    if (operand[axis] == 1) walks[axis] = {};
  }
  return walks;
}

bool Visits(const Walks& walks, int axis) {
  return std::ranges::any_of(walks, [&](const Walk& walk) {
    return std::ranges::count(walk.axes, axis) > 0;
  });
}

bool IsSlow(const FlatOp& op) {
  using enum ScalarFunction;
  const auto* elementwise = op.As<prim::Elementwise>();
  if (elementwise == nullptr) return !op.traits.is_trivial;
  const ScalarFunction function = elementwise->function;
  return (function >= kSqrt && function <= kSigmoid) ||
         (function >= kDiv && function <= kAtan2);
}

class MaskCopier {
 public:
  MaskCopier(GraphWriter& writer, const GraphIndex& index, const Shape& scores)
      : writer_(writer),
        index_(index),
        scores_(scores),
        rank_(static_cast<int>(scores.size())) {}

  ValueId Run(ValueId mask, const Frame& frame) && {
    Walks walks(rank_);
    for (int axis = 0; axis < rank_; ++axis) {
      const int own = frame.empty() ? axis : static_cast<int>(frame[axis]);
      if (scores_[own] > 1) walks[axis].axes = {own};
    }
    return Copy(mask, Stretched(index_.shape(mask), walks));
  }

 private:
  ValueId Copy(ValueId value, const Walks& walks) {
    const std::pair key(value, walks);
    if (const auto found = copies_.find(key); found != copies_.end())
      return found->second;
    const FlatOp* op = index_.FreeMaker(value);
    std::optional<ValueId> copy;
    if (op != nullptr && index_.type(value).element_count() > 1 &&
        ++copied_ <= kMostCopiedOps) {
      copy = CopyOp(*op, walks);
    }
    return copies_[key] = copy ? *copy : Arrange(value, walks, scores_);
  }

  // Nothing if the op's result is better read from memory.
  std::optional<ValueId> CopyOp(const FlatOp& op, const Walks& walks) {
    const ValueId result = op.results[0];
    if (const auto* iota = op.As<prim::Iota>()) {
      const ValueId line = writer_.Add(
          prim::Iota{iota->dtype, {iota->shape[iota->axis]}, 0}, {});
      return Arrange(line, {walks[iota->axis]}, scores_);
    }
    if (const std::optional<Walks> source = ThroughView(op, walks))
      return Copy(op.operands[0], *source);

    const bool is_quadratic =
        Visits(walks, rank_ - 2) && Visits(walks, rank_ - 1);
    if ((!is_quadratic && !index_.IsPositional(result)) ||
        (IsSlow(op) &&
         index_.type(result).element_count() <= kMostKeptElements))
      return std::nullopt;
    if (const auto* gather = op.As<prim::Gather>())
      return CopyLookup(op, gather->axis, walks);
    if (!op.As<prim::Elementwise>() && !op.As<prim::Cast>())
      return std::nullopt;
    std::vector<ValueId> operands;
    for (const ValueId operand : op.operands)
      operands.push_back(
          Copy(operand, Stretched(index_.shape(operand), walks)));
    return writer_.Add(op.source->primitive, operands);
  }

  // As in a table of biases by distance. The table's axis takes the place of
  // the keys.
  std::optional<ValueId> CopyLookup(const FlatOp& op, int64_t axis,
                                    const Walks& walks) {
    const Shape& shape = index_.shape(op.operands[0]);
    const int keys = rank_ - 1;
    Walks table = Stretched(shape, walks);
    table[axis] = {};
    if (Visits(table, keys)) return std::nullopt;
    table[axis].axes = {keys};
    Shape extents = scores_;
    extents[keys] = shape[axis];
    const ValueId indices =
        Copy(op.operands[1], Stretched(index_.shape(op.operands[1]), walks));
    return writer_.Add(prim::Gather{keys},
                       {Arrange(op.operands[0], table, extents), indices});
  }

  // The walks over the operand of a view, if it is one and there are such.
  std::optional<Walks> ThroughView(const FlatOp& op, Walks walks) const {
    if (op.As<prim::Broadcast>())
      return Stretched(index_.shape(op.operands[0]), walks);
    if (const auto* transpose = op.As<prim::Transpose>()) {
      Walks source(walks.size());
      for (int axis = 0; axis < walks.size(); ++axis)
        source[transpose->permutation[axis]] = walks[axis];
      return source;
    }
    if (const auto* slice = op.As<prim::Slice>()) {
      for (int axis = 0; axis < walks.size(); ++axis) {
        Walk& walk = walks[axis];
        walk.start = slice->starts[axis] + walk.start * slice->steps[axis];
        if (!walk.axes.empty()) walk.step *= slice->steps[axis];
      }
      return walks;
    }
    if (!op.As<prim::Reshape>()) return std::nullopt;
    return ThroughReshape(index_.shape(op.operands[0]),
                          index_.shape(op.results[0]), walks);
  }

  std::optional<Walks> ThroughReshape(const Shape& from, const Shape& to,
                                      const Walks& walks) const {
    Walks source(from.size());
    std::vector<int>
        pending;  // Axes of the scores, from axes that are regrouped.
    int next = 0;
    for (int axis = 0; axis < from.size(); ++axis) {
      if (from[axis] == 1) continue;
      while (pending.empty() && to[next] == 1) ++next;
      if (pending.empty() && to[next] == from[axis]) {
        source[axis] = walks[next++];
        continue;
      }
      std::vector<int>& taken = source[axis].axes;
      while (CountAlong(taken, scores_) < from[axis]) {
        for (; pending.empty(); ++next) {
          const Walk& walk = walks[next];
          if (walk.step != 1 || CountAlong(walk.axes, scores_) != to[next])
            return std::nullopt;
          pending = walk.axes;
        }
        taken.push_back(pending.front());
        pending.erase(pending.begin());
      }
      if (CountAlong(taken, scores_) != from[axis]) return std::nullopt;
    }
    return source;
  }

  static int64_t CountAlong(const std::vector<int>& axes,
                            const Shape& extents) {
    int64_t count = 1;
    for (const int axis : axes) count *= extents[axis];
    return count;
  }

  // A view of `value` with the axes of the scores.
  ValueId Arrange(ValueId value, const Walks& walks, const Shape& extents) {
    prim::Slice slice;
    std::vector<int> axes;
    for (const Walk& walk : walks) {
      slice.starts.push_back(walk.start);
      slice.sizes.push_back(CountAlong(walk.axes, extents));
      slice.steps.push_back(walk.step);
      axes.insert(axes.end(), walk.axes.begin(), walk.axes.end());
    }
    if (slice.sizes != writer_.type(value).shape ||
        std::ranges::any_of(slice.steps, [](int64_t step) { return step < 0; }))
      value = writer_.Add(slice, {value});

    Shape split;
    Shape shape(rank_, 1);
    for (const int axis : axes) split.push_back(shape[axis] = extents[axis]);
    if (!std::ranges::is_sorted(axes)) {
      prim::Ints order(axes.size());
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, {}, [&](int64_t i) { return axes[i]; });
      value = writer_.Add(prim::Transpose{order},
                          {AddReshape(writer_, value, split)});
    }
    return AddReshape(writer_, value, shape);
  }

  GraphWriter& writer_;
  const GraphIndex& index_;
  const Shape& scores_;
  const int rank_;
  int copied_ = 0;
  absl::flat_hash_map<std::pair<ValueId, Walks>, ValueId> copies_;
};

}  // namespace

ValueId AddMaskCopy(GraphWriter& writer, const GraphIndex& index, ValueId mask,
                    const Shape& scores, const Frame& frame) {
  return MaskCopier(writer, index, scores).Run(mask, frame);
}

}  // namespace sluice::lowering
