// Cooley and Tukey's method splits a transform of length a * b into b of length
// a, a turn of each element, and a of length b. With factors of about 16 to 32,
// each stage is one matrix product, which every device does at its best speed.
// Bluestein's method makes a length with a large prime factor into a
// convolution, and that into transforms of a power of two.

#include "sluice/ops/fourier.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstdint>
#include <numbers>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "sluice/ir/errors.h"
#include "sluice/ir/status_macros.h"
#include "sluice/ops/builder.h"
#include "sluice/ops/elementwise.h"
#include "sluice/ops/internal/axes.h"
#include "sluice/ops/internal/op_call.h"
#include "sluice/ops/internal/precision.h"
#include "sluice/ops/movement.h"
#include "sluice/ops/nn.h"

namespace sluice {
namespace {

using Complex = std::complex<double>;
using internal::Ints;

constexpr int64_t kLongestTransform = int64_t{1} << 26;
constexpr int64_t kUsualRadix = 32;
constexpr int64_t kLargestRadix = 128;

// e^(2 pi i numerator / denominator), exact at the quarter turns.
Complex Turn(int64_t numerator, int64_t denominator) {
  constexpr std::array<Complex, 4> kQuarters = {
      {{1, 0}, {0, 1}, {-1, 0}, {0, -1}}};
  const int64_t quarters = 4 * (numerator % denominator + denominator);
  const double rest = static_cast<double>(quarters % denominator) /
                      static_cast<double>(denominator);
  return kQuarters[quarters / denominator % 4] *
         std::polar(1.0, std::numbers::pi / 2 * rest);
}

// Nearly equal factors of the length. None if a prime factor is too large.
Ints RadicesOf(int64_t length) {
  Ints radices;
  while (length > kUsualRadix) {
    const double stages = std::ceil(std::log2(length) / std::log2(kUsualRadix));
    const auto distance = [&](int64_t radix) {
      return std::abs(std::log2(radix) - std::log2(length) / stages);
    };
    int64_t best = 0;
    for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
      if (length % radix == 0 &&
          (best == 0 || distance(radix) < distance(best)))
        best = radix;
    }
    if (best == 0) return {};
    radices.push_back(best);
    length /= best;
  }
  if (length > 1 || radices.empty()) radices.push_back(length);
  return radices;
}

// The tensors here are planar: [signals, parts, length].
class Transformer {
 public:
  explicit Transformer(DType dtype) : dtype_(dtype) {}

  // `sign` is that of the exponent. Gives [signals, length, 2].
  Tensor Transform(const Tensor& x, int64_t sign, double scale) const {
    if (!x.ok()) return x;
    const Ints radices = RadicesOf(x.shape()[2]);
    return radices.empty() ? Bluestein(x, sign, scale)
                           : CooleyTukey(x, radices, sign, scale);
  }

 private:
  Tensor Table(const Shape& shape,
               absl::FunctionRef<double(int64_t)> element) const {
    absl::StatusOr<Array> table = Array::Zeros({kF64, shape});
    if (table.ok()) {
      int64_t i = 0;
      for (double& value : table->mutable_values<double>())
        value = element(i++);
      table = table->Cast(dtype_);
    }
    return internal::Access::MakeBuilder(internal::OpCall::Current().builder())
        .Constant(table);
  }

  // A whole transform, from (parts, radix) to (radix, 2).
  Tensor Matrix(int64_t parts, int64_t radix, int64_t sign,
                double scale) const {
    return Table({parts * radix, 2 * radix}, [&](int64_t i) {
      const int64_t from = i / (2 * radix);
      Complex factor =
          scale * Turn(sign * (from % radix) * (i / 2 % radix), radix);
      if (from >= radix) factor *= Complex(0, 1);
      return i % 2 == 0 ? factor.real() : factor.imag();
    });
  }

  // [..., rows, 2, columns] times a complex factor for each row and column.
  Tensor Turned(const Tensor& x, int64_t rows, int64_t columns,
                absl::FunctionRef<Complex(int64_t, int64_t)> factor) const {
    const Tensor real = Table({rows, 1, columns}, [&](int64_t i) {
      return factor(i / columns, i % columns).real();
    });
    const Tensor imaginary = Table({rows, 2, columns}, [&](int64_t i) {
      return (i / columns % 2 == 0 ? -1 : 1) *
             factor(i / columns / 2, i % columns).imag();
    });
    const Tensor straight = x * real;
    return straight + Reverse(x, -2) * imaginary;
  }

