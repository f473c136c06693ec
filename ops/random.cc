// Everything here is made of integer ops and of the float ops that IEEE 754
// rounds exactly. Log and Cos differ between devices in their last bit, so the
// normal distribution has its own.

#include "sluice/ops/random.h"

#include <cmath>
#include <cstdint>
#include <numbers>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/primitives/primitives.h"

namespace sluice {
namespace {

using internal::AsTensor;
using internal::Compose;
using internal::Emit;
using internal::Narrowed;
using internal::Result;
using internal::Unnamed;

// 64 bits, as two u32 tensors.
struct WordPair {
  Tensor high;
  Tensor low;
};

absl::StatusOr<WordPair> WordsOf(std::string_view role, const Operand& value) {
  const Tensor given = AsTensor(value, value.literal() < 0 ? kI64 : kU64);
  if (!IsInteger(given.dtype())) {
    return InvalidArgument("the ", role, " must have an integer dtype, not ",
                           given.dtype());
  }
  const Tensor whole = Narrowed(given, kU64);
  return WordPair{Cast(whole >> 32, kU32), Cast(whole, kU32)};
}

Tensor AsOneWord(const WordPair& words) {
  const Tensor high = Cast(words.high, kU64) << 32;
  return high | Cast(words.low, kU64);
}

// Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3".
WordPair Threefry(const WordPair& key, WordPair x) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  constexpr uint32_t kParity = 0x1BD11BDA;
  const Tensor keys[] = {key.high, key.low, key.high ^ key.low ^ kParity};
  x = {x.high + keys[0], x.low + keys[1]};
  for (int round = 0; round < 20; ++round) {
    const int rotation = kRotations[round % 8];
    x.high = x.high + x.low;
    const Tensor shifted = x.low << rotation;
    x.low = (shifted | x.low >> (32 - rotation)) ^ x.high;
    if (round % 4 != 3) continue;
    const int n = round / 4 + 1;
    x = {x.high + keys[n % 3], x.low + (keys[(n + 1) % 3] + n)};
  }
  return x;
}

// The generator's output for each of `count` counters.
absl::StatusOr<WordPair> DrawWords(const Operand& key, int64_t count) {
  if (!key.is_literal() && Unnamed(key.tensor()).type().element_count() != 1) {
    return InvalidArgument("the key must be one integer, not ", key.tensor());
  }
  SLUICE_ASSIGN_OR_RETURN(
      const WordPair words,
      WordsOf("key", key.is_literal()
                         ? key
                         : internal::Reshaped(Unnamed(key.tensor()), {})));
  if (count <= int64_t{1} << 32) {
    return Threefry(
        words, {AsTensor(0, kU32), Emit(prim::Iota{kU32, {count}, 0}, {})});
  }
  SLUICE_ASSIGN_OR_RETURN(
      const WordPair counter,
      WordsOf("counter", Emit(prim::Iota{kU64, {count}, 0}, {})));
  return Threefry(words, counter);
}

Tensor Sample(std::string_view name, const Operand& key, const TensorType& type,
              bool of_floats,
              absl::FunctionRef<Tensor(const WordPair&)> convert) {
  return Compose(name, {key}, [&]() -> Result {
    SLUICE_RETURN_IF_ERROR(type.Validate());
    if (of_floats ? !IsFloat(type.dtype) : !IsInteger(type.dtype)) {
      return InvalidArgument("needs ", of_floats ? "a float" : "an integer",
                             " dtype, not ", type.dtype);
    }
    SLUICE_ASSIGN_OR_RETURN(const WordPair words,
                            DrawWords(key, type.element_count()));
    return internal::Reshaped(Narrowed(convert(words), type.dtype), type.shape);
  });
}

// For u from 2^-32 to 1. Scales it to near 1, where the series of atanh is
// short.
Tensor PortableLog(Tensor u) {
  Tensor powers = AsTensor(0, u.dtype());
  for (int bits = 16; bits > 0; bits /= 2) {
    const Tensor is_small = u < std::ldexp(std::numbers::sqrt2, -bits);
    u = Select(is_small, u * (1 << bits), u);
    powers = Select(is_small, powers + bits, powers);
  }
  const Tensor above = u + 1;
  const Tensor s = (u - 1) / above;
  const Tensor square = Square(s);
  Tensor series = AsTensor(2.0 / 11, u.dtype());
  for (int n = 9; n > 0; n -= 2) series = series * square + 2.0 / n;
  const Tensor rest = s * series;
  return rest - powers * std::numbers::ln2;
}

// For an angle within a quarter turn of 0, by Taylor's series.
Tensor PortableSin(const Tensor& angle) {
  const Tensor square = Square(angle);
  Tensor series = AsTensor(1, angle.dtype());
  for (int n = 13; n > 1; n -= 2) {
    series = 1 - series * square * (1.0 / (n * (n - 1)));
  }
  return angle * series;
}

}  // namespace

