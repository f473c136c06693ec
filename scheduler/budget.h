// What keeps every search deterministic: an allowance of work in place of a
// clock, and random numbers that no standard library can change.

#ifndef SLUICE_SCHEDULER_BUDGET_H_
#define SLUICE_SCHEDULER_BUDGET_H_

#include <algorithm>
#include <bit>
#include <cstdint>

namespace sluice::scheduler {

// A unit of work is about one pass through a simple inner loop.
class Budget {
 public:
  explicit Budget(int64_t work) : left_(work) {}
  // At most `work` of what `whole` has left; spending is charged to both.
  Budget(Budget& whole, int64_t work)
      : whole_(&whole), left_(std::min(work, whole.left_)) {}
  Budget(const Budget&) = delete;
  Budget& operator=(const Budget&) = delete;

  void Spend(int64_t work) {
    for (Budget* b = this; b != nullptr; b = b->whole_) b->left_ -= work;
  }
  int64_t left() const { return left_; }
  bool spent() const { return left_ <= 0; }

 private:
  Budget* whole_ = nullptr;
  int64_t left_;
};

// 1, 1, 2, 1, 1, 2, 4, ... from index 1: restart lengths within a logarithmic
// factor of the best for any problem (Luby, Sinclair and Zuckerman).
constexpr int64_t Luby(uint64_t index) {
  while (!std::has_single_bit(index + 1)) index -= std::bit_floor(index) - 1;
  return static_cast<int64_t>((index + 1) / 2);
}

// SplitMix64: a well-mixed function of a counter.
constexpr uint64_t Scramble(uint64_t counter) {
  uint64_t x = (counter + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

class Random {
 public:
  explicit Random(uint64_t seed = 0) : counter_(seed << 32) {}

  // A number in [0, limit).
  int32_t Below(int32_t limit) {
    const uint64_t bits = Scramble(counter_++) >> 32;
    return static_cast<int32_t>((bits * static_cast<uint64_t>(limit)) >> 32);
  }

  // A number in [0, 1).
  double Fraction() { return Below(1 << 30) * 0x1p-30; }

 private:
  uint64_t counter_;
};

}  // namespace sluice::scheduler

#endif  // SLUICE_SCHEDULER_BUDGET_H_
