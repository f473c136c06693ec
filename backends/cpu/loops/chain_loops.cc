#include "sluice/backends/cpu/loops/chain_loops.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "hwy/cache_control.h"
#include "sluice/backends/cpu/loops/targets.h"  // IWYU pragma: keep

// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/loops/chain_loops.cc"
#include "hwy/foreach_target.h"  // IWYU pragma: keep
#include "hwy/highway.h"
#include "sluice/backends/cpu/loops/vector_ops-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace sluice::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr int64_t kLanes = hn::MaxLanes(FloatTag());
// As many vectors as a call passes in registers.
constexpr int64_t kBlockColumns = 8 * kLanes;

// A link, with the address of its operand in the current row.
struct BoundLink {
  Link::Code block;
  Link::Code rest;
  int64_t address;
};

// `count` is the number of lanes that matter in the last vector.
template <typename... V>
HWY_INLINE void Enter(const BoundLink* link, int64_t column, int64_t count,
                      V... v) {
  using Code = void (*)(const BoundLink*, int64_t, int64_t, V...);
  reinterpret_cast<Code>(sizeof...(V) == 1 ? link->rest : link->block)(
      link, column, count, v...);
}

// The elements of a link's operand, one vector after another.
template <bool kWhole>
struct Cursor {
  HWY_INLINE float* Advance() { return (at += kLanes) - kLanes; }
  HWY_INLINE bool whole() const { return kWhole || count == kLanes; }
  HWY_INLINE Floats Read() {
    return whole() ? hn::LoadU(FloatTag(), Advance())
                   : hn::LoadN(FloatTag(), at, count);
  }
  HWY_INLINE void Write(Floats x) {
    return whole() ? hn::StoreU(x, FloatTag(), Advance())
                   : hn::StoreN(x, FloatTag(), at, count);
  }

  float* at;
  int64_t count;
};

// Only a tail call keeps the chain cheap, but its depth is bounded without one.
template <typename Action, typename... V>
void Perform(const BoundLink* link, int64_t column, int64_t count, V... v) {
  const int64_t address = link->address + Action::kColumnBytes * column;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  Cursor<(sizeof...(V) > 1)> cursor = {reinterpret_cast<float*>(address),
                                       count};
  Action::Do(cursor, v...);
  Enter(link + 1, column, count, v...);
}

template <typename... V>
void Return(const BoundLink* /*link*/, int64_t /*column*/, int64_t /*count*/,
            V... /*v*/) {}

#define SLUICE_LINK(function, ...)                                           \
  Link {                                                                     \
    reinterpret_cast<Link::Code>(                                            \
        &function<__VA_ARGS__ __VA_OPT__(, ) Floats, Floats, Floats, Floats, \
                  Floats, Floats, Floats, Floats>),                          \
        reinterpret_cast<Link::Code>(                                        \
            &function<__VA_ARGS__ __VA_OPT__(, ) Floats>)                    \
  }

template <typename Action>
Link LinkOf() {
  return SLUICE_LINK(Perform, Action);
}

Link EndLink() { return SLUICE_LINK(Return); }

#undef SLUICE_LINK

// Actions. The vectors are floats in name only.

template <typename Op, typename T, typename... V>
HWY_INLINE Floats ApplyAs(V... v) {
  const hn::ScalableTag<T> d;
  return hn::BitCast(FloatTag(), Op::Apply(d, hn::BitCast(d, v)...));
}

template <typename Op>
struct Unary {
  static constexpr int64_t kColumnBytes = 0;
  static HWY_INLINE void Do(auto& /*cursor*/, auto&... v) {
    ((v = ApplyAs<Op, float>(v)), ...);
  }
};

// For functions that take a Batch.
template <typename Op>
struct Transcendental {
  static constexpr int64_t kColumnBytes = 0;
  static HWY_INLINE void Do(auto& /*cursor*/, Floats& v) { v = Op::Of(v); }
  static HWY_INLINE void Do(auto& cursor, Floats& a, Floats& b, Floats& c,
                            Floats& d, auto&... rest) {
    const Batch<Floats> y = Op::Of(Batch<Floats>{a, b, c, d});
    a = y.a, b = y.b, c = y.c, d = y.d;
    if constexpr (sizeof...(rest) > 0) Do(cursor, rest...);
  }
};

