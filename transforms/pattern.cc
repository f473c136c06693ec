#include "sluice/transforms/pattern.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>
#include <vector>

#include "sluice/ir/control_flow.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/transforms/internal/edits.h"
#include "sluice/transforms/rewriter.h"

namespace sluice::internal {

using transforms::Pattern;
using transforms::Rewriter;

// One attempt at a match. It is copied wherever there are two ways to go on.
class PatternMatcher {
 public:
  PatternMatcher(const Rewriter& rewriter, const Edits& edits, OpId root)
      : rewriter_(rewriter), edits_(edits), root_(root) {}

  bool Run(const Pattern& pattern) && {
    const Op& op = edits_.graph.op(root_);
    const ValueId result = op.results.empty() ? ValueId() : op.results[0];
    if (!Bind(pattern, result)) return false;
    if (pattern.accepts_) return Enter(pattern, op);
    return !pattern.number_ && Finish();
  }

 private:
  static bool Commutes(const Primitive& primitive) {
    using enum ScalarFunction;
    constexpr std::array kFunctions = {kAdd, kMul, kMin,   kMax,     kAnd,
                                       kOr,  kXor, kEqual, kNotEqual};
    const auto* op = primitive.As<prim::Elementwise>();
    return op != nullptr && std::ranges::count(kFunctions, op->function) > 0;
  }

  bool IsNumber(ValueId value, double number) const {
    const Array* constant = rewriter_.ConstantOf(value);
    if (constant == nullptr || constant->element_count() != 1) return false;
    const DType held = IsFloat(constant->dtype()) ? constant->dtype() : kF64;
    const auto element = [](const Array& array) {
      return array.Cast(kF64).value().values<double>()[0];
    };
    return element(*constant) ==
           element(Array::Scalar(number).Cast(held).value());
  }

  bool Bind(const Pattern& pattern, ValueId value) {
    if (pattern.value_ == nullptr) return true;
    for (const auto& [place, bound] : values_) {
      if (place == pattern.value_) return bound == value;
    }
    values_.emplace_back(pattern.value_, value);
    return true;
  }

  bool Enter(const Pattern& pattern, const Op& op) {
    if (!op.updates.empty() || !pattern.accepts_(op.primitive) ||
        op.operands.size() != pattern.operands_.size()) {
      return false;
    }
    if (pattern.composite_) {
      const Composite* composite = rewriter_.CompositeOf(op);
      if (composite == nullptr || composite->name != pattern.composite_)
        return false;
    }
    if (pattern.store_) ops_.emplace_back(&pattern, &op);
    for (int i = 0; i < op.operands.size(); ++i)
      goals_.emplace_back(&pattern.operands_[i], op.operands[i]);
    if (!Commutes(op.primitive)) return Finish();
    if (PatternMatcher(*this).Finish()) return true;
    std::swap(goals_.end()[-1].second, goals_.end()[-2].second);
    return Finish();
  }

  bool Finish() {
    while (!goals_.empty()) {
      const Pattern& pattern = *goals_.back().first;
      const ValueId value = rewriter_.ReplacementOf(goals_.back().second);
      goals_.pop_back();
      // A replacement could not read a value that an update has overwritten.
      const OpId updater = edits_.index().updaters[value.index()];
      if ((updater.valid() && updater < root_) || !Bind(pattern, value) ||
          (pattern.number_ && !IsNumber(value, *pattern.number_))) {
        return false;
      }
      if (!pattern.accepts_) continue;
      const OpId producer = rewriter_.Producer(value);
      if (!producer.valid() || edits_.spliced.contains(value) ||
          rewriter_.ConstantOf(value) != nullptr)
        return false;
      const Op& op = edits_.graph.op(producer);
      return (pattern.value_ != nullptr || value == op.results[0]) &&
             Enter(pattern, op);
    }
    for (const auto& [place, value] : values_) *place = value;
    for (const auto& [pattern, op] : ops_) pattern->store_(op->primitive);
    return true;
  }

  const Rewriter& rewriter_;
  const Edits& edits_;
  const OpId root_;
  std::vector<std::pair<const Pattern*, ValueId>> goals_;
  std::vector<std::pair<ValueId*, ValueId>> values_;
  std::vector<std::pair<const Pattern*, const Op*>> ops_;
};

}  // namespace sluice::internal

namespace sluice::transforms {

Pattern::Pattern(ScalarFunction function, List operands)
    : Pattern(prim::Elementwise{function}, operands) {}

Pattern::Pattern(const Primitive& primitive, List operands)
    : accepts_([primitive](const Primitive& p) { return p == primitive; }),
      operands_(operands) {}

Pattern::Pattern(std::string composite, List operands)
    : accepts_(
          [](const Primitive& p) { return p.As<prim::Call>() != nullptr; }),
      composite_(std::move(composite)),
      operands_(operands) {}

Pattern Pattern::Bind(ValueId* value) const {
  Pattern named = *this;
  named.value_ = value;
  return named;
}

bool Rewriter::Match(const Op& op, const Pattern& pattern) const {
  const OpId root = IdOf(op);
  return root.valid() &&
         internal::PatternMatcher(*this, edits_, root).Run(pattern);
}

}  // namespace sluice::transforms
