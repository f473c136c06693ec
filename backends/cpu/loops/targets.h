// The instruction sets that Highway compiles for: AVX-512, AVX2 and SSE2. Each
// more would cost compile time and gain little. Include it before Highway.
// A file that defines SLUICE_USES_VNNI also gets AVX-512 with those additions.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_

#define SLUICE_UNUSED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | HWY_AVX10_2)

#ifdef SLUICE_USES_VNNI
#define HWY_DISABLED_TARGETS SLUICE_UNUSED_TARGETS
#else
#define HWY_DISABLED_TARGETS (SLUICE_UNUSED_TARGETS | HWY_AVX3_DL)
#endif

#endif  // SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_