template <typename Op, typename T, bool kIsScalar>
struct Binary {
  static constexpr int64_t kColumnBytes = kIsScalar ? 0 : 4;
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    if constexpr (kIsScalar) {
      const hn::ScalableTag<T> d;
      const Floats other =
          hn::BitCast(FloatTag(), hn::Set(d, *reinterpret_cast<T*>(cursor.at)));
      ((v = ApplyAs<Op, T>(v, other)), ...);
    } else {
      ((v = ApplyAs<Op, T>(v, cursor.Read())), ...);
    }
  }
};

template <typename Op>
struct Reversed {
  static HWY_INLINE auto Apply(auto d, auto a, auto b) {
    return Op::Apply(d, b, a);
  }
};

struct SecondOp {
  static HWY_INLINE auto Apply(auto /*d*/, auto /*a*/, auto b) { return b; }
};

struct Store {
  static constexpr int64_t kColumnBytes = 4;
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    (cursor.Write(v), ...);
  }
};

template <typename Op, typename Narrow>
struct LoadNarrow {
  static constexpr int64_t kColumnBytes = sizeof(Narrow);
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    const hn::Rebind<Narrow, FloatTag> d;
    const auto* from = reinterpret_cast<const Narrow*>(cursor.at);
    ((v = Op::Apply(FloatTag(), cursor.whole()
                                    ? hn::LoadU(d, from)
                                    : hn::LoadN(d, from, cursor.count)),
      from += kLanes),
     ...);
  }
};

template <typename Op, typename Narrow>
struct StoreNarrow {
  static constexpr int64_t kColumnBytes = sizeof(Narrow);
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    const hn::Rebind<Narrow, FloatTag> d;
    auto* to = reinterpret_cast<Narrow*>(cursor.at);
    ((cursor.whole() ? hn::StoreU(Op::Apply(d, v), d, to)
                     : hn::StoreN(Op::Apply(d, v), d, to, cursor.count),
      to += kLanes),
     ...);
  }
};

struct Stream {
  static constexpr int64_t kColumnBytes = 4;
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    if (cursor.whole() && hn::IsAligned(FloatTag(), cursor.at)) {
      (hn::Stream(v, FloatTag(), cursor.Advance()), ...);
    } else {
      Store::Do(cursor, v...);
    }
  }
};

struct Prefetch {
  static constexpr int64_t kColumnBytes = 4;
  static HWY_INLINE void Do(auto& cursor, auto&... v) {
    constexpr int64_t kLineColumns = 16;
#pragma GCC unroll 8
    for (int64_t i = 0; i < kLanes * sizeof...(v); i += kLineColumns) {
      __builtin_prefetch(cursor.at + i);
    }
  }
};

void RunChain(const Call& call, const Frame& frame) {
  const int64_t rows = frame[call.rows];
  const int64_t columns = frame[call.columns];
  BoundLink bound[kMostLinks];
  BoundLink* next = bound;
  for (const Link& link : call.links) {
    *next++ = {link.block, link.rest,
               frame.slots[link.operand.slot] + link.operand.offset};
  }
  for (int64_t row = 1;; ++row) {
    const Floats z = hn::Zero(FloatTag());
    int64_t column = 0;
    for (; column + kBlockColumns <= columns; column += kBlockColumns) {
      Enter(bound, column, kLanes, z, z, z, z, z, z, z, z);
    }
    for (; column < columns; column += kLanes) {
      Enter(bound, column, std::min(kLanes, columns - column), z);
    }
    if (row == rows) return;
    next = bound;
    for (const Link& link : call.links) {
      next++->address += link.operand.row_stride;
    }
  }
}

template <typename Op, typename T>
Link BinaryLink(bool scalar) {
  return scalar ? LinkOf<Binary<Op, T, true>>()
                : LinkOf<Binary<Op, T, false>>();
}

template <typename Op, typename T>
Link OrderedLink(int held, bool scalar) {
  return held == 0 ? BinaryLink<Op, T>(scalar)
                   : BinaryLink<Reversed<Op>, T>(scalar);
}

// clang-format off
Link FloatLink(ScalarFunction function, int held, bool scalar) {
  using enum ScalarFunction;
  switch (function) {
    case kNeg:     return LinkOf<Unary<NegOp>>();
    case kAbs:     return LinkOf<Unary<AbsOp>>();
    case kRelu:    return LinkOf<Unary<ReluOp>>();
    case kRound:   return LinkOf<Unary<RoundOp>>();
    case kSqrt:    return LinkOf<Unary<SqrtOp>>();
    case kExp:     return LinkOf<Transcendental<ExpOp>>();
    case kTanh:    return LinkOf<Transcendental<TanhOp>>();
    case kErf:     return LinkOf<Transcendental<ErfOp>>();
    case kSigmoid: return LinkOf<Transcendental<SigmoidOp>>();
    case kAdd:     return BinaryLink<AddOp, float>(scalar);
    case kMul:     return BinaryLink<MulOp, float>(scalar);
    case kSub:     return OrderedLink<SubOp, float>(held, scalar);
    case kDiv:     return OrderedLink<DivOp, float>(held, scalar);
    case kMin:     return OrderedLink<MinOp, float>(held, scalar);
    case kMax:     return OrderedLink<MaxOp, float>(held, scalar);
    default:       return {};
  }
}

