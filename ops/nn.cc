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
using internal::Ints;
using internal::Named;
using internal::Result;
using internal::Unnamed;
using internal::UnnamedAxes;
using internal::Widened;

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

Tensor Normalize(std::string_view name, const Operand& x,
                 const NormOptions& options, bool center) {
  std::vector<Operand> operands = {x};
  if (options.scale) operands.emplace_back(*options.scale);
  if (options.bias) operands.emplace_back(*options.bias);
  auto normalize = [&](Tensor x, const Ints& axes) {
    if (center) x = x - Mean(x, axes, kKeep);
    return x * Rsqrt(Mean(x * x, axes, kKeep) + options.epsilon);
  };
  return Formula(name, operands, [&](const Tensor& wide) -> Result {
    for (const Operand& operand : operands) {
      if (operand.dtype() == x.dtype()) continue;
      return InvalidArgument("dtypes ", x.dtype(), " and ", operand.dtype(),
                             " differ; cast one of them");
    }
    SLUICE_ASSIGN_OR_RETURN(Tensor y, AlongAxes(wide, options.axes, normalize));
    if (options.scale) {
      y = Emit(prim::Elementwise{ScalarFunction::kMul},
               {y, Widened(*options.scale)});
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
      return weights / Sum(weights, axes, kKeep);
    });
  });
}

Tensor LogSoftmax(const Operand& x, const Axes& axes) {
  return Formula("LogSoftmax", x, [&](const Tensor& x) {
    return AlongAxes(x, axes, [](const Tensor& x, const Ints& axes) {
      const Tensor shifted = x - Max(x, axes, kKeep);
      return shifted - Log(Sum(Exp(shifted), axes, kKeep));
    });
  });
}

Tensor LayerNorm(const Operand& x, const NormOptions& options) {
  return Normalize("LayerNorm", x, options, /*center=*/true);
}

Tensor RmsNorm(const Operand& x, const NormOptions& options) {
  return Normalize("RmsNorm", x, options, /*center=*/false);
}

// C++ evaluates the operands of an operator in any order, so these formulas
// create ops on one side only. Every compiler then builds the same program.

Tensor Gelu(const Operand& x) {
  return Formula("Gelu", x, [](const Tensor& x) {
    return x * (0.5 * (1 + Erf(x * (1 / std::numbers::sqrt2))));
  });
}

Tensor GeluTanh(const Operand& x) {
  return Formula("GeluTanh", x, [](const Tensor& x) {
    constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
    return x * (0.5 * (1 + Tanh(kScale * (x + 0.044715 * (x * x * x)))));
  });
}

Tensor Silu(const Operand& x) {
  return Formula("Silu", x, [](const Tensor& x) { return x * Sigmoid(x); });
}

Tensor Softplus(const Operand& x) {
  return Formula("Softplus", x, [](const Tensor& x) {
    const Tensor excess = Log1p(Exp(-Abs(x)));
    return Maximum(x, 0) + excess;
  });
}

}  // namespace sluice
