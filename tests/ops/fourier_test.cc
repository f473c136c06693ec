// Fourier transforms against their definition.

#include <complex>
#include <cstdint>
#include <numbers>
#include <vector>

#include "gtest/gtest.h"
#include "sluice/tests/ops/fixture.h"

namespace sluice {
namespace {

using Fourier = BuilderFixture;

Values ByDefinition(const Values& x, int64_t length, int64_t parts,
                    bool inverse) {
  std::vector<std::complex<double>> roots(length);
  for (int64_t j = 0; j < length; ++j)
    roots[j] = std::polar(inverse ? 1.0 / length : 1.0,
                          (inverse ? 2 : -2) * std::numbers::pi * j / length);
  Values result;
  for (int64_t first = 0; first < x.size(); first += length * parts) {
    for (int64_t k = 0; k < length; ++k) {
      std::complex<double> sum;
      for (int64_t j = 0; j < length; ++j) {
        const double* number = &x[first + j * parts];
        sum += std::complex(number[0], parts == 2 ? number[1] : 0) *
               roots[j * k % length];
      }
      result.insert(result.end(), {sum.real(), sum.imag()});
    }
  }
  return result;
}

// One stage, two and three; a prime that is one product, and two that are not.
TEST_F(Fourier, AgreesWithTheSumAtEveryKindOfLength) {
  for (const int64_t length : {1, 2, 7, 32, 400, 1100, 127, 131, 262}) {
    for (const int64_t parts : {1, 2}) {
      SCOPED_TRACE(length);
      b = Builder();
      const Tensor x = Noise({length < 500 ? 2 : 1, length, parts}, kF64);
      const auto results =
          Evaluate({x, Fft(x), InverseFft(x), Fft(Cast(x, kF32))});
      const Values spectrum = ByDefinition(results[0], length, parts, false);
      EXPECT_TRUE(Near(results[1], spectrum, 1e-11));
      EXPECT_TRUE(Near(results[2],
                       ByDefinition(results[0], length, parts, true), 1e-13));
      EXPECT_TRUE(Near(results[3], spectrum, 5e-5));
    }
  }
}

TEST_F(Fourier, TakesNamedAxesHalvesAndNoSignals) {
  const Dim i("i");
  const Tensor x = Data({kF16, {2, 2, 1}}, {1, 2, 3, 5})[{i}];
  EXPECT_EQ(Evaluate(Fft(x).Order({i})), (Values{3, 0, -1, 0, 8, 0, -2, 0}));
  EXPECT_EQ(Fft(Noise({0, 64, 2})).shape(), (Shape{0, 64, 2}));
  EXPECT_TRUE(Fails(Fft(Noise({4, 3})).status(), "[..., n, 2]"));
}

}  // namespace
}  // namespace sluice
