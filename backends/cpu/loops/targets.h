// The instruction sets that Highway compiles for: AVX-512, AVX2 and SSE2. Each
// more would cost compile time and gain little. Include it before Highway.

#ifndef SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_
#define SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_

#define HWY_DISABLED_TARGETS                                           \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_AVX3_ZEN4 | HWY_AVX3_SPR | \
   HWY_AVX10_2)

#endif  // SLUICE_BACKENDS_CPU_LOOPS_TARGETS_H_
