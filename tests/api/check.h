// A program that uses the whole public API of the first release, through
// sluice.h alone. It is never edited: a change that breaks it breaks users.
//
// It checks what the docs promise, and so no wording, order of ops or arena
// size. Expected values are worked out by hand or by the C++ library.

#ifndef SLUICE_TESTS_API_CHECK_H_
#define SLUICE_TESTS_API_CHECK_H_

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <iostream>
#include <string>
#include <utility>
#include <vector>

#include "sluice/sluice.h"

namespace api {

using namespace sluice;  // NOLINT(google-build-using-namespace)
using Values = std::vector<double>;

void UseBuilder();
void UseFiles(const std::filesystem::path& folder);
void UseOps();
void UseSessions();
void UseTraining(const std::filesystem::path& folder);

inline int checks = 0;
inline int failures = 0;

inline void Require(bool holds, const std::string& detail = "",
                    Location where = Location::current()) {
  ++checks;
  if (holds) return;
  ++failures;
  std::cerr << where.file_name() << ":" << where.line() << ": failed " << detail
            << "\n";
}

inline void RequireOk(const absl::Status& status,
                      Location where = Location::current()) {
  Require(status.ok(), status.ToString(), where);
}

inline void RequireNear(const Array& array, const Values& expected,
                        Location where = Location::current()) {
  const Array wide = array.Cast(kF64).value();
  auto near = [](double a, double b) {
    return std::abs(a - b) <= 1e-5 * (1 + std::abs(b));
  };
  Require(std::ranges::equal(wide.values<double>(), expected, near),
          array.ToString(), where);
}

inline int ExitCode() {
  std::cout << checks << " checks, " << failures << " failed\n";
  return failures == 0 ? 0 : 1;
}

inline Array MakeArray(Shape shape, const Values& values, DType dtype = kF32) {
  return Array::FromValues<double>(std::move(shape), values)
      .value()
      .Cast(dtype)
      .value();
}

// A program whose inputs come with their values, and whose outputs with the
// values that they should have.
class Trial {
 public:
  Tensor Given(const Shape& shape, const Values& values, DType dtype = kF32) {
    const std::string name = std::to_string(inputs_.size());
    inputs_.push_back({name, MakeArray(shape, values, dtype)});
    return b.Input(name, {dtype, shape});
  }

  void Expect(const Tensor& tensor, Values values,
              Location where = Location::current()) {
    b.Output(std::to_string(expected_.size()), tensor);
    expected_.emplace_back(std::move(values), where);
  }

  void Run(const SessionOptions& options = {}) {
    Session session = Session::Create(b.Build().value(), options).value();
    const Outputs outputs = session.Run(inputs_).value();
    for (int i = 0; i < std::ssize(expected_); ++i) {
      RequireNear(outputs[i], expected_[i].first, expected_[i].second);
    }
  }

  Builder b;

 private:
  std::vector<NamedArray> inputs_;
  std::vector<std::pair<Values, Location>> expected_;
};

}  // namespace api

#endif  // SLUICE_TESTS_API_CHECK_H_
