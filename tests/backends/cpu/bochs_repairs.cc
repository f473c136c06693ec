// Makes up for two instructions that Bochs 2.7 gets wrong, so that tools/avx512
// can demand the same results there as on hardware. The linker's --wrap puts
// these functions in place of the real ones.

#include <immintrin.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "sluice/backends/cpu/loops/loop.h"
#include "sluice/ir/dtype.h"
#include "sluice/ir/half.h"

namespace sluice::cpu {

// FPATAN loses digits, and for (1, -1) the quadrant. Only the reference
// interpreter reaches it, through these four. The C library's quadruple
// precision is done in integers.

__float128 QuadAcos(__float128 x) asm("acosf128");
__float128 QuadAsin(__float128 x) asm("asinf128");
__float128 QuadAtan(__float128 x) asm("atanf128");
__float128 QuadAtan2(__float128 y, __float128 x) asm("atan2f128");

long double RepairedAcos(long double x) asm("__wrap_acosl");
long double RepairedAsin(long double x) asm("__wrap_asinl");
long double RepairedAtan(long double x) asm("__wrap_atanl");
long double RepairedAtan2(long double y, long double x) asm("__wrap_atan2l");

long double RepairedAcos(long double x) {
  return static_cast<long double>(QuadAcos(x));
}
long double RepairedAsin(long double x) {
  return static_cast<long double>(QuadAsin(x));
}
long double RepairedAtan(long double x) {
  return static_cast<long double>(QuadAtan(x));
}
long double RepairedAtan2(long double y, long double x) {
  return static_cast<long double>(QuadAtan2(y, x));
}

// VCVTPS2PH rounds a tie away from zero instead of to even. Where it does, the
// loop from f32 to f16 still runs, and only its ties are replaced.

// These are simd::CastLoop.
Loop RealCastLoop(DType from, DType to) asm(
    "__real__ZN6sluice3cpu4simd8CastLoopENS_5DTypeES2_");
Loop RepairedCastLoop(DType from, DType to) asm(
    "__wrap__ZN6sluice3cpu4simd8CastLoopENS_5DTypeES2_");

namespace {

[[gnu::target("f16c")]] bool CpuRoundsTiesToEven() {
  const volatile float tie = 2049;
  return _cvtsh_ss(_cvtss_sh(tie, _MM_FROUND_TO_NEAREST_INT)) == 2048;
}

bool IsMidwayBetweenHalves(double x) {
  const double steps = std::ldexp(x, 10 - std::clamp(std::ilogb(x), -14, 15));
  return steps - std::floor(steps) == 0.5;
}

void CastAndReplaceTies(const Call& call, const Frame& frame) {
  const Place& in = call.in[0];
  std::vector<std::pair<Float16*, float>> ties;
  for (int64_t i = 0; i < frame[call.rows]; ++i) {
    for (int64_t j = 0; j < frame[call.columns]; ++j) {
      const float x = frame.Row<float>(in, i)[in.column_stride == 0 ? 0 : j];
      if (!IsMidwayBetweenHalves(x)) continue;
      ties.emplace_back(frame.Row<Float16>(call.out, i) + j, x);
    }
  }
  RealCastLoop(kF32, kF16)(call, frame);
  for (const auto& [out, x] : ties) *out = Float16(x);
}

}  // namespace

Loop RepairedCastLoop(DType from, DType to) {
  const Loop loop = RealCastLoop(from, to);
  const bool is_faulty =
      from == kF32 && to == kF16 && loop != nullptr && !CpuRoundsTiesToEven();
  return is_faulty ? &CastAndReplaceTies : loop;
}

}  // namespace sluice::cpu
