// The limits of a program. Anything beyond them is refused at once.

#ifndef SLUICE_IR_LIMITS_H_
#define SLUICE_IR_LIMITS_H_

#include <cstdint>

namespace sluice {

inline constexpr int kMaxRank = 16;
// Of one tensor, counting each zero extent as one.
inline constexpr int64_t kMaxTensorBytes = int64_t{1} << 44;
// Calls, branches and loops inside one another.
inline constexpr int kMaxNestingDepth = 64;
// Ops once every call site has its own copy of the graphs that it calls.
inline constexpr int64_t kMaxInlinedOps = int64_t{1} << 23;

}  // namespace sluice

#endif  // SLUICE_IR_LIMITS_H_
