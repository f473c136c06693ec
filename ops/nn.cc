#include "sluice/ops/nn.h"

#include <algorithm>
#include <cstdint>
#include <numbers>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/gradients/backward.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/primitives/primitives.h"
#include "sluice/ops/reduction.h"

namespace sluice {
namespace {

using internal::AsTensor;
using internal::Compose;
using internal::Emit;
using internal::Forward;
using internal::Ints;
using internal::Named;
using internal::Result;
using internal::Tensors;
using internal::Unnamed;
using internal::UnnamedAxes;
using internal::Widened;
using internal::WithRule;

constexpr ReduceOptions kKeep = {.keep_dims = true};

// A composite of floats whose `formula` sees the first operand at least as f32.
Tensor Formula(std::string_view name, const Operands& operands,
               absl::FunctionRef<Result(const Tensor&)> formula) {
  return Compose(name, operands.flat(), [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    SLUICE_ASSIGN_OR_RETURN(const Tensor result, formula(Widened(x)));
    return internal::Narrowed(result, x.dtype());
  });
}

// Runs `formula` with every axis positional. Reductions then keep their axes,
// which lets lowering fuse the whole formula.
Result AlongAxes(
    const Tensor& x, const Axes& axes,
    absl::FunctionRef<Tensor(const Tensor&, const Ints&)> formula) {
  SLUICE_ASSIGN_OR_RETURN(const Ints listed, UnnamedAxes(x, axes));
  return Named(formula(Unnamed(x), listed), x.dims());
}

// An elementwise formula whose gradient keeps only x, and is one fused step.
Tensor Activation(std::string_view name, const Operand& x,
                  Tensor (*formula)(const Tensor&),
                  Tensor (*slope)(const Tensor&)) {
  return Formula(name, x, [&](const Tensor& x) {
    return WithRule(formula(x), {x}, [slope](const Forward& forward) {
      return Tensors{forward.gradients[0] * slope(forward.operand(0))};
    });
  });
}

struct Normalizer {
  Tensor Centered(const Tensor& x) const {
    return center ? x - Mean(x, axes, kKeep) : x;
  }
  Tensor Factor(const Tensor& centered) const {
    return Rsqrt(Mean(centered * centered, axes, kKeep) + epsilon);
  }
  Tensor Apply(const Tensor& x) const {
    const Tensor centered = Centered(x);
    return centered * Factor(centered);
  }

  // The gradients of x and of the scale, if there is one. Each works out the
  // statistics of a row for itself, so the forward pass stays one fused step.
  Tensors operator()(const Forward& forward) const {
    const bool scaled = forward.types.size() == 2;
    const Tensor x = forward.operand(0);
    const Tensor& given = forward.gradients[0];
    const Tensor g = scaled ? given * forward.operand(1) : given;
    const Tensor centered = Centered(x);
    const Tensor factor = Factor(centered);
    const Tensor y = centered * factor;
    const Tensor along_y = y * Mean(g * y, axes, kKeep);
    Tensors gradients = {(Centered(g) - along_y) * factor};
    if (scaled) gradients.push_back(given * Apply(x));
    return gradients;
  }

