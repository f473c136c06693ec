// Programs whose results are exact in any order of summation.

#ifndef SLUICE_TESTS_BACKENDS_CPU_EXAMPLE_H_
#define SLUICE_TESTS_BACKENDS_CPU_EXAMPLE_H_

#include <vector>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "sluice/backends/session.h"
#include "sluice/ops/ops.h"
#include "sluice/tests/backends/testing.h"
#include "sluice/tests/reference/compare.h"
#include "sluice/tests/reference/interpreter.h"

namespace sluice {

// A program with inputs of small whole numbers.
struct Example {
  Tensor Input(const TensorType& type) {
    const int index = static_cast<int>(inputs.size());
    inputs.push_back(
        {absl::StrCat("x", index), SmallIntegers(type, index + 1)});
    return b.Input(inputs.back().name, type);
  }
  Tensor Constant(const TensorType& type) {
    return b.Constant(SmallIntegers(type, 100 + constants++));
  }
  void Output(const Tensor& y) { b.Output(absl::StrCat("y", outputs++), y); }

  std::vector<Array> Expected() const {
    std::vector<Array> arrays;
    arrays.reserve(inputs.size());
    for (const NamedArray& input : inputs) arrays.push_back(input.array);
    return reference::Interpreter(b.Build().value()).Run(arrays).value();
  }

  void ExpectExactResults() const {
    const std::vector<Array> expected = Expected();
    for (const int threads : {1, 4}) {
      const Outputs actual =
          SessionOf(b, {.threads = threads}).Run(inputs).value();
      for (int i = 0; i < actual.size(); ++i) {
        EXPECT_THAT(
            reference::Compare(actual[i], expected[i], {.either_zero = true}),
            Succeeds())
            << "output " << i << " on " << threads << " threads";
      }
    }
  }

  Builder b;
  std::vector<NamedArray> inputs;
  int constants = 0;
  int outputs = 0;
};

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_CPU_EXAMPLE_H_
