// Arithmetic is done in i64 or f64 and then cast. For these functions that is
// the same as computing in the narrower type.

#include "sluice/transforms/evaluate.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/deferred.h"
#include "sluice/ops/primitives/catalog.h"

namespace sluice::transforms {
namespace {

using enum ScalarFunction;
using Index = std::vector<int64_t>;

// Where `index` lies in an array that broadcasts to the indexed shape.
int64_t Offset(const Shape& shape, const Index& index) {
  const size_t skipped = index.size() - shape.size();
  int64_t offset = 0;
  for (int i = 0; i < shape.size(); ++i) {
    offset = offset * shape[i] + (shape[i] == 1 ? 0 : index[skipped + i]);
  }
  return offset;
}

Index IndexAt(const Shape& shape, int64_t offset) {
  Index index(shape.size());
  for (size_t i = shape.size(); i-- > 0; offset /= shape[i]) {
    index[i] = offset % shape[i];
  }
  return index;
}

template <typename T>
std::optional<T> Compare(ScalarFunction function, T a, T b) {
  // clang-format off
  switch (function) {
    case kEqual:        return a == b;
    case kNotEqual:     return a != b;
    case kLess:         return a < b;
    case kLessEqual:    return a <= b;
    case kGreater:      return a > b;
    case kGreaterEqual: return a >= b;
    case kMin:          return a < b || std::isnan(a) ? a : b;
    case kMax:          return a > b || std::isnan(a) ? a : b;
    case kRelu:         return a <= 0 ? 0 : a;
    case kSign:         return a > 0 ? 1 : a < 0 ? -1 : a;
    default:            return std::nullopt;
  }
  // clang-format on
}

std::optional<double> Apply(ScalarFunction function, double a, double b) {
  // clang-format off
  switch (function) {
    case kNeg:   return -a;
    case kAbs:   return std::abs(a);
    case kFloor: return std::floor(a);
    case kCeil:  return std::ceil(a);
    case kRound: return std::nearbyint(a);
    case kSqrt:  return std::sqrt(a);
    case kAdd:   return a + b;
    case kSub:   return a - b;
    case kMul:   return a * b;
    case kDiv:   return a / b;
    case kRem:   return std::fmod(a, b);
    case kPow:   return std::pow(a, b);
    default:     return Compare(function, a, b);
  }
  // clang-format on
}

int64_t Power(uint64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != UINT64_MAX) return 0;
  uint64_t power = 1;
  for (uint64_t bits = exponent; bits != 0; bits >>= 1, base *= base) {
    if (bits & 1) power *= base;
  }
  return static_cast<int64_t>(power);
}

std::optional<int64_t> Apply(ScalarFunction function, int64_t a, int64_t b) {
  const uint64_t wrapping = a;
  // clang-format off
  switch (function) {
    case kNeg: return -wrapping;
    case kAbs: return a < 0 ? -wrapping : wrapping;
    case kNot: return ~a;
    case kAdd: return wrapping + b;
    case kSub: return wrapping - b;
    case kMul: return wrapping * b;
    case kDiv: return b == 0 ? 0 : b == -1 ? -wrapping : a / b;
    case kRem: return b == 0 ? a : b == -1 ? 0 : a % b;
    case kPow: return Power(a, b);
    case kAnd: return a & b;
    case kOr:  return a | b;
    case kXor: return a ^ b;
    default:   return Compare(function, a, b);
  }
  // clang-format on
}

ScalarFunction FunctionOf(Combiner combiner) {
  static constexpr ScalarFunction kFunctions[] = {kAdd, kMul, kMin, kMax};
  return kFunctions[static_cast<int>(combiner)];
}

// One overload for each primitive that can be evaluated.
class Evaluator {
 public:
  using Result = std::optional<Array>;

  Evaluator(absl::Span<const Array> operands, const TensorType& type)
      : in_(operands), type_(type) {}

  Result operator()(const void* /*other*/) const { return std::nullopt; }

  Result operator()(const prim::Cast* op) const {
    return in_[0].Cast(op->dtype).value();
  }

  Result operator()(const prim::Iota* op) const {
    return Compute<int64_t>([&](const Index& at) { return at[op->axis]; });
  }

