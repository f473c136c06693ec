#include "sluice/backends/lowering/attention/pattern.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/backends/lowering/attention/scores.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// Keeps the time of a search constant.
constexpr int kMostClaims = 128;

// A product of a tensor that has the shape of the scores.
struct ProductUse {
  ResultProduct result;
  bool sums_queries = false;  // Or else keys.
  int other_slot = 0;
};

// The readers of such a tensor, behind any moves.
struct Uses {
  std::vector<ProductUse> products;
  std::vector<std::pair<const FlatOp*, ValueId>>
      others;  // With what they read.
};

// Starts from the softmax. An op that is not understood is simply not claimed,
// which fails the last check.
class AttentionMatcher {
 public:
  explicit AttentionMatcher(const GraphIndex& index) : index_(index) {}

  std::optional<AttentionPattern> Match(const FlatOp& softmax) && {
    std::optional<Scores> scores =
        MatchSoftmaxOfProduct(index_, softmax, claims_);
    if (!scores || index_.type(softmax.results[0]).element_count() == 0 ||
        !DescribeScores(index_, *scores, pattern_)) {
      return std::nullopt;
    }
    scores_ = *std::move(scores);
    weights_ = softmax.results[0];
    Uses uses = UsesOf(weights_);
    if (const FlatOp* guard = MatchGuard(uses))
      uses.products = UsesOf(guard->results[0]).products;
    const size_t shared = claims_.size();

    std::optional<Matrices> value;
    for (const ProductUse& use : uses.products) {
      (use.sums_queries ? pattern_.value_gradient : pattern_.output) =
          use.result;
      (use.sums_queries ? pattern_.output_gradient : value) =
          OtherOperand(use, false);
    }
    for (const auto& [op, read] : uses.others) MatchGradient(*op, read, value);
    if (!value) return std::nullopt;
    pattern_.value = *std::move(value);
    pattern_.weight_ops =
        Positions({claims_.begin(), claims_.begin() + shared});
    pattern_.gradient_ops =
        Positions({claims_.begin() + shared, claims_.end()});
    if (!IsClosed()) return std::nullopt;
    return std::move(pattern_);
  }

 private:
  std::vector<int32_t> Positions(const Claims& ops) const {
    std::vector<int32_t> positions;
    for (const FlatOp* op : ops) positions.push_back(index_.PositionOf(*op));
    std::ranges::sort(positions);
    positions.erase(std::ranges::unique(positions).begin(), positions.end());
    return positions;
  }

  bool IsClaimed(const FlatOp* op) const {
    return std::ranges::count(claims_, op) > 0;
  }

  bool HasWholeBatch(ValueId value) const {
    return ElementCount(BatchOf(index_.shape(value))) ==
           ElementCount(BatchOf(pattern_.scores));
  }

  // Only readers in the frame `home` count among the others.
  void AddUses(ValueId value, const Frame& frame, const Frame& home,
               Uses& uses) {
    const bool transposed = frame == SwapOfLastAxes(index_.type(value).rank());
    const bool is_stack = frame.empty() || transposed;
    for (const FlatOp* op : index_.Readers(value)) {
      if (op == nullptr || claims_.size() > kMostClaims) return;
      const auto follow = [&](const Frame& next) {
        claims_.push_back(op);
        AddUses(op->results[0], next, home, uses);
      };
      if (const auto* transpose = op->As<prim::Transpose>()) {
        follow(Permuted(frame, transpose->permutation));
      } else if (MoveOf(index_, *op) == Move::kKeeps) {
        const TensorType& type = index_.type(op->results[0]);
        if (is_stack || type.shape == index_.shape(value))
          follow(transposed ? SwapOfLastAxes(type.rank()) : frame);
      } else if (op->As<prim::MatMul>()) {
        if (!is_stack || !HasWholeBatch(op->results[0])) continue;
        const bool is_left = op->operands[0] == value;
        uses.products.push_back(
            {{op, !is_left}, is_left == transposed, is_left ? 1 : 0});
      } else if (frame == home) {
        uses.others.emplace_back(op, value);
      }
    }
  }

  Uses UsesOf(ValueId value) {
    Uses uses;
    AddUses(value, scores_.frame, scores_.frame, uses);
    return uses;
  }

  Matrices OtherOperand(const ProductUse& use, bool through_scales) const {
    return TraceOperand(index_, *use.result.op, use.other_slot,
                        use.result.transposed, through_scales);
  }

