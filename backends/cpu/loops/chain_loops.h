// Several operations on 32-bit elements in one loop, with no store and load
// between them.
//
// A chain keeps a block of eight vectors in the CPU's registers. Each link
// changes them, with an operand from memory if it needs one, and jumps to the
// next. Operands are as for vector_loops.h, and so are the results, bit for
// bit.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_CHAIN_LOOPS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_CHAIN_LOOPS_H_

#include <cstdint>
#include <optional>

#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/ir/dtype.h"
#include "sluice/ops/primitives/scalar_function.h"

namespace sluice::cpu::simd {

inline constexpr int kMostLinks = 64;

struct ChainLoop {
  // Runs Call::links, of which the last is `end`.
  Loop run = nullptr;
  int64_t block_columns = 0;

  // Links that lack only their operand.
  Link load;
  Link store;
  Link stream;    // A store past the caches. Call FinishStreams() afterwards.
  Link prefetch;  // Its operand need not exist.
  Link end;
};

ChainLoop Chain();

// The link that applies `function`, if there is one. The chain holds argument
// number `held`, and `other` is the remaining one, if any.
std::optional<Link> FunctionLink(ScalarFunction function, DType dtype, int held,
                                 const Place& other);

// The link that loads `dtype` as the chain's f32, if there is one.
std::optional<Link> WideningLink(DType dtype, const Place& from);

// The link that converts the chain's f32 to `dtype` and stores it, if there is
// one.
std::optional<Link> NarrowingLink(DType dtype, const Place& to);

// Orders this thread's streamed stores before its later ones.
void FinishStreams();

}  // namespace sluice::cpu::simd

#endif  // SLUICE_BACKENDS_CPU_LOOPS_CHAIN_LOOPS_H_