  Result operator()(const prim::Broadcast* /*op*/) const {
    return Rearrange([](Index& /*at*/) { return 0; });
  }

  Result operator()(const prim::Transpose* op) const {
    return Rearrange([&](Index& at) {
      const Index to = at;
      for (int i = 0; i < to.size(); ++i) at[op->permutation[i]] = to[i];
      return 0;
    });
  }

  Result operator()(const prim::Slice* op) const {
    return Rearrange([&](Index& at) {
      for (int i = 0; i < at.size(); ++i) {
        at[i] = op->starts[i] + at[i] * op->steps[i];
      }
      return 0;
    });
  }

  Result operator()(const prim::Pad* op) const {
    return Rearrange([&](Index& at) {
      for (int i = 0; i < at.size(); ++i) {
        const int64_t spread = at[i] - op->low[i];
        at[i] = spread / (op->interior[i] + 1);
        if (spread < 0 || spread % (op->interior[i] + 1) != 0 ||
            at[i] >= in_[0].shape()[i]) {
          return 1;
        }
      }
      return 0;
    });
  }

  Result operator()(const prim::Concat* op) const {
    return Rearrange([&](Index& at) {
      int piece = 0;
      while (at[op->axis] >= in_[piece].shape()[op->axis]) {
        at[op->axis] -= in_[piece++].shape()[op->axis];
      }
      return piece;
    });
  }

  Result operator()(const prim::Gather* op) const {
    if (in_[1].dtype() == kU64) return std::nullopt;
    const Array indices = in_[1].Cast(kI64).value();
    const int64_t extent = in_[0].shape()[op->axis];
    return Rearrange([&](Index& at) {
      const int64_t i = At<int64_t>(indices, at);
      at[op->axis] = std::clamp<int64_t>(i < 0 ? i + extent : i, 0, extent - 1);
      return 0;
    });
  }

  Result operator()(const prim::Scatter* op) const {
    if (op->combiner != Combiner::kReplace || in_[1].dtype() == kU64) {
      return std::nullopt;
    }
    const Array indices = in_[1].Cast(kI64).value();
    const int64_t extent = type_.shape[op->axis];
    Array result = in_[0];
    for (int64_t from = 0; from < in_[2].element_count(); ++from) {
      Index at = IndexAt(in_[2].shape(), from);
      const int64_t i = At<int64_t>(indices, at);
      if (i < -extent || i >= extent) continue;
      at[op->axis] = i < 0 ? i + extent : i;
      CopyElement(in_[2], from, result, Offset(type_.shape, at));
    }
    return result;
  }

  Result operator()(const prim::Elementwise* op) const {
    if (op->function == kSelect) {
      return Rearrange([&](Index& at) { return At<bool>(in_[0], at) ? 1 : 2; });
    }
    const DType dtype = in_[0].dtype();
    if (dtype == kU64) return std::nullopt;
    if (IsFloat(dtype)) return Map<double>(op->function);
    if (dtype != kBool || op->function != kNot) {
      return Map<int64_t>(op->function);
    }
    return Compute<int64_t>(
        [&](const Index& i) { return !At<bool>(in_[0], i); });
  }

  Result operator()(const prim::Reduce* op) const {
    Shape kept = in_[0].shape();
    for (int64_t axis : op->axes) kept[axis] = 1;
    return Accumulate(op->combiner,
                      [&](const Index& at) { return Offset(kept, at); });
  }

  Result operator()(const prim::Scan* op) const {
    if (op->reverse || IsFloat(type_.dtype) || type_.dtype == kU64) {
      return std::nullopt;
    }
    Array wide = in_[0].Cast(kI64).value();
    const absl::Span<int64_t> values = wide.mutable_values<int64_t>();
    for (int64_t i = 0; i < values.size(); ++i) {
      Index before = IndexAt(type_.shape, i);
      if (--before[op->axis] < 0) continue;
      values[i] = Apply(FunctionOf(op->combiner),
                        values[Offset(type_.shape, before)], values[i])
                      .value_or(0);
    }
    return wide.Cast(type_.dtype).value();
  }