  Tensor CooleyTukey(Tensor x, const Ints& radices, int64_t sign,
                     double scale) const {
    const Shape whole = x.shape();
    int64_t signals = whole[0];
    int64_t parts = whole[1];
    int64_t length = whole[2];
    for (int stage = 0; stage + 1 < radices.size(); ++stage) {
      const int64_t radix = radices[stage];
      const int64_t rest = length / radix;
      const Tensor matrix = SwapAxes(Matrix(parts, radix, sign, 1), 0, 1);
      x = MatMul(matrix, Reshape(x, {signals, parts * radix, rest}));
      x = Turned(Reshape(x, {signals, radix, 2, rest}), radix, rest,
                 [&](int64_t row, int64_t column) {
                   return Turn(sign * row * column, length);
                 });
      signals *= radix;
      parts = 2;
      length = rest;
    }
    x = Reshape(x, {signals, parts * length});
    x = MatMul(x, Matrix(parts, length, sign, scale));
    // Each stage has found one digit of the frequency, the lowest first.
    Ints order = internal::Consecutive(0, std::ssize(radices) + 2);
    std::reverse(order.begin() + 1, order.end() - 1);
    x = Reshape(x,
                internal::Joined(internal::Joined({whole[0]}, radices), {2}));
    return Reshape(Transpose(x, order), {whole[0], whole[2], 2});
  }

  // As j k = (j^2 + k^2 - (k - j)^2) / 2, the transform is a convolution with a
  // chirp, between two products with its conjugate.
  Tensor Bluestein(Tensor x, int64_t sign, double scale) const {
    const int64_t length = x.shape()[2];
    const auto padded =
        static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * length - 1));
    const auto chirp = [&](int64_t /*row*/, int64_t j) {
      return Turn(sign * j * j, 2 * length);
    };
    const auto planar = [](const Tensor& pairs) {
      return SwapAxes(pairs, 1, 2);
    };

    x = Pad(x, {0, 0, 0}, {0, 2 - x.shape()[1], 0});
    x = Pad(Turned(x, 1, length, chirp), {0, 0, 0}, {0, 0, padded - length});
    const Tensor spectrum = planar(Transform(x, -1, 1));
    const Tensor filter = Table({1, 2, padded}, [&](int64_t i) {
      const Complex value =
          std::conj(chirp(0, std::min(i % padded, padded - i % padded)));
      return i < padded ? value.real() : value.imag();
    });
    const Tensor response = planar(Transform(filter, -1, 1));
    const Tensor straight = spectrum * Slice(response, 1, {0, 1});
    const Tensor signs =
        Table({2, 1}, [](int64_t i) { return i == 0 ? -1 : 1; });
    const Tensor imaginary = Slice(response, 1, {1, 2}) * signs;
    x = straight + Reverse(spectrum, 1) * imaginary;
    x = planar(Transform(x, 1, scale / static_cast<double>(padded)));
    return planar(Turned(Slice(x, 2, {0, length}), 1, length, chirp));
  }

  DType dtype_;
};

Tensor FourierTransform(std::string_view name, const Operand& x, bool inverse) {
  return internal::Compose(name, {x}, [&](const Tensor& x) -> internal::Result {
    SLUICE_RETURN_IF_ERROR(internal::CheckFloat(x));
    if (x.rank() < 2 || (x.shape().back() != 1 && x.shape().back() != 2)) {
      return InvalidArgument(
          "it needs [..., n, 2] for complex numbers, or [..., n, 1] for real "
          "ones");
    }
    const int64_t length = x.shape()[x.rank() - 2];
    if (length < 1 || length > kLongestTransform) {
      return InvalidArgument("the length must be from 1 to ", kLongestTransform,
                             ", not ", length);
    }
    const Tensor whole = internal::Widened(internal::Unnamed(x));
    SLUICE_RETURN_IF_ERROR(whole.status());
    Shape shape = whole.shape();
    const int64_t signals = ElementCount({shape.begin(), shape.end() - 2});
    const Tensor planes =
        SwapAxes(Reshape(whole, {signals, length, shape.back()}), 1, 2);
    const Tensor spectra =
        Transformer(whole.dtype())
            .Transform(planes, inverse ? 1 : -1,
                       inverse ? 1 / static_cast<double>(length) : 1);
    shape.back() = 2;
    return internal::Named(
        internal::Narrowed(Reshape(spectra, shape), x.dtype()), x.dims());
  });
}

}  // namespace

Tensor Fft(const Operand& x) { return FourierTransform("Fft", x, false); }

Tensor InverseFft(const Operand& x) {
  return FourierTransform("InverseFft", x, true);
}

}  // namespace sluice