Link WordLink(ScalarFunction function, bool is_signed, int held, bool scalar) {
  using enum ScalarFunction;
  const bool shifts = held == 0 && scalar;
  switch (function) {
    case kAdd: return BinaryLink<AddOp, uint32_t>(scalar);
    case kMul: return BinaryLink<MulOp, uint32_t>(scalar);
    case kAnd: return BinaryLink<AndOp, uint32_t>(scalar);
    case kOr:  return BinaryLink<OrOp, uint32_t>(scalar);
    case kXor: return BinaryLink<XorOp, uint32_t>(scalar);
    case kShiftLeft:
      return shifts ? LinkOf<Binary<ShiftLeftOp, uint32_t, true>>() : Link();
    case kShiftRight:
      return shifts && !is_signed ? LinkOf<Binary<ShiftRightOp, uint32_t, true>>() : Link();
    default:   return {};
  }
}
// clang-format on

}  // namespace

Link FindLink(ScalarFunction function, DType dtype, int held, bool scalar) {
  if (dtype == kF32) return FloatLink(function, held, scalar);
  if (dtype != kI32 && dtype != kU32) return {};
  return WordLink(function, dtype == kI32, held, scalar);
}

// clang-format off
Link FindWidening(DType dtype) {
  switch (dtype) {
    case kU8:   return LinkOf<LoadNarrow<FromByteOp, uint8_t>>();
    case kI8:   return LinkOf<LoadNarrow<FromByteOp, int8_t>>();
#if SLUICE_CONVERTS_F16
    case kF16:  return LinkOf<LoadNarrow<FromFloat16Op, uint16_t>>();
#endif
    case kBF16: return LinkOf<LoadNarrow<FromBFloat16Op, uint16_t>>();
    default:    return {};
  }
}

Link FindNarrowing(DType dtype) {
  switch (dtype) {
    case kU8:   return LinkOf<StoreNarrow<ToIntegerOp, uint8_t>>();
    case kI8:   return LinkOf<StoreNarrow<ToIntegerOp, int8_t>>();
#if SLUICE_CONVERTS_F16
    case kF16:  return LinkOf<StoreNarrow<ToFloat16Op, uint16_t>>();
#endif
    case kBF16: return LinkOf<StoreNarrow<ToBFloat16Op, uint16_t>>();
    default:    return {};
  }
}
// clang-format on

ChainLoop FindChain() {
  return {.run = &RunChain,
          .block_columns = kBlockColumns,
          .load = LinkOf<Binary<SecondOp, float, false>>(),
          .store = LinkOf<Store>(),
          .stream = LinkOf<Stream>(),
          .prefetch = LinkOf<Prefetch>(),
          .end = EndLink()};
}

}  // namespace sluice::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace sluice::cpu::simd {

HWY_EXPORT(FindChain);
HWY_EXPORT(FindLink);
HWY_EXPORT(FindWidening);
HWY_EXPORT(FindNarrowing);

namespace {

std::optional<Link> IfFound(Link link, const Place& operand) {
  if (link.block == nullptr) return std::nullopt;
  link.operand = operand;
  return link;
}

}  // namespace

ChainLoop Chain() { return HWY_DYNAMIC_DISPATCH(FindChain)(); }

std::optional<Link> FunctionLink(ScalarFunction function, DType dtype, int held,
                                 const Place& other) {
  return IfFound(HWY_DYNAMIC_DISPATCH(FindLink)(function, dtype, held,
                                                other.column_stride == 0),
                 other);
}

std::optional<Link> WideningLink(DType dtype, const Place& from) {
  return IfFound(HWY_DYNAMIC_DISPATCH(FindWidening)(dtype), from);
}

std::optional<Link> NarrowingLink(DType dtype, const Place& to) {
  return IfFound(HWY_DYNAMIC_DISPATCH(FindNarrowing)(dtype), to);
}

void FinishStreams() { hwy::FlushStream(); }

}  // namespace sluice::cpu::simd
#endif  // HWY_ONCE
