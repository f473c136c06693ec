// A builder, with short ways to make data and to run the program on the CPU.

#ifndef SLUICE_TESTS_OPS_FIXTURE_H_
#define SLUICE_TESTS_OPS_FIXTURE_H_

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"

namespace sluice {

using Values = std::vector<double>;
using Strings = std::vector<std::string>;

inline constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;
inline constexpr auto kOutOfRange = absl::StatusCode::kOutOfRange;
inline constexpr auto kWrongState = absl::StatusCode::kFailedPrecondition;

// Whether `status` has `code`, and `words` in its message.
testing::AssertionResult Fails(const absl::Status& status,
                               std::string_view words,
                               absl::StatusCode code = kInvalid);

// Whether they agree within tolerance * max(1, |expected|). NaN equals NaN.
testing::AssertionResult Near(const Values& actual, const Values& expected,
                              double tolerance = 1e-5);

Values ValuesOf(const Array& array);

class BuilderFixture : public testing::Test {
 protected:
  // Variables, so that no pass can work the results out beforehand.
  Tensor Data(const TensorType& type, const Values& values);
  Tensor Int(int value) { return Data({kI32, {}}, {1.0 * value}); }
  Tensor Bool(bool value) { return Data({kBool, {}}, {value ? 1.0 : 0.0}); }
  // 0, 1, 2, ... modulo `period`.
  Tensor Counting(const TensorType& type, int period = 1 << 20);
  // Seeded multiples of 1/8 between -2 and 2, which every float dtype holds.
  Tensor Noise(const Shape& shape, DType dtype = kF32);

  // Makes the tensors outputs, and runs the program once in a new session.
  std::vector<Values> Evaluate(const std::vector<Tensor>& tensors,
                               Device device = Device::Cpu());
  Values Evaluate(const Tensor& tensor) {
    return Evaluate(std::vector{tensor})[0];
  }
  // The same for one-element tensors.
  Values Scalars(const std::vector<Tensor>& tensors);

  // The error that `build` causes in a new builder.
  absl::Status ErrorOf(const std::function<void()>& build);

  const Graph& graph() const { return b.program().main(); }
  // The main graph's ops, in creation order.
  Strings Labels() const;

  Builder b;

 private:
  int names_ = 0;
};

}  // namespace sluice

#endif  // SLUICE_TESTS_OPS_FIXTURE_H_
