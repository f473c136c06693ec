#include "sluice/backends/lowering/attention/recognize.h"

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "sluice/backends/lowering/attention/graph_index.h"
#include "sluice/backends/lowering/attention/mask.h"
#include "sluice/backends/lowering/attention/matrices.h"
#include "sluice/backends/lowering/attention/pattern.h"
#include "sluice/backends/lowering/graph/lowered_ops.h"

namespace sluice::lowering {
namespace {

// With fewer, the scores are small, and plain products are as fast.
constexpr int64_t kFewestKeys = 8;
// A head with fewer scores takes longer to set up than its tiles save. Only for
// a few heads do the steps that are saved make up for that.
constexpr int64_t kFewestScores = 2048;
constexpr int64_t kFewHeads = 8;

bool HasBias(const FlatOp& op) {
  return op.traits.bias_slot >= 0 && op.traits.bias_slot < op.operands.size();
}

struct Recognized : AttentionPattern {
  DType dtype = kF32;
  int64_t key_width = 0;
  int64_t value_width = 0;
  std::vector<ValueId> gradients;  // Once their op has been added.
};

class AttentionRewriter {
 public:
  AttentionRewriter(const FlatGraph& graph, const Target& target)
      : graph_(graph), index_(graph) {
    for (const FlatOp& op : graph.ops) {
      has_work_ |= HasBias(op);
      if (!Applies(op, ScalarFunction::kDiv)) continue;
      std::optional<AttentionPattern> pattern = MatchAttention(index_, op);
      if (pattern) Consider({*std::move(pattern)}, target);
    }
  }

  bool has_work() const { return has_work_; }

  FlatGraph Rewrite(Additions& additions) {
    GraphWriter writer(graph_, additions);
    for (int32_t i = 0; i < graph_.ops.size(); ++i) {
      const FlatOp& op = graph_.ops[i];
      const auto found = by_result_.find(&op);
      if (found == by_result_.end()) {
        KeepWithOwnMask(writer, i);
      } else if (&op == found->second->output.op) {
        AddOutput(writer, *found->second);
      } else {
        AddGradient(writer, *found->second, op);
      }
    }
    return std::move(writer).Finish();
  }

 private:
  int64_t WidthOf(const Matrices& matrices) const {
    return index_.shape(matrices.value).rbegin()[matrices.transposed];
  }

  void Consider(Recognized found, const Target& target) {
    std::vector<const FlatOp*> results = {
        found.output.op, found.query_gradient.op, found.key_gradient.op,
        found.value_gradient.op};
    std::erase(results, nullptr);
    std::vector<ValueId> values = {found.query.value, found.key.value,
                                   found.value.value};
    for (const FlatOp* op : results) {
      if (by_result_.contains(op) || absorbed_.contains(op)) return;
      values.push_back(op->results[0]);
    }
    found.dtype = index_.type(values[0]).dtype;
    for (const ValueId value : values) {
      if (index_.type(value).element_count() == 0) return;
      if (index_.type(value).dtype != found.dtype)
        found.dtype = RegisterType(found.dtype);
    }
    found.key_width = WidthOf(found.key);
    found.value_width = WidthOf(found.value);
    // Any product with the transposed weights looks like the value's gradient.
    if (found.output_gradient &&
        WidthOf(*found.output_gradient) != found.value_width)
      return;
    if (!target.TakesAttention(found.dtype, found.key_width,
                               found.value_width) ||
        !Pays(found, target)) {
      return;
    }
    // The product that ends one attention may begin another.
    std::vector<const FlatOp*> inside;
    for (const auto* ops : {&found.weight_ops, &found.gradient_ops}) {
      for (const int32_t i : *ops) inside.push_back(&graph_.ops[i]);
    }
    if (std::ranges::any_of(
            inside, [&](const FlatOp* op) { return by_result_.contains(op); }))
      return;
    absorbed_.insert(inside.begin(), inside.end());
    Recognized& kept = found_.emplace_back(std::move(found));
    for (const FlatOp* op : results) by_result_[op] = &kept;
    has_work_ = true;
  }

