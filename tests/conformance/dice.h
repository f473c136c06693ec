// Seeded choices and data, the same with every standard library.

#ifndef SLUICE_TESTS_CONFORMANCE_DICE_H_
#define SLUICE_TESTS_CONFORMANCE_DICE_H_

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <vector>

#include "sluice/ir/array.h"
#include "sluice/ir/tensor_type.h"

namespace sluice::conformance {

class Dice {
 public:
  explicit Dice(uint64_t seed) : state_(seed) {}

  // Both ends included.
  int64_t Between(int64_t low, int64_t high);
  bool OneIn(int64_t count) { return Between(1, count) == 1; }

  template <typename T>
  T Among(std::initializer_list<T> choices) {
    return choices.begin()[Between(0, std::ssize(choices) - 1)];
  }
  template <typename Range>
  auto Among(const Range& choices) {
    return choices[Between(0, std::ssize(choices) - 1)];
  }

  std::vector<int64_t> Permutation(int64_t count);

  // Whole numbers between the two, cast to the dtype. Bools are a coin's toss.
  Array Integers(const TensorType& type, int64_t low, int64_t high);

 private:
  uint64_t Next();

  uint64_t state_;
};

}  // namespace sluice::conformance

#endif  // SLUICE_TESTS_CONFORMANCE_DICE_H_
