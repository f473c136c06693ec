#include "sluice/backends/cpu/loops/attention_loops.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/attention_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/library_math-inl.h"
#include "sluice/backends/cpu/loops/vector_math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {

template <typename T>
struct ScoreLoops {
  using Tag = hn::ScalableTag<T>;
  using V = hn::Vec<Tag>;
  static constexpr int64_t kStep = hn::MaxLanes(Tag());
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  static HWY_INLINE V All(double x) {
    return hn::Set(Tag(), static_cast<T>(x));
  }
  static HWY_INLINE V Load(const T* at) { return hn::LoadU(Tag(), at); }
  static HWY_INLINE void Store(V x, T* at) { hn::StoreU(x, Tag(), at); }
  static HWY_INLINE T* Row(const Rows& rows, int64_t i, std::byte* data) {
    return reinterpret_cast<T*>(data) + i * rows.stride;
  }
  static HWY_INLINE const T* Row(const Rows& rows, int64_t i,
                                 const std::byte* data) {
    return reinterpret_cast<const T*>(data) + i * rows.stride;
  }
  static HWY_INLINE T* Row(const Rows& rows, int64_t i) {
    return Row(rows, i, rows.data);
  }

  // Of numbers up to 0, or NaN. What would be subnormal is 0.
  static HWY_INLINE auto Weight(auto x) {
    const auto vanishes = each::Lt(x, All(-kMostExponent<T>));
    if constexpr (sizeof(T) == 4) {
      return each::IfThenZeroElse(
          vanishes, ModerateExp(each::IfThenZeroElse(vanishes, x)));
    } else {
      return hn::IfThenZeroElse(
          vanishes, LibraryExp::Apply(Tag(), hn::IfThenZeroElse(vanishes, x)));
    }
  }

  static Interval FindVisible(const Rows& bias, double floor) {
    const int64_t all = (bias.columns + kStep - 1) / kStep * kStep;
    Interval visible = {all, 0};
    for (int64_t i = 0; i < bias.count; ++i) {
      const T* row = Row(bias, i);
      int64_t j = 0;
      while (j < visible.begin && Hides(row + j, bias.columns - j, floor))
        j += kStep;
      visible.begin = j;
      if (j == all) continue;
      j = all - kStep;
      while (j >= visible.end && Hides(row + j, bias.columns - j, floor))
        j -= kStep;
      visible.end = j + kStep;
    }
    return visible;
  }

  static HWY_INLINE bool Hides(const T* bias, int64_t count, double floor) {
    return hn::AllFalse(Tag(),
                        hn::AndNot(hn::Le(Load(bias), All(floor)),
                                   hn::FirstN(Tag(), std::min(count, kStep))));
  }

  static bool IsFiniteRow(const std::byte* row, int64_t columns) {
    for (int64_t j = 0; j < columns; j += kStep) {
      const V x = Load(reinterpret_cast<const T*>(row) + j);
      if (!hn::AllTrue(Tag(), hn::IsFinite(x))) return false;
    }
    return true;
  }

  static HWY_INLINE V Scaled(V x, V factor) {
    return hn::IfThenZeroElse(hn::Eq(factor, All(0)), hn::Mul(x, factor));
  }

  static void Scale(const Rows& rows, const double* factors) {
    for (int64_t i = 0; i < rows.count; ++i) {
      if (factors[i] == 1) continue;
      const V factor = All(factors[i]);
      for (T *x = Row(rows, i), *end = x + rows.columns; x < end; x += kStep)
        Store(Scaled(Load(x), factor), x);
    }
  }

  static void Cap(const Rows& scores, double cap, std::byte* slopes) {
    for (int64_t i = 0; i < scores.count; ++i) {
      T* row = Row(scores, i);
      for (int64_t j = 0; j < scores.columns; j += kStep) {
        V x = hn::Div(Load(row + j), All(cap));
        if constexpr (sizeof(T) == 4) {
          x = Tanh(x);
        } else {
          x = LibraryTanh::Apply(Tag(), x);
        }
        Store(hn::Mul(x, All(cap)), row + j);
        if (slopes != nullptr)
          Store(hn::NegMulAdd(x, x, All(1)), Row(scores, i, slopes) + j);
      }
    }
  }