  ValueId Source(ValueId value) { return BehindMoves(index_, value, claims_); }

  // Whether the op gives zeros where the weights are NaN, and else its last
  // operand.
  bool IsNanGuard(const FlatOp& op) {
    if (!Applies(op, ScalarFunction::kSelect) ||
        index_.Literal(op.operands[1]) != 0.0 ||
        index_.type(op.operands[2]) != index_.type(op.results[0])) {
      return false;
    }
    const FlatOp* test =
        index_.Maker(op.operands[0], ScalarFunction::kNotEqual);
    if (test == nullptr || test->operands[0] != test->operands[1] ||
        index_.shape(test->results[0]) != index_.shape(op.results[0]) ||
        Source(test->operands[0]) != weights_) {
      return false;
    }
    claims_.insert(claims_.end(), {&op, test});
    return true;
  }

  const FlatOp* MatchGuard(const Uses& uses) {
    for (const auto& [op, read] : uses.others) {
      if (op->operands.back() != read || !IsNanGuard(*op)) continue;
      pattern_.rule.guard = ScoreRule::Guard::kNanRows;
      return op;
    }
    return nullptr;
  }

  // The other operand, if the op multiplies `value` by one of its own shape.
  std::optional<ValueId> FactorBeside(const FlatOp* op, ValueId value) {
    if (op == nullptr || !Applies(*op, ScalarFunction::kMul) ||
        index_.shape(op->operands[0]) != index_.shape(op->operands[1])) {
      return std::nullopt;
    }
    for (int slot = 0; slot < 2; ++slot) {
      Claims moves;
      if (BehindMoves(index_, op->operands[slot], moves) == value)
        return op->operands[1 - slot];
    }
    return std::nullopt;
  }

  // If `op` is weights * (g - Sum(g * weights)), where g is the product of the
  // output's gradient and the values, follows it to the other gradients.
  void MatchGradient(const FlatOp& op, ValueId weights,
                     std::optional<Matrices>& value) {
    if (!Applies(op, ScalarFunction::kMul) || !scores_.frame.empty()) return;
    const FlatOp* difference = index_.Maker(
        op.operands[op.operands[0] == weights ? 1 : 0], ScalarFunction::kSub);
    if (difference == nullptr || !FactorBeside(&op, weights_) || has_gradient_)
      return;
    const std::optional<ValueId> terms =
        ReducedRows(index_, difference->operands[1], Combiner::kSum,
                    index_.type(weights).rank() - 1, claims_);
    if (!terms ||
        FactorBeside(index_.Maker(*terms), weights_) != difference->operands[0])
      return;

    const FlatOp* product = index_.Maker(Source(difference->operands[0]));
    if (pattern_.rule.guard != ScoreRule::Guard::kNone) {
      if (product == nullptr || !IsNanGuard(*product)) return;
      product = index_.Maker(Source(product->operands[2]));
    }
    if (product == nullptr || !product->As<prim::MatMul>()) return;
    const Matrices given = TraceOperand(index_, *product, 0, false, false);
    const Matrices values = TraceOperand(index_, *product, 1, true, false);
    const std::optional<Matrices>& known = pattern_.output_gradient;
    if ((known && !AreSame(index_, *known, given)) ||
        (value && !AreSame(index_, *value, values))) {
      return;
    }
    has_gradient_ = true;
    pattern_.output_gradient = given;
    if (!value) value = values;
    claims_.insert(claims_.end(),
                   {&op, difference, index_.Maker(*terms), product});
    FollowGradient(op.results[0]);
  }

  // Whether `op` multiplies `gradient` by the slope of `tanh`.
  bool IsTanhGradient(const FlatOp& op, ValueId gradient, const FlatOp& tanh) {
    if (!Applies(op, ScalarFunction::kMul) || op.operands[0] != gradient)
      return false;
    const FlatOp* slope = index_.Maker(op.operands[1], ScalarFunction::kSub);
    if (slope == nullptr || index_.Literal(slope->operands[0]) != 1.0)
      return false;
    const FlatOp* square = index_.Maker(slope->operands[1]);
    if (FactorBeside(square, tanh.results[0]) != tanh.results[0]) return false;
    claims_.insert(claims_.end(), {slope, square});
    return true;
  }