  // Whether it keeps the keys before a position that only the run knows.
  bool IsRunTimeLength(const ScoreChange& change) const {
    if (change.kind != ScoreChange::Kind::kKeep) return false;
    const FlatOp* less = index_.Maker(change.operand, ScalarFunction::kLess);
    const FlatOp* positions =
        less != nullptr ? index_.Maker(less->operands[0]) : nullptr;
    return positions != nullptr && positions->As<prim::Iota>() != nullptr &&
           index_.type(less->operands[1]).element_count() == 1 &&
           index_.Maker(less->operands[1]) != nullptr;
  }

  bool Pays(const Recognized& found, const Target& target) const {
    const int64_t queries = found.scores.end()[-2];
    // Keys or values that lie the other way round have to be copied.
    const int64_t copied =
        (LiesByRows(index_, found.key) ? 0 : found.key_width) +
        (LiesByRows(index_, found.value) ? 0 : found.value_width);
    const int64_t keys = found.scores.back();
    if (keys < kFewestKeys || queries < copied) return false;
    // Products would need copies of repeated heads.
    if (std::ranges::any_of(found.key.runs, &BatchRun::repeats)) return true;
    // Only tiles can skip the unused end of a cache.
    if (std::ranges::any_of(found.bias, [&](const ScoreChange& change) {
          return IsRunTimeLength(change);
        }))
      return true;
    if (queries == 1 && target.FusesVectorProducts()) return false;
    return queries * keys >= kFewestScores ||
           ElementCount(BatchOf(found.scores)) <= kFewHeads;
  }

  // For the ops of composites.
  void KeepWithOwnMask(GraphWriter& writer, int32_t i) const {
    const FlatOp& op = graph_.ops[i];
    if (!HasBias(op)) {
      writer.Keep(i);
      return;
    }
    Shape scores = index_.shape(op.operands[0]);
    scores.back() = index_.shape(op.operands[1]).end()[-2];
    writer.StandFor({i});
    const ValueId bias =
        AddMaskCopy(writer, index_, op.operands.back(), scores);
    writer.Keep(i).operands.back() = writer.Current(bias);
  }

  ValueId AddBias(GraphWriter& writer, const Recognized& found) const {
    using enum ScoreChange::Kind;
    const DType dtype = RegisterType(found.dtype);
    const auto apply = [&](ScalarFunction function,
                           absl::Span<const ValueId> operands) {
      return writer.Add(prim::Elementwise{function}, operands);
    };
    ValueId bias;  // 0 while it is invalid.
    for (const ScoreChange& change : found.bias) {
      if (change.kind == kScale) {
        bias = AddScaling(writer, bias, change.number);
        continue;
      }
      ValueId term = AddMaskCopy(writer, index_, change.operand, found.scores,
                                 change.frame);
      if (change.kind == kAdd || change.kind == kSubtract) {
        term = AddCast(writer, term, dtype);
        if (change.kind == kSubtract)
          term = apply(ScalarFunction::kNeg, {term});
        bias = bias.valid() ? apply(ScalarFunction::kAdd, {bias, term}) : term;
        continue;
      }
      if (!bias.valid()) bias = AddLiteral(writer, 0, dtype);
      ValueId fill = AddLiteral(writer, change.number, dtype);
      if (change.kind == kHide) std::swap(bias, fill);
      bias = apply(ScalarFunction::kSelect, {term, bias, fill});
    }
    return bias;
  }

  // Makes `value` stand for the result of an old product.
  void Deliver(GraphWriter& writer, ValueId value, double factor,
               const ResultProduct& product) const {
    const ValueId old = product.op->results[0];
    if (product.transposed) value = AddTransposed(writer, value);
    value = AddCast(writer, AddScaling(writer, value, factor),
                    index_.type(old).dtype);
    writer.Replace(old, writer.Add(prim::Reshape{index_.shape(old)}, {value}));
  }

