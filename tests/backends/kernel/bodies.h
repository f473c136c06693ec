// The kernels that the tests and the benchmark launch.

#ifndef SLUICE_TESTS_BACKENDS_KERNEL_BODIES_H_
#define SLUICE_TESTS_BACKENDS_KERNEL_BODIES_H_

#include <cstdint>

#include "sluice/backends/kernel/body.h"

namespace sluice::samples {

using Counter = ArrayView<uint64_t, 0>;

SLUICE_DEVICE void Count(Coordinates<1> /*at*/, Counter counter) {
  AtomicAdd(counter(), 1);
}

SLUICE_DEVICE void CountCube(Coordinates<3> /*at*/, Counter counter) {
  AtomicAdd(counter(), 1);
}

SLUICE_DEVICE void CountFirst(Coordinates<3> at, Counter counter) {
  if (at[0] != 0) return;
  AtomicAdd(counter(), 1);
}

// A prime, so that an index that is cut to 32 bits lands on another counter.
constexpr uint64_t kResidueCount = 1'000'003;

// Neighbours add to neighbouring counters, so that none waits for another.
SLUICE_DEVICE void CountResidues(Coordinates<1> at,
                                 ArrayView<int32_t, 1> counters) {
  AtomicAdd(counters(static_cast<int64_t>(at[0] % kResidueCount)), 1);
}

// Adds each item's coordinates, as four digits, to its element.
SLUICE_DEVICE void Stamp(Coordinates<4> at, ArrayView<int32_t, 4> x) {
  const auto [i, j, k, l] = at.along;
  AtomicAdd(x[at], static_cast<int32_t>(1000 * i + 100 * j + 10 * k + l));
}

// Counts the items from `row` on, and keeps the largest of each coordinate.
SLUICE_DEVICE void Furthest(Coordinates<3> at, int64_t row,
                            ArrayView<int64_t, 1> found) {
  if (at[1] < row) return;
  for (int axis = 0; axis < 3; ++axis) AtomicMax(found(axis), at[axis]);
  AtomicAdd(found(3), 1);
}

SLUICE_DEVICE void Residues(Coordinates<1> at, ArrayView<int8_t, 1> x) {
  x[at] = static_cast<int8_t>(at[0] % 127);
}

SLUICE_DEVICE void Axpy(Coordinates<1> at, float a, ArrayView<const float, 1> x,
                        ArrayView<float, 1> y) {
  y[at] += a * x[at];
}

SLUICE_DEVICE void Mirror(Coordinates<1> at, ArrayView<const float, 1> from,
                          ArrayView<float, 1> to) {
  to[at] = from(from.extent(0) - 1 - at[0]);
}

SLUICE_DEVICE void Blur(Coordinates<2> at, ArrayView<const float, 2> from,
                        ArrayView<float, 2> to) {
  const auto [i, j] = at.along;
  to(i, j) = 0.25F * (from(i, j + 1) + from(i + 2, j + 1) + from(i + 1, j) +
                      from(i + 1, j + 2));
}

SLUICE_DEVICE void Halves(Coordinates<1> at, bool negate,
                          ArrayView<const Float16, 1> from,
                          ArrayView<BFloat16, 1> to) {
  const float value = from[at];
  to[at] = BFloat16(negate ? -value : value);
}

// Each item takes a ticket, and the first to come claims `winner`.
SLUICE_DEVICE void Contend(Coordinates<1> at, Counter next_ticket,
                           ArrayView<int32_t, 1> taken,
                           ArrayView<float, 1> range, ArrayView<double, 0> sum,
                           ArrayView<int32_t, 1> winner) {
  AtomicAdd(taken(AtomicAdd(next_ticket(), 1) % taken.extent(0)), 1);
  AtomicMin(range(0), static_cast<float>(at[0]));
  AtomicMax(range(1), static_cast<float>(at[0]));
  AtomicAdd(sum(), static_cast<double>(at[0]));
  if (AtomicCompareExchange(winner(0), 0, 1) == 0) AtomicAdd(winner(1), 1);
}

}  // namespace sluice::samples

#endif  // SLUICE_TESTS_BACKENDS_KERNEL_BODIES_H_
