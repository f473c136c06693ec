// What the body of a user's kernel is written with. It compiles as plain C++
// and, under nvcc, for the GPU.
//
//   SLUICE_DEVICE void Scale(Coordinates<1> at, float factor, ArrayView<float,
//   1> x) {
//     x[at] *= factor;
//   }
//
// A body runs once for each coordinate of its launch, in no promised order and
// many at a time. After the coordinates come its operands: a ArrayView of const
// elements is read, any other ArrayView is updated in place, and a plain number
// is a tensor of rank 0 that is read.

#ifndef SLUICE_BACKENDS_KERNEL_BODY_H_
#define SLUICE_BACKENDS_KERNEL_BODY_H_

#include <cstdint>
#include <type_traits>

// Marks a kernel's body, and every function that it calls.
#ifdef __CUDACC__
#define SLUICE_DEVICE __device__ inline
#else
#define SLUICE_DEVICE inline
#include "sluice/ir/half.h"  // IWYU pragma: export
#endif

namespace sluice {

#ifdef __CUDACC__
// As in ir/half.h.
struct Float16 {
  Float16() = default;
  SLUICE_DEVICE explicit Float16(float value) {
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  }
  SLUICE_DEVICE operator float() const {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }

  uint16_t bits;
};

struct BFloat16 {
  BFloat16() = default;
  SLUICE_DEVICE explicit BFloat16(float value) {
    const uint32_t wide = __float_as_uint(value);
    bits = value != value ? (wide >> 16) | 0x40
                          : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  SLUICE_DEVICE operator float() const {
    return __uint_as_float(uint32_t{bits} << 16);
  }

  uint16_t bits;
};
#endif

// Where in its launch an item lies: `const auto [row, column] = at.along;`.
template <int kRank>
struct Coordinates {
  SLUICE_DEVICE int64_t operator[](int axis) const { return along[axis]; }

  int64_t along[kRank];
};

// A row-major tensor. Indices are not checked: an access outside it is the
// kernel's fault, as it would be in any C++ loop.
template <typename T, int kRank>
class ArrayView {
 public:
  SLUICE_DEVICE ArrayView(T* data, const int64_t* shape) : data_(data) {
    for (int axis = 0; axis < kRank; ++axis) shape_[axis] = shape[axis];
  }

  SLUICE_DEVICE T* data() const { return data_; }
  SLUICE_DEVICE int64_t extent(int axis) const { return shape_[axis]; }

  // x(i, j), or x() for rank 0.
  template <typename... Indices>
    requires(sizeof...(Indices) == kRank &&
             (std::is_integral_v<Indices> && ...))
  SLUICE_DEVICE T& operator()(Indices... indices) const {
    int64_t offset = 0;
    [[maybe_unused]] int axis = 0;
    ((offset = offset * shape_[axis++] + static_cast<int64_t>(indices)), ...);
    return data_[offset];
  }

  template <int kAxes>
    requires(kAxes == kRank)
  SLUICE_DEVICE T& operator[](const Coordinates<kAxes>& at) const {
    int64_t offset = 0;
    for (int axis = 0; axis < kRank; ++axis) {
      offset = offset * shape_[axis] + at[axis];
    }
    return data_[offset];
  }

 private:
  T* data_;
  int64_t shape_[kRank > 0 ? kRank : 1] = {};
};

// Each atomic returns what `target` held before, and orders no other access.
template <typename T>
concept AtomicElement =
    std::is_arithmetic_v<T> && (sizeof(T) == 4 || sizeof(T) == 8);

namespace internal {

template <typename T>
using BitsOf =
    std::conditional_t<sizeof(T) == 4, unsigned,
                       unsigned long long>;  // NOLINT(google-runtime-int):
                                             // CUDA's types.

template <typename T>
SLUICE_DEVICE BitsOf<T> ToBits(T value) {
  return __builtin_bit_cast(BitsOf<T>, value);
}

}  // namespace internal

// Stores `value` if `target` holds the very bits of `expected`.
template <AtomicElement T>
SLUICE_DEVICE T AtomicCompareExchange(T& target,
                                      std::type_identity_t<T> expected,
                                      std::type_identity_t<T> value) {
#ifdef __CUDACC__
  return __builtin_bit_cast(
      T, atomicCAS(reinterpret_cast<internal::BitsOf<T>*>(&target),
                   internal::ToBits(expected), internal::ToBits(value)));
#else
  __atomic_compare_exchange(&target, &expected, &value, /*weak=*/false,
                            __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
#endif
}

// Replaces `target` with change(target). `change` may be called more than once.
template <AtomicElement T, typename Change>
SLUICE_DEVICE T AtomicUpdate(T& target, Change change) {
  T seen;
#ifdef __CUDACC__
  seen = *static_cast<volatile T*>(&target);
#else
  __atomic_load(&target, &seen, __ATOMIC_RELAXED);
#endif
  while (true) {
    const T changed = change(seen);
    if (internal::ToBits(changed) == internal::ToBits(seen)) return seen;
    const T found = AtomicCompareExchange(target, seen, changed);
    if (internal::ToBits(found) == internal::ToBits(seen)) return seen;
    seen = found;
  }
}

// Integers wrap.
template <AtomicElement T>
SLUICE_DEVICE T AtomicAdd(T& target, std::type_identity_t<T> value) {
#ifdef __CUDACC__
  using Native =
      std::conditional_t<std::is_integral_v<T>, internal::BitsOf<T>, T>;
  return static_cast<T>(atomicAdd(reinterpret_cast<Native*>(&target),
                                  static_cast<Native>(value)));
#else
  if constexpr (std::is_integral_v<T>) {
    return __atomic_fetch_add(&target, value, __ATOMIC_RELAXED);
  } else {
    return AtomicUpdate(target, [=](T old) { return old + value; });
  }
#endif
}

// NaN wins, as in the ops Min and Max.
template <AtomicElement T>
SLUICE_DEVICE T AtomicMin(T& target, std::type_identity_t<T> value) {
  return AtomicUpdate(target, [=](T old) {
    // NOLINTNEXTLINE(misc-redundant-expression): true of a NaN alone.
    return old <= value || old != old ? old : value;
  });
}
template <AtomicElement T>
SLUICE_DEVICE T AtomicMax(T& target, std::type_identity_t<T> value) {
  return AtomicUpdate(target, [=](T old) {
    // NOLINTNEXTLINE(misc-redundant-expression): true of a NaN alone.
    return old >= value || old != old ? old : value;
  });
}

}  // namespace sluice

#endif  // SLUICE_BACKENDS_KERNEL_BODY_H_
