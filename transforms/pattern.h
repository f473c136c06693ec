// The shape of a few ops, for Rewriter::Match.
//
//   ValueId x;
//   const Pattern silu = {kMul, {&x, {kSigmoid, {&x}}}};

#ifndef SLUICE_TRANSFORMS_PATTERN_H_
#define SLUICE_TRANSFORMS_PATTERN_H_

#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "sluice/ir/id.h"
#include "sluice/ir/primitive.h"
#include "sluice/ops/primitives/scalar_function.h"
#include "sluice/ops/tensor.h"

namespace sluice::internal {
class PatternMatcher;
}  // namespace sluice::internal

namespace sluice::transforms {

// A match stores what it found behind the pointers. A failure stores nothing.
// NOLINTBEGIN(google-explicit-constructor): patterns nest in braces.
class Pattern {
 public:
  using List = std::initializer_list<Pattern>;

  // Any value. A pointer that stands twice matches only one value twice.
  Pattern(ValueId* value) : value_(value) {}
  // A constant whose one element is this, rounded to its dtype.
  template <Literal T>
  Pattern(T number) : number_(static_cast<double>(number)) {}
  // An elementwise op. Its operands match in either order, if that is the same.
  Pattern(ScalarFunction function, List operands);
  // An op with these very attributes: {prim::Transpose{{1, 0}}, {&x}}.
  Pattern(const Primitive& primitive, List operands);
  // An op of this kind, with any attributes.
  template <typename T>
    requires requires { T::kName; }
  Pattern(T* found, List operands)
      : accepts_([](const Primitive& p) { return p.As<T>() != nullptr; }),
        store_([found](const Primitive& p) { *found = *p.As<T>(); }),
        operands_(operands) {}
  // A Call of the composite with this name.
  Pattern(std::string composite, List operands);

  // The same, which also stores the value that it matches. Only then does an op
  // match by any result but its first.
  Pattern Bind(ValueId* value) const;

 private:
  friend class internal::PatternMatcher;

  ValueId* value_ = nullptr;
  std::optional<double> number_;
  // Of an op.
  std::function<bool(const Primitive&)> accepts_;
  std::function<void(const Primitive&)> store_;
  std::optional<std::string> composite_;
  std::vector<Pattern> operands_;
};
// NOLINTEND(google-explicit-constructor)

}  // namespace sluice::transforms

#endif  // SLUICE_TRANSFORMS_PATTERN_H_
