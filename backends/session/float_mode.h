// A thread can be set to flush tiny floats to zero, or to round another way.
// Sluice's results must not depend on which thread computes them.

#ifndef SLUICE_BACKENDS_SESSION_FLOAT_MODE_H_
#define SLUICE_BACKENDS_SESSION_FLOAT_MODE_H_

#include <xmmintrin.h>

namespace sluice {

// While it lives, this thread computes as IEEE 754 has it by default.
class DefaultFloatMode {
 public:
  DefaultFloatMode() : outer_(Get()) { Set(kDefault); }
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode() { Set(outer_); }

 private:
  // Of the MXCSR register: round to nearest, keep subnormals, and never trap.
  static constexpr unsigned kDefault = _MM_MASK_MASK;

  static unsigned Get() { return _mm_getcsr() & ~_MM_EXCEPT_MASK; }
  // Writing the register is slow, and seldom needed.
  static void Set(unsigned mode) {
    if (Get() != mode) _mm_setcsr(mode);
  }

  unsigned outer_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_FLOAT_MODE_H_
