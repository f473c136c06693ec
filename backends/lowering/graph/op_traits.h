// What lowering needs to know of each primitive. The table is exhaustive: a
// primitive without a row fails to compile.

#ifndef SLUICE_BACKENDS_LOWERING_GRAPH_OP_TRAITS_H_
#define SLUICE_BACKENDS_LOWERING_GRAPH_OP_TRAITS_H_

#include <cstdint>

#include "sluice/ir/primitive.h"

namespace sluice::lowering {

// How an op fuses with its neighbours.
enum class OpClass : uint8_t {
  kMap,     // Each element is computed from matching elements of the operands.
  kReduce,  // A map over whole rows.
  kAxisMove,  // Only permutes, adds or drops axes, so maps fuse through it.
  kView,      // Other strides over its operand's memory.
  kOther,     // It needs a step of its own.
};

// The order of a value's axes in memory. Later ones win over earlier ones.
enum class Layout : uint8_t { kAny, kChannelsLast, kRowMajor };

// What an op does with its first operand, if that is more than reading it.
enum class FirstOperand : uint8_t {
  kRead,
  kShapeOnly,  // Its elements are never read.
  kIndexed,    // Read at positions that are known only at run time.
  kChanged,    // The result is this operand, with some elements changed.
  kCondition,  // It decides whether a loop starts.
};

// The operands that become parts of the result, and so are computed straight
// into their places there.
enum class Parts : uint8_t { kNone, kFirst, kSecond, kAll };

struct OpTraits {
  OpClass kind = OpClass::kOther;
  FirstOperand first = FirstOperand::kRead;
  Parts parts = Parts::kNone;
  Layout layout = Layout::kAny;  // For the operands that it reads from memory.
  bool is_product = false;       // It can absorb an epilogue.
  bool is_loop = false;
  // Computing an element again costs no more than loading it would.
  bool is_trivial = false;
  // Of attention. If there is such an operand, the op's step computes it.
  int8_t bias_slot = -1;

  bool IsPart(int slot) const {
    return parts == Parts::kAll || (parts == Parts::kFirst && slot == 0) ||
           (parts == Parts::kSecond && slot == 1);
  }
};

OpTraits TraitsOf(const Primitive& primitive);

}  // namespace sluice::lowering

#endif  // SLUICE_BACKENDS_LOWERING_GRAPH_OP_TRAITS_H_
