#include "sluice/backends/lowering/attention/scores.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "sluice/ops/primitives/primitives.h"

namespace sluice::lowering {
namespace {

// These keep the time of a search constant.
constexpr int kMostMoves = 8;
constexpr int kMostVisits = 48;

// Whether `value`, which moves make of the scores so far, still has their
// frame.
bool KeepsFrame(const GraphIndex& index, const Scores& scores, ValueId value) {
  return scores.frame.empty() || index.shape(value) == scores.shape;
}

// The shape of the stack that the op changes.
Shape StackShape(const GraphIndex& index, const ScoreChange& change) {
  const Shape& shape = index.shape(change.op->results[0]);
  Shape stack = shape;
  for (int axis = 0; axis < change.frame.size(); ++axis)
    stack[change.frame[axis]] = shape[axis];
  return stack;
}

// Either operand of a sum may be the scores, so this tries both.
bool TraceScores(const GraphIndex& index, ValueId value, int& visits,
                 Scores& scores, Claims& claims) {
  const size_t claimed = claims.size();
  const FlatOp* op = index.Maker(BehindMoves(index, value, claims));
  if (op != nullptr && ++visits <= kMostVisits) {
    claims.push_back(op);
    if (op->As<prim::MatMul>()) {
      scores = {op};
      return true;
    }
    for (int slot = 0; slot < op->operands.size(); ++slot) {
      std::optional<ScoreChange> change = AsScoreChange(index, *op, slot);
      const auto* transpose = op->As<prim::Transpose>();
      if ((!change && transpose == nullptr) ||
          !TraceScores(index, op->operands[slot], visits, scores, claims)) {
        continue;
      }
      if (!KeepsFrame(index, scores, op->operands[slot])) break;
      scores.shape = index.shape(op->results[0]);
      if (change) {
        change->frame = scores.frame;
        scores.changes.push_back(*std::move(change));
      } else {
        scores.frame = Permuted(scores.frame, transpose->permutation);
      }
      return true;
    }
  }
  claims.resize(claimed);
  return false;
}

// Takes the changes up to the first bias or mask into the rule.
bool TakeScales(std::vector<ScoreChange>& changes, ScoreRule& rule) {
  using enum ScoreChange::Kind;
  auto next = changes.begin();
  for (; next != changes.end() && next->kind <= kTanh; ++next) {
    if (next->kind == kTanh) {
      if (rule.cap != 0) return false;
      rule.cap = 1;
      continue;
    }
    rule.scale *= next->number;
    rule.cap *= next->number;
  }
  changes.erase(changes.begin(), next);
  return true;
}

}  // namespace

ValueId BehindMoves(const GraphIndex& index, ValueId value, Claims& claims) {
  for (int i = 0; i < kMostMoves; ++i) {
    const FlatOp* op = index.Maker(value);
    if (op == nullptr || MoveOf(index, *op) != Move::kKeeps) break;
    claims.push_back(op);
    value = op->operands[0];
  }
  return value;
}

std::optional<ValueId> ReducedRows(const GraphIndex& index, ValueId value,
                                   Combiner combiner, int64_t axis,
                                   Claims& claims) {
  const Shape& kept = index.shape(value);
  const FlatOp* op = index.Maker(value);
  if (op != nullptr && op->As<prim::Reshape>()) {
    claims.push_back(op);
    op = index.Maker(op->operands[0]);
  }
  const auto* reduce = op != nullptr ? op->As<prim::Reduce>() : nullptr;
  if (reduce == nullptr || reduce->combiner != combiner) return std::nullopt;
  Shape rows = index.shape(op->operands[0]);
  if (reduce->axes != prim::Ints{axis}) return std::nullopt;
  rows[axis] = 1;
  if (rows != kept) return std::nullopt;
  claims.push_back(op);
  return op->operands[0];
}

std::optional<ScoreChange> AsScoreChange(const GraphIndex& index,
                                         const FlatOp& op, int slot) {
  using enum ScoreChange::Kind;
  if (!op.As<prim::Elementwise>() ||
      index.type(op.operands[slot]) != index.type(op.results[0])) {
    return std::nullopt;
  }
  if (const std::optional<Scaling> scaling = index.AsScaling(op)) {
    if (scaling->operand != op.operands[slot]) return std::nullopt;
    return ScoreChange{kScale, &op, {}, scaling->factor};
  }
  if (Applies(op, ScalarFunction::kTanh)) return ScoreChange{kTanh, &op};
  if (Applies(op, ScalarFunction::kAdd))
    return ScoreChange{kAdd, &op, op.operands[1 - slot]};
  if (Applies(op, ScalarFunction::kSub) && slot == 0)
    return ScoreChange{kSubtract, &op, op.operands[1]};
  if (!Applies(op, ScalarFunction::kSelect) || slot == 0) return std::nullopt;
  const std::optional<double> fill = index.Literal(op.operands[3 - slot]);
  if (!fill) return std::nullopt;
  return ScoreChange{slot == 1 ? kKeep : kHide, &op, op.operands[0], *fill};
}

std::optional<Scores> MatchSoftmaxOfProduct(const GraphIndex& index,
                                            const FlatOp& op, Claims& claims) {
  if (!Applies(op, ScalarFunction::kDiv)) return std::nullopt;
  const FlatOp* exp = index.Maker(op.operands[0], ScalarFunction::kExp);
  const Shape& shape = index.shape(op.operands[0]);
  if (exp == nullptr || shape.size() < 2) return std::nullopt;
  const int64_t axis =
      std::ranges::mismatch(shape, index.shape(op.operands[1])).in1 -
      shape.begin();
  if (ReducedRows(index, op.operands[1], Combiner::kSum, axis, claims) !=
      op.operands[0])
    return std::nullopt;
  const FlatOp* shift = index.Maker(exp->operands[0], ScalarFunction::kSub);
  if (shift == nullptr || ReducedRows(index, shift->operands[1], Combiner::kMax,
                                      axis, claims) != shift->operands[0]) {
    return std::nullopt;
  }
  claims.insert(claims.end(), {&op, exp, shift});
  Scores scores;
  int visits = 0;
  if (!TraceScores(index, shift->operands[0], visits, scores, claims) ||
      !KeepsFrame(index, scores, shift->operands[0])) {
    return std::nullopt;
  }
  const int64_t keys = scores.frame.empty() ? axis : scores.frame[axis];
  if (keys != std::ssize(shape) - 1) return std::nullopt;
  return scores;
}

bool DescribeScores(const GraphIndex& index, const Scores& scores,
                    AttentionPattern& pattern) {
  using enum ScoreChange::Kind;
  const FlatOp& product = *scores.product;
  pattern.query = TraceOperand(index, product, 0, false, true);
  pattern.key = TraceOperand(index, product, 1, true, true);
  ScoreRule& rule = pattern.rule;
  rule.scale = pattern.query.factor * pattern.key.factor;
  std::vector<ScoreChange>& bias = pattern.bias = scores.changes;
  if (!TakeScales(bias, rule)) return false;
  pattern.scores = bias.empty() ? index.shape(product.results[0])
                                : StackShape(index, bias[0]);

  double factor = 1;  // Of the changes that follow.
  for (auto change = bias.rbegin(); change != bias.rend(); ++change) {
    if (change->kind == kScale) {
      factor *= change->number;
      continue;
    }
    const bool selects = change->kind == kKeep || change->kind == kHide;
    if (change->kind == kTanh || StackShape(index, *change) != pattern.scores ||
        (selects && !(change->number * factor <= ScoreRule::kHidden))) {
      return false;
    }
    rule.bias_replaces |= selects;
  }
  rule.scale *= factor;
  rule.cap *= factor;
  const auto is_moderate = [](double x) {
    return std::isnormal(static_cast<float>(x));
  };
  const bool is_capped =
      std::ranges::count(scores.changes, kTanh, &ScoreChange::kind) > 0;
  return is_moderate(rule.scale) &&
         (!is_capped || (rule.cap > 0 && is_moderate(rule.cap)));
}

}  // namespace sluice::lowering
