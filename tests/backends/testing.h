// What the tests of sessions share.

#ifndef SLUICE_TESTS_BACKENDS_TESTING_H_
#define SLUICE_TESTS_BACKENDS_TESTING_H_

#include <cstdint>
#include <random>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"
#include "sluice/backends/session.h"
#include "sluice/ir/array.h"
#include "sluice/ops/builder.h"

namespace sluice {

inline Array Floats(const std::vector<float>& values) {
  return Array::FromValues<float>({std::ssize(values)}, values).value();
}

// From -3 to 3, so that sums and products are exact in any order.
inline Array SmallIntegers(const TensorType& type, int seed = 1) {
  Array array = Array::Zeros({kI32, type.shape}).value();
  std::minstd_rand random(seed);
  for (int32_t& x : array.mutable_values<int32_t>()) {
    x = static_cast<int32_t>(random() % 7) - 3;
  }
  return array.Cast(type.dtype).value();
}

inline Session SessionOf(const Builder& builder,
                         const SessionOptions& options = {}) {
  return Session::Create(builder.Build().value(), options).value();
}

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER(Succeeds, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).ok();
}

MATCHER_P2(FailsWith, code, text, "") {
  *result_listener << StatusOf(arg);
  return StatusOf(arg).code() == code &&
         StatusOf(arg).message().find(text) != std::string_view::npos;
}

inline auto IsRefused(std::string_view text) {
  return FailsWith(absl::StatusCode::kInvalidArgument, text);
}

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_TESTING_H_
