#include "sluice/tests/conformance/dice.h"

#include <cstdint>
#include <utility>
#include <vector>

namespace sluice::conformance {

// SplitMix64.
uint64_t Dice::Next() {
  uint64_t bits = state_ += 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

int64_t Dice::Between(int64_t low, int64_t high) {
  const uint64_t count = static_cast<uint64_t>(high) - low + 1;
  return static_cast<int64_t>(low + (count == 0 ? Next() : Next() % count));
}

std::vector<int64_t> Dice::Permutation(int64_t count) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < count; ++i) {
    order.push_back(i);
    std::swap(order[i], order[Between(0, i)]);
  }
  return order;
}

Array Dice::Integers(const TensorType& type, int64_t low, int64_t high) {
  Array array = Array::Zeros({kI64, type.shape}).value();
  for (int64_t& element : array.mutable_values<int64_t>()) {
    element = type.dtype == kBool ? Between(0, 1) : Between(low, high);
  }
  return array.Cast(type.dtype).value();
}

}  // namespace sluice::conformance