  void AddOutput(GraphWriter& writer, const Recognized& found) const {
    std::vector<int32_t> old = {index_.PositionOf(*found.output.op)};
    old.insert(old.end(), found.weight_ops.begin(), found.weight_ops.end());
    writer.StandFor(old);
    const Shape batch = BatchOf(found.scores);
    const std::optional<Shape> shared = SharedBatch(found.key, batch);
    const Shape& key_batch =
        shared && shared == SharedBatch(found.value, batch) ? *shared : batch;
    std::vector<ValueId> operands = {
        AddMatrices(writer, found.query, found.dtype, batch),
        AddMatrices(writer, found.key, found.dtype, key_batch),
        AddMatrices(writer, found.value, found.dtype, key_batch)};
    if (!found.bias.empty()) operands.push_back(AddBias(writer, found));
    TensorType type = {found.dtype, found.scores};
    type.shape.back() = found.value_width;
    const ValueId output =
        writer.Add(Attend{.rule = found.rule}, operands, {type}).results[0];
    Deliver(writer, output, 1, found.output);
  }

  void AddGradientOp(GraphWriter& writer, Recognized& found) const {
    std::vector<int32_t> old = {index_.PositionOf(*found.FirstGradient())};
    for (const auto& [op, transposed] :
         {found.query_gradient, found.key_gradient, found.value_gradient}) {
      if (op != nullptr) old.push_back(index_.PositionOf(*op));
    }
    old.insert(old.end(), found.weight_ops.begin(), found.weight_ops.end());
    old.insert(old.end(), found.gradient_ops.begin(), found.gradient_ops.end());
    writer.StandFor(old);
    std::vector<ValueId> operands;
    std::vector<TensorType> types;
    for (const Matrices& matrices :
         {found.query, found.key, found.value, found.output_gradient.value()}) {
      operands.push_back(
          AddMatrices(writer, matrices, found.dtype, BatchOf(found.scores)));
      types.push_back(writer.type(operands.back()));
    }
    types.pop_back();
    if (!found.bias.empty()) operands.push_back(AddBias(writer, found));
    const FlatOp& op =
        writer.Add(AttendBackward{.rule = found.rule}, operands, types);
    found.gradients.assign(op.results.begin(), op.results.end());
  }

  void AddGradient(GraphWriter& writer, Recognized& found,
                   const FlatOp& op) const {
    if (found.gradients.empty()) AddGradientOp(writer, found);
    writer.StandFor({index_.PositionOf(op)});
    if (&op == found.query_gradient.op) {
      Deliver(writer, found.gradients[0], 1 / found.query.factor,
              found.query_gradient);
    } else if (&op == found.key_gradient.op) {
      Deliver(writer, found.gradients[1], 1 / found.key.factor,
              found.key_gradient);
    } else {
      Deliver(writer, found.gradients[2], 1, found.value_gradient);
    }
  }

  const FlatGraph& graph_;
  const GraphIndex index_;
  bool has_work_ = false;
  std::deque<Recognized> found_;
  absl::flat_hash_map<const FlatOp*, Recognized*> by_result_;
  absl::flat_hash_set<const FlatOp*> absorbed_;
};

void RecognizeIn(FlatGraph& graph, const Target& target, Additions& additions) {
  bool has_product = false;
  bool has_softmax = false;
  bool has_bias = false;
  for (FlatOp& op : graph.ops) {
    for (FlatBody& body : op.bodies) RecognizeIn(body.graph, target, additions);
    has_product |= op.traits.is_product;
    has_softmax |= has_product && Applies(op, ScalarFunction::kExp);
    has_bias |= HasBias(op);
  }
  if (!has_softmax && !has_bias) return;
  AttentionRewriter rewriter(graph, target);
  if (rewriter.has_work()) graph = rewriter.Rewrite(additions);
}

}  // namespace

void RecognizeAttention(FlatProgram& program, const Target& target,
                        Additions& additions) {
  for (std::optional<FlatContext>& context : program.contexts) {
    if (context) RecognizeIn(context->graph, target, additions);
  }
}

}  // namespace sluice::lowering
