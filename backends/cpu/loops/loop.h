// The calling convention of the precompiled loops that fused steps are made of.
//
// A loop applies one operation to a tile of rows by columns. Each operand has a
// stride along both, so one loop serves tensors, rows, columns and scalars.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_LOOP_H_
#define SLUICE_BACKENDS_CPU_LOOPS_LOOP_H_

#include <array>
#include <cstdint>
#include <vector>

namespace sluice::cpu {

// Where an operand's elements lie, in bytes from the address in a slot.
struct Place {
  int32_t slot = 0;
  int64_t offset = 0;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  bool operator==(const Place&) const = default;
};

// One of the sizes of the current tile, which shrinks at a tensor's edges.
enum class Size : uint8_t { kOne, kRows, kColumns, kElements };

// What changes from tile to tile.
struct Frame {
  // Addresses, as integers because some are valid only once offset.
  int64_t* slots = nullptr;
  std::array<int64_t, 4> sizes = {1, 1, 1, 1};

  int64_t operator[](Size size) const { return sizes[static_cast<int>(size)]; }

  template <typename T>
  T* Row(const Place& place, int64_t row) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<T*>(slots[place.slot] + place.offset +
                                row * place.row_stride);
  }
};

// One operation of a chain: see chain_loops.h.
struct Link {
  using Code = void (*)();

  Code block = nullptr;  // For a block of vectors.
  Code rest = nullptr;   // For one vector or less.
  Place operand;
};

struct Call;
using Loop = void (*)(const Call& call, const Frame& frame);

// `out` either overlaps no operand or has exactly the place of one. Elements
// are computed in order, so with a stride of 0 it accumulates.
struct Call {
  Loop loop = nullptr;
  Size rows = Size::kOne;
  Size columns = Size::kOne;
  Place out;
  std::array<Place, 3> in;
  std::vector<Link> links;  // A chain has these, and no `out` or `in`.
};

}  // namespace sluice::cpu

#endif  // SLUICE_BACKENDS_CPU_LOOPS_LOOP_H_
