#include "sluice/tests/backends/cpu/heap_watch.h"

#include <mm_malloc.h>  // Clang refuses it after our posix_memalign.

#include <cerrno>
#include <cstddef>

// These run before a sanitizer has started, so must not be instrumented.
#define SLUICE_BARE __attribute__((no_sanitize("address", "undefined")))

namespace {

size_t largest = 0;

SLUICE_BARE void Note(size_t bytes) {
  size_t seen = __atomic_load_n(&largest, __ATOMIC_RELAXED);
  while (seen < bytes &&
         !__atomic_compare_exchange_n(&largest, &seen, bytes, /*weak=*/true,
                                      __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

}  // namespace

// The C library's functions, replaced by ones that take note and pass the call
// on: to AddressSanitizer if it is there, or else to glibc.
// NOLINTBEGIN
extern "C" {

void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_memalign(size_t, size_t);
[[gnu::weak]] void* __interceptor_malloc(size_t);
[[gnu::weak]] void* __interceptor_calloc(size_t, size_t);
[[gnu::weak]] void* __interceptor_memalign(size_t, size_t);

#define SLUICE_NEXT(name) \
  (__interceptor_##name != nullptr ? __interceptor_##name : __libc_##name)

SLUICE_BARE void* malloc(size_t bytes) noexcept {
  Note(bytes);
  return SLUICE_NEXT(malloc)(bytes);
}
SLUICE_BARE void* calloc(size_t count, size_t bytes) noexcept {
  Note(count * bytes);
  return SLUICE_NEXT(calloc)(count, bytes);
}
SLUICE_BARE void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  Note(bytes);
  return SLUICE_NEXT(memalign)(alignment, bytes);
}
SLUICE_BARE int posix_memalign(void** block, size_t alignment,
                               size_t bytes) noexcept {
  *block = aligned_alloc(alignment, bytes);
  return *block == nullptr ? ENOMEM : 0;
}

// LeakSanitizer excuses the dynamic linker's blocks only if it is their direct
// caller, which the functions above now are.
const char* __lsan_default_suppressions() { return "leak:ld-linux"; }

}  // extern "C"
// NOLINTEND

namespace sluice {

size_t LargestAllocationIn(absl::FunctionRef<void()> work) {
  __atomic_store_n(&largest, 0, __ATOMIC_SEQ_CST);
  work();
  return __atomic_load_n(&largest, __ATOMIC_SEQ_CST);
}

}  // namespace sluice
