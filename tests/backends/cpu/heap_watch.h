// Sees the heap allocations of every thread and library in a test.

#ifndef SLUICE_TESTS_BACKENDS_CPU_HEAP_WATCH_H_
#define SLUICE_TESTS_BACKENDS_CPU_HEAP_WATCH_H_

#include <cstddef>

#include "absl/functional/function_ref.h"

namespace sluice {

// In bytes, or 0 if `work` allocates nothing.
size_t LargestAllocationIn(absl::FunctionRef<void()> work);

}  // namespace sluice

#endif  // SLUICE_TESTS_BACKENDS_CPU_HEAP_WATCH_H_