  Ints axes;
  double epsilon;
  bool center;
};

Tensor Normalize(std::string_view name, const Operand& x,
                 const NormOptions& options, bool center) {
  std::vector<Operand> operands = {x};
  if (options.scale) operands.emplace_back(*options.scale);
  if (options.bias) operands.emplace_back(*options.bias);
  return Formula(name, operands, [&](const Tensor& wide) -> Result {
    for (const Operand& operand : operands) {
      if (operand.dtype() == x.dtype()) continue;
      return InvalidArgument("dtypes ", x.dtype(), " and ", operand.dtype(),
                             " differ; cast one of them");
    }
    SLUICE_ASSIGN_OR_RETURN(const Ints axes, UnnamedAxes(wide, options.axes));
    const Normalizer normalizer = {axes, options.epsilon, center};
    Tensor y = WithRule(Named(normalizer.Apply(Unnamed(wide)), wide.dims()),
                        {wide}, normalizer);
    if (options.scale) {
      const Tensor scale = Widened(*options.scale);
      y = Emit(prim::Elementwise{ScalarFunction::kMul}, {y, scale});
      if (scale.dims().empty() && y.shape() == wide.shape()) {
        y = WithRule(y, {wide, scale}, normalizer);
      }
    }
    return options.bias ? y + Widened(*options.bias) : y;
  });
}

// One entry for each spatial axis of x. Other lengths are left to the type
// rule.
Ints PerAxis(const Tensor& x, const Ints& given, const Ints& fallback) {
  const Ints& list = given.empty() ? fallback : given;
  return list.size() == 1 ? Ints(std::max(x.rank() - 2, 0), list[0]) : list;
}

prim::Sliding SlidingOf(const Tensor& x, const auto& options,
                        const Ints& default_strides) {
  const Ints padding = PerAxis(x, options.padding, {0});
  return {PerAxis(x, options.strides, default_strides), padding,
          PerAxis(x, options.padding_high, padding),
          PerAxis(x, options.dilations, {1})};
}

prim::Pool PoolOf(Combiner combiner, const Tensor& x, const Ints& window,
                  const PoolOptions& options) {
  return {combiner, PerAxis(x, window, {}), SlidingOf(x, options, window)};
}

}  // namespace

Tensor MatMul(const Operand& a, const Operand& b) {
  return Compose("MatMul", {a, b}, [&](const Tensor& a) -> Result {
    const Tensor other = AsTensor(b, a.dtype());
    if (a.rank() == 0 || other.rank() == 0) {
      return InvalidArgument("both operands need at least one axis");
    }
    const Tensor product = Emit(
        prim::MatMul{}, {a.rank() == 1 ? ExpandDims(a, 0) : a,
                         other.rank() == 1 ? ExpandDims(other, 1) : other});
    Ints added;
    if (a.rank() == 1) added.push_back(-2);
    if (other.rank() == 1) added.push_back(-1);
    return added.empty() ? product : Squeeze(product, added);
  });
}

Tensor Conv(const Operand& x, const Operand& weights,
            const ConvOptions& options) {
  std::vector<Operand> operands = {x, weights};
  if (options.bias) operands.emplace_back(*options.bias);
  return Compose("Conv", operands, [&](const Tensor& x) -> Result {
    Tensor y = Emit(prim::Conv{SlidingOf(x, options, {1}), options.groups},
                    {x, AsTensor(weights, x.dtype())});
    if (!options.bias || !y.ok()) return y;
    Shape channels = {y.shape()[1]};
    if (options.bias->shape() != channels) {
      return InvalidArgument("the bias must have shape ",
                             ShapeToString(channels));
    }
    channels.resize(y.rank() - 1, 1);
    return y + Reshape(*options.bias, channels);
  });
}

Tensor MaxPool(const Operand& x, const std::vector<int64_t>& window,
               const PoolOptions& options) {
  return Compose("MaxPool", {x}, [&](const Tensor& x) {
    return Emit(PoolOf(Combiner::kMax, x, window, options), {x});
  });
}

Tensor AveragePool(const Operand& x, const std::vector<int64_t>& window,
                   const PoolOptions& options) {
  return Formula("AveragePool", x, [&](const Tensor& x) {
    const prim::Pool pool = PoolOf(Combiner::kSum, x, window, options);
    Tensor sums = Emit(pool, {x});
    if (!sums.ok()) return sums;
    const Ints none(pool.window.size());
    if (options.count_padding ||
        (pool.sliding.pad_low == none && pool.sliding.pad_high == none)) {
      return sums / ElementCount(pool.window);
    }
    Shape plane = x.shape();
    plane[0] = plane[1] = 1;
    return sums / Emit(pool, {Broadcast(AsTensor(1, x.dtype()), plane)});
  });
}

Tensor Softmax(const Operand& x, const Axes& axes) {
  return Formula("Softmax", x, [&](const Tensor& x) {
    return AlongAxes(x, axes, [](const Tensor& x, const Ints& axes) {
      const Tensor weights = Exp(x - Max(x, axes, kKeep));
      return WithRule(weights / Sum(weights, axes, kKeep), {x},
                      [axes](const Forward& forward) {
                        const Tensor& g = forward.gradients[0];
                        const Tensor y = forward.result();
                        return Tensors{y * (g - Sum(g * y, axes, kKeep))};
                      });
    });
  });
}

Tensor LogSoftmax(const Operand& x, const Axes& axes) {
  return Formula("LogSoftmax", x, [&](const Tensor& x) {
    return AlongAxes(x, axes, [](const Tensor& x, const Ints& axes) {
      const Tensor shifted = x - Max(x, axes, kKeep);
      return WithRule(shifted - Log(Sum(Exp(shifted), axes, kKeep)), {x},
                      [axes](const Forward& forward) {
                        const Tensor& g = forward.gradients[0];
                        const Tensor total = Sum(g, axes, kKeep);
                        return Tensors{g - Exp(forward.result()) * total};
                      });
    });
  });
}

Tensor LayerNorm(const Operand& x, const NormOptions& options) {
  return Normalize("LayerNorm", x, options, /*center=*/true);
}

Tensor RmsNorm(const Operand& x, const NormOptions& options) {
  return Normalize("RmsNorm", x, options, /*center=*/false);
}

Tensor Rotary(const Operand& x, const Operand& positions,
              const RotaryOptions& options) {
  return Formula("Rotary", {x, positions}, [&](const Tensor& x) -> Result {
    const int64_t extent = x.rank() > 0 ? x.shape().back() : 0;
    const int64_t width = options.width.value_or(extent);
    if (width < 2 || width % 2 != 0 || width > extent) {
      return InvalidArgument("it turns pairs within the last axis, so its ",
                             "width cannot be ", width);
    }
    if (!(options.base > 0))
      return InvalidArgument("the base must be positive");
    const int64_t pairs = width / 2;
    const Tensor exponents = Emit(prim::Iota{kF64, {pairs}, 0}, {}) / -pairs;
    const Tensor rates = Cast(Pow(options.base, exponents), x.dtype());
    const Tensor angles =
        ExpandDims(Cast(AsTensor(positions), x.dtype()), -1) * rates;
    const bool adjacent = options.interleaved;
    const Tensor a =
        Slice(x, -1, adjacent ? SliceRange{0, width, 2} : SliceRange{0, pairs});
    const Tensor b = Slice(
        x, -1, adjacent ? SliceRange{1, width, 2} : SliceRange{pairs, width});
    const Tensors terms = {a * Cos(angles), b * Sin(angles), b * Cos(angles),
                           a * Sin(angles)};
    if (terms[0].ok() && terms[0].shape() != a.shape())
      return InvalidArgument("the positions must broadcast to the other axes");
    const Tensors halves = {terms[0] - terms[1], terms[2] + terms[3]};
    Shape shape = x.shape();
    shape.back() = width;
    const Tensor turned =
        adjacent ? Reshape(Stack(halves, -1), shape) : Concat(halves, -1);
    return width == extent ? turned
                           : Concat({turned, Slice(x, -1, {width})}, -1);
  });
}

// C++ evaluates the operands of an operator in any order, so these formulas
// create ops on one side only. Every compiler then builds the same program.

Tensor Gelu(const Operand& x) {
  static constexpr auto kCdf = [](const Tensor& x) {
    return 0.5 * (1 + Erf(x * (1 / std::numbers::sqrt2)));
  };
  return Activation(
      "Gelu", x, [](const Tensor& x) { return x * kCdf(x); },
      [](const Tensor& x) {
        constexpr double kPeak = std::numbers::inv_sqrtpi / std::numbers::sqrt2;
        const Tensor density = kPeak * Exp(-0.5 * (x * x));
        const Tensor cdf = kCdf(x);
        return cdf + x * density;
      });
}

Tensor GeluTanh(const Operand& x) {
  static constexpr double kScale =
      std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  static constexpr double kCubic = 0.044715;
  static constexpr auto kCdf = [](const Tensor& x) {
    return 0.5 * (1 + Tanh(kScale * (x + kCubic * (x * x * x))));
  };
  return Activation(
      "GeluTanh", x, [](const Tensor& x) { return x * kCdf(x); },
      [](const Tensor& given) {
        // Beyond this the slope is exactly 0 or 1, and the cube could overflow.
        const Tensor x = Clamp(given, -10, 10);
        const Tensor inner = x * (2 * kScale + 6 * kScale * kCubic * (x * x));
        const Tensor cdf = kCdf(x);
        return cdf * (1 + inner * (1 - cdf));
      });
}

Tensor Silu(const Operand& x) {
  return Activation(
      "Silu", x, [](const Tensor& x) { return x * Sigmoid(x); },
      [](const Tensor& x) {
        const Tensor gate = Sigmoid(x);
        return gate * (1 + x * (1 - gate));
      });
}

Tensor Softplus(const Operand& x) {
  return Activation(
      "Softplus", x,
      [](const Tensor& x) {
        const Tensor excess = Log1p(Exp(-Abs(x)));
        return Maximum(x, 0) + excess;
      },
      [](const Tensor& x) { return Sigmoid(x); });
}

}  // namespace sluice