Tensor FoldIn(const Operand& key, const Operand& data) {
  return Compose("FoldIn", {key, data}, [&]() -> Result {
    SLUICE_ASSIGN_OR_RETURN(const WordPair words, WordsOf("key", key));
    SLUICE_ASSIGN_OR_RETURN(const WordPair counter, WordsOf("data", data));
    return AsOneWord(Threefry(words, counter));
  });
}

Tensor RandomBits(const Operand& key, const TensorType& type) {
  return Sample("RandomBits", key, type, false, [&](const WordPair& words) {
    return ByteSize(type.dtype) == 8 ? AsOneWord(words)
                                     : words.high ^ words.low;
  });
}

Tensor RandomUniform(const Operand& key, const TensorType& type) {
  return Sample("RandomUniform", key, type, true, [&](const WordPair& words) {
    if (type.dtype == kF64) return Cast(AsOneWord(words) >> 11, kF64) * 0x1p-53;
    // As many bits as the dtype holds exactly, so that none rounds up to 1.
    const int bits = type.dtype == kF32 ? 24 : type.dtype == kF16 ? 11 : 8;
    return Cast((words.high ^ words.low) >> (32 - bits), kF32) *
           std::ldexp(1.0, -bits);
  });
}

// The Box-Muller transform. Half a turn gives the sine all of its values.
Tensor RandomNormal(const Operand& key, const TensorType& type) {
  return Sample("RandomNormal", key, type, true, [&](const WordPair& words) {
    const DType dtype = type.dtype == kF64 ? kF64 : kF32;
    const Tensor radius =
        Sqrt(-2 * PortableLog((Cast(words.high, dtype) + 1) * 0x1p-32));
    const Tensor turn = Cast(Cast(words.low, kI32), dtype) + 0.5;
    return radius * PortableSin(turn * (std::numbers::pi * 0x1p-32));
  });
}

Tensor Dropout(const Operand& x, double rate, const Operand& key) {
  return Compose("Dropout", {x, key}, [&](const Tensor& x) -> Result {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    if (std::isnan(rate) || rate < 0 || rate > 1) {
      return InvalidArgument("the rate must be from 0 to 1, not ", rate);
    }
    const Tensor whole = Unnamed(x);
    SLUICE_ASSIGN_OR_RETURN(const WordPair words,
                            DrawWords(key, whole.type().element_count()));
    // Lowering drops the words where they go unused.
    if (rate == 0) return Copy(x);
    if (rate == 1) return Select(false, x, 0);
    const Tensor kept =
        (words.high ^ words.low) >= static_cast<uint32_t>(rate * 0x1p32);
    const Tensor scaled =
        Narrowed(internal::Widened(whole) * (1 / (1 - rate)), x.dtype());
    return internal::Named(
        Select(internal::Reshaped(kept, whole.shape()), scaled, 0), x.dims());
  });
}

}  // namespace sluice