 private:
  template <typename T>
  static T At(const Array& array, const Index& at) {
    return array.values<T>()[Offset(array.shape(), at)];
  }

  static void CopyElement(const Array& source, int64_t from, Array& target,
                          int64_t to) {
    const int64_t size = ByteSize(source.dtype());
    std::memcpy(&target.mutable_bytes()[to * size],
                &source.bytes()[from * size], size);
  }

  // `source` names the operand that an element comes from, and rewrites the
  // element's index to the one that it has there.
  Array Rearrange(absl::FunctionRef<int(Index&)> source) const {
    Array result = Array::Zeros(type_).value();
    for (int64_t i = 0; i < result.element_count(); ++i) {
      Index at = IndexAt(type_.shape, i);
      const Array& operand = in_[source(at)];
      CopyElement(operand, Offset(operand.shape(), at), result, i);
    }
    return result;
  }

  template <typename T>
  Result Compute(
      absl::FunctionRef<std::optional<T>(const Index&)> element) const {
    Array wide = Array::Zeros({kDTypeOf<T>, type_.shape}).value();
    const absl::Span<T> values = wide.mutable_values<T>();
    for (int64_t i = 0; i < values.size(); ++i) {
      const std::optional<T> value = element(IndexAt(type_.shape, i));
      if (!value) return std::nullopt;
      values[i] = *value;
    }
    return wide.Cast(type_.dtype).value();
  }

  template <typename T>
  Result Map(ScalarFunction function) const {
    const Array a = in_.front().Cast(kDTypeOf<T>).value();
    const Array b = in_.back().Cast(kDTypeOf<T>).value();
    return Compute<T>([&](const Index& at) {
      return Apply(function, At<T>(a, at), At<T>(b, at));
    });
  }

  // Combines each element of the operand into the result's element `target`.
  Result Accumulate(Combiner combiner,
                    absl::FunctionRef<int64_t(const Index&)> target) const {
    if (type_.dtype == kU64) return std::nullopt;
    if (in_[0].element_count() == 0 && combiner > Combiner::kProduct) {
      return std::nullopt;
    }
    auto run = [&]<typename T>(T identity) {
      const Array x = in_[0].Cast(kDTypeOf<T>).value();
      std::vector<std::optional<T>> totals(type_.element_count());
      for (int64_t i = 0; i < x.element_count(); ++i) {
        std::optional<T>& total = totals[target(IndexAt(x.shape(), i))];
        const T value = x.values<T>()[i];
        // As on the devices, where a sum of negative zeros is positive.
        if (combiner == Combiner::kSum && !total) total = identity;
        total = total ? Apply(FunctionOf(combiner), *total, value) : value;
      }
      return Compute<T>([&](const Index& at) {
        return totals[Offset(type_.shape, at)].value_or(identity);
      });
    };
    const bool one = combiner == Combiner::kProduct;
    return IsFloat(type_.dtype) ? run(one ? 1.0 : 0.0) : run(int64_t{one});
  }

  absl::Span<const Array> in_;
  const TensorType& type_;
};

}  // namespace

std::optional<Array> Evaluate(const Primitive& primitive,
                              absl::Span<const Array> operands,
                              const TensorType& result) {
  // A reshape shares its bytes, so it is free at any size.
  if (const auto* reshape = primitive.As<prim::Reshape>()) {
    return operands[0].Reshape(reshape->shape).value();
  }
  // Elements are widened, which an empty tensor's other extents may forbid.
  const auto is_small = [](const TensorType& type) {
    return type.element_count() <= kMaxEvaluatedElements &&
           TensorType{kF64, type.shape}.Validate().ok();
  };
  if (!is_small(result) ||
      !std::ranges::all_of(operands, is_small, &Array::type)) {
    return std::nullopt;
  }
  std::vector<Array> in_memory;
  for (const Array& operand : operands) {
    absl::StatusOr<Array> array = internal::Deferred::InMemory(operand);
    if (!array.ok()) return std::nullopt;
    in_memory.push_back(*std::move(array));
  }
  return std::visit(Evaluator(in_memory, result), prim::Unwrap(primitive));
}

}  // namespace sluice::transforms