  bool IsGradientOf(const ScoreChange& change, const FlatOp& op,
                    ValueId gradient) {
    if (op.results.size() != 1 || !change.frame.empty() ||
        index_.shape(op.results[0]) != index_.shape(change.op->results[0])) {
      return false;
    }
    if (change.kind == ScoreChange::Kind::kTanh)
      return IsTanhGradient(op, gradient, *change.op);
    const auto slot = static_cast<int>(
        std::ranges::find(op.operands, gradient) - op.operands.begin());
    const std::optional<ScoreChange> mirror = AsScoreChange(index_, op, slot);
    if (!mirror || mirror->kind != change.kind) return false;
    return change.kind == ScoreChange::Kind::kScale
               ? mirror->number == change.number
               : mirror->number == 0 &&
                     index_.AreSame(mirror->operand, change.operand);
  }

  // From the gradient of the softmax's operand to those of the first product's.
  void FollowGradient(ValueId gradient) {
    using enum ScoreChange::Kind;
    Uses uses = UsesOf(gradient);
    for (auto change = scores_.changes.rbegin();
         change != scores_.changes.rend(); ++change) {
      if (change->kind == kAdd || change->kind == kSubtract) continue;
      if (uses.others.size() != 1) return;
      const auto [op, read] = uses.others[0];
      if (!IsGradientOf(*change, *op, read)) return;
      claims_.push_back(op);
      uses = UsesOf(op->results[0]);
    }
    for (const ProductUse& use : uses.products) {
      if (!AreSame(index_, OtherOperand(use, true),
                   use.sums_queries ? pattern_.query : pattern_.key)) {
        continue;
      }
      (use.sums_queries ? pattern_.key_gradient : pattern_.query_gradient) =
          use.result;
    }
  }

  // Whether the claimed ops can all go, once two ops stand for the results.
  bool IsClosed() const {
    Claims results;
    for (const ResultProduct& result :
         {pattern_.output, pattern_.query_gradient, pattern_.key_gradient,
          pattern_.value_gradient}) {
      if (result.op != nullptr) results.push_back(result.op);
    }
    const auto is_inside = [&](const FlatOp* op) {
      return IsClaimed(op) || std::ranges::count(results, op) > 0;
    };
    for (const FlatOp* op : claims_) {
      if (index_.IsAwaited(*op) ||
          !std::ranges::all_of(index_.Readers(op->results[0]), is_inside)) {
        return false;
      }
    }
    if (std::ranges::any_of(results, [&](auto* op) { return IsClaimed(op); }))
      return false;
    const FlatOp* output = pattern_.output.op;
    const FlatOp* gradient = pattern_.FirstGradient();
    if (output != nullptr && !CanStandAt(*output, {output}, pattern_.value))
      return false;
    std::erase(results, output);
    return gradient == nullptr ||
           (pattern_.output_gradient &&
            CanStandAt(*gradient, results, pattern_.value) &&
            CanStandAt(*gradient, results, *pattern_.output_gradient));
  }

  // Whether an op in the place of `first` can stand for `results` and for the
  // claimed ops, and read `operand`.
  bool CanStandAt(const FlatOp& first, const Claims& results,
                  const Matrices& operand) const {
    const auto is_ready = [&](const FlatOp* op) {
      return std::ranges::all_of(op->after, [&](int32_t before) {
        return before < index_.PositionOf(first);
      });
    };
    const auto is_ready_at = [&](int32_t position) {
      return is_ready(&index_.graph().ops[position]);
    };
    const FlatOp* maker = index_.Maker(operand.value);
    return (maker == nullptr || (maker < &first && !IsClaimed(maker))) &&
           std::ranges::all_of(results, is_ready) &&
           std::ranges::all_of(pattern_.weight_ops, is_ready_at) &&
           (&first == pattern_.output.op ||
            std::ranges::all_of(pattern_.gradient_ops, is_ready_at));
  }

  const GraphIndex& index_;
  AttentionPattern pattern_;
  Claims claims_;
  Scores scores_;
  ValueId weights_;  // The result of the softmax.
  bool has_gradient_ = false;
};

}  // namespace

const FlatOp* AttentionPattern::FirstGradient() const {
  const FlatOp* first = nullptr;
  for (const FlatOp* op :
       {query_gradient.op, key_gradient.op, value_gradient.op}) {
    if (first == nullptr || (op != nullptr && op < first)) first = op;
  }
  return first;
}

std::optional<AttentionPattern> MatchAttention(const GraphIndex& index,
                                               const FlatOp& op) {
  return AttentionMatcher(index).Match(op);
}

}  // namespace sluice::lowering