  static void AddBias(const Rows& scores, const Rows& bias, double floor,
                      double replacing) {
    const V hides = All(floor);
    const V replaces = All(replacing);
    for (int64_t i = 0; i < scores.count; ++i) {
      const T* term = Row(bias, i);
      for (T *x = Row(scores, i), *end = x + scores.columns; x < end;
           x += kStep, term += kStep) {
        const V b = Load(term);
        const V sum =
            hn::IfThenElse(hn::Le(b, replaces), b, hn::Add(Load(x), b));
        Store(hn::IfThenElse(hn::Le(b, hides), All(-kInfinity), sum), x);
      }
    }
  }

  static void RaiseMaxima(const Rows& scores, double* maxima) {
    const int64_t last = (scores.columns - 1) / kStep * kStep;
    const auto is_used = hn::FirstN(Tag(), scores.columns - last);
    for (int64_t i = 0; i < scores.count; ++i) {
      T* row = Row(scores, i);
      V even = hn::IfThenElse(is_used, Load(row + last), All(-kInfinity));
      Store(even, row + last);
      V odd = All(maxima[i]);
      for (int64_t j = 0; j < last; j += 2 * kStep) {
        even = hn::Max(even, Load(row + j));
        odd = hn::Max(odd, Load(row + j + kStep));
      }
      maxima[i] = hn::ReduceMax(Tag(), hn::Max(even, odd));
    }
  }

  static void Exponentiate(const Rows& scores, const double* maxima,
                           double* sums) {
    for (int64_t i = 0; i < scores.count; ++i) {
      const V shift = All(maxima[i] == -kInfinity ? 0 : maxima[i]);
      T* x = Row(scores, i);
      const T* const end = x + scores.columns;
      V sum = All(0);
      if constexpr (sizeof(T) == 4) {
        for (; end - x > 3 * kStep; x += 4 * kStep) {
          const auto [a, b, c, d] = Weight(
              each::Sub(Batch<V>{Load(x), Load(x + kStep), Load(x + 2 * kStep),
                                 Load(x + 3 * kStep)},
                        shift));
          Store(a, x);
          Store(b, x + kStep);
          Store(c, x + 2 * kStep);
          Store(d, x + 3 * kStep);
          sum = hn::Add(sum, hn::Add(hn::Add(a, b), hn::Add(c, d)));
        }
      }
      for (; x < end; x += kStep) {
        const V weight = Weight(hn::Sub(Load(x), shift));
        Store(weight, x);
        sum = hn::Add(sum, weight);
      }
      sums[i] += hn::ReduceSum(Tag(), sum);
    }
  }

  static void AddDots(const Rows& weights, const std::byte* gradients,
                      double* dots) {
    for (int64_t i = 0; i < weights.count; ++i) {
      const T* weight = Row(weights, i);
      const T* gradient = Row(weights, i, gradients);
      V sum = All(0);
      for (int64_t j = 0; j < weights.columns; j += kStep)
        sum = hn::Add(sum, Scaled(Load(gradient + j), Load(weight + j)));
      dots[i] += hn::ReduceSum(Tag(), sum);
    }
  }

  static void Differentiate(const Rows& weights, std::byte* gradients,
                            const std::byte* slopes, const double* factors,
                            const double* dots) {
    const int64_t columns = weights.columns;
    for (int64_t i = 0; i < weights.count; ++i) {
      T* weight = Row(weights, i);
      T* gradient = Row(weights, i, gradients);
      const T* slope = slopes != nullptr ? Row(weights, i, slopes) : nullptr;
      const V factor = All(factors[i]);
      const V dot = All(dots[i]);
      for (int64_t j = 0; j < columns; j += kStep) {
        const V scaled = Scaled(Load(weight + j), factor);
        V excess = hn::Sub(Load(gradient + j), dot);
        if (slope != nullptr) excess = hn::Mul(excess, Load(slope + j));
        Store(scaled, weight + j);
        Store(Scaled(excess, scaled), gradient + j);
      }
    }
  }

  static AttentionLoops Table() {
    return {kStep,    &FindVisible, &IsFiniteRow,  &Scale,   &Cap,
            &AddBias, &RaiseMaxima, &Exponentiate, &AddDots, &Differentiate};
  }
};

AttentionLoops FindAttentionLoops(DType dtype) {
  return dtype == kF32 ? ScoreLoops<float>::Table()
                       : ScoreLoops<double>::Table();
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindAttentionLoops);

AttentionLoops AttentionLoopsFor(DType dtype) {
  return HWY_DYNAMIC_DISPATCH(FindAttentionLoops)(dtype);
}

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
