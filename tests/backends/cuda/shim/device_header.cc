#include <string_view>

#include "sluice/tests/backends/cuda/shim/device.h"

namespace sluice::cuda {

std::string_view DeviceHeader() {
  return R"cuda(
using size_t = decltype(sizeof(0));

namespace shim {
using u32 = unsigned;
using u64 = unsigned long long;

struct DeviceCalls {
  struct Dim { u32 x, y, z; } thread, block, block_size, grid_size;
  void (*barrier)(int);
  const u64* (*exchange)(u64, u32, int);
  void (*access)(const void*, size_t, size_t, bool);
  void (*await_inputs)();
  void (*set_conditional)(u64, u32);
  u32 (*reach_host)(u32*, bool, const u32*);
  float (*from_half)(unsigned short);
  unsigned short (*to_half)(float);
};
static DeviceCalls* device;

template <class T> T Shuffle(u32 mask, T x, u32 from, int line) {
  u64 bits = 0;
  __builtin_memcpy(&bits, &x, sizeof x);
  __builtin_memcpy(&x, device->exchange(bits, mask, line) + from % 32, sizeof x);
  return x;
}
inline u32 Lane() { return device->thread.x % 32; }
inline u32 Ballot(u32 mask, bool vote, int line) {
  const u64* votes = device->exchange(vote, mask, line);
  u32 all = 0;
  for (int lane = 0; lane < 32; ++lane) all |= u32(votes[lane]) << lane;
  return all;
}

inline int AnyInBlock(bool vote, int line) {
  static bool any;
  device->barrier(line);
  any = false;
  device->barrier(line);
  any |= vote;
  device->barrier(line);
  return any;
}

using Entry = void (*)(void* const*);
using Export = void (*)(void*, const char*, Entry, u32, const size_t*, size_t);

template <auto kKernel> struct Wrapper;
template <class... T, void (*kKernel)(T...)> struct Wrapper<kKernel> {
  template <size_t... kAt> static void Call(void* const* at) {
    kKernel(*static_cast<T*>(at[kAt])...);
  }
  static constexpr Entry kEntry = &Call<__integer_pack(sizeof...(T))...>;
  static constexpr size_t kSizes[] = {sizeof(T)..., 0};
  static constexpr size_t kCount = sizeof...(T);
};
}  // namespace shim

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static
#define threadIdx (shim::device->thread)
#define blockIdx (shim::device->block)
#define blockDim (shim::device->block_size)
#define gridDim (shim::device->grid_size)

#define __syncthreads() shim::device->barrier(__LINE__)
#define __syncthreads_or(vote) shim::AnyInBlock(vote, __LINE__)
#define __syncwarp() shim::device->exchange(0, ~0u, __LINE__)
#define __ballot_sync(mask, vote) shim::Ballot(mask, vote, __LINE__)
#define __shfl_sync(mask, x, from) shim::Shuffle(mask, x, from, __LINE__)
#define __shfl_xor_sync(mask, x, d) __shfl_sync(mask, x, shim::Lane() ^ (d))
#define __shfl_up_sync(mask, x, d) \
  __shfl_sync(mask, x, shim::Lane() - (shim::Lane() >= (d) ? (d) : 0))
#define __shfl_down_sync(mask, x, d) \
  __shfl_sync(mask, x, shim::Lane() + (shim::Lane() + (d) < 32 ? (d) : 0))

#define fma __builtin_fma
#define fmaf __builtin_fmaf
#define __clz(x) ((x) == 0 ? 32 : __builtin_clz(x))
#define __ffs(x) __builtin_ffs(x)
#define __uint_as_float(x) __builtin_bit_cast(float, unsigned(x))
#define __float_as_uint(x) __builtin_bit_cast(unsigned, float(x))
#define __longlong_as_double(x) __builtin_bit_cast(double, (long long)(x))

// What the prelude leaves to a simulator.
#define ON_ACCESS(at, write) \
  shim::device->access(at, sizeof(*at), alignof(decltype(*at)), write)
#define ON_AWAIT shim::device->await_inputs
#define REACH_HOST shim::device->reach_host
#define FromHalf shim::device->from_half
#define ToHalf shim::device->to_half

extern "C" inline void cudaGraphSetConditional(shim::u64 handle, unsigned value) {
  shim::device->set_conditional(handle, value);
}

// No other thread runs in between.
template <class T, class U> T atomicAdd(T* to, U value) {
  const T old = *to;
  *to += value;
  return old;
}

#define SHIM_MATH1(name) double name(double); float name##f(float);
#define SHIM_MATH2(name) double name(double, double); float name##f(float, float);
extern "C" {
SHIM_MATH1(floor) SHIM_MATH1(ceil) SHIM_MATH1(rint) SHIM_MATH1(fabs)
SHIM_MATH1(sqrt) SHIM_MATH1(exp) SHIM_MATH1(expm1) SHIM_MATH1(log)
SHIM_MATH1(log1p) SHIM_MATH1(sin) SHIM_MATH1(cos) SHIM_MATH1(tan)
SHIM_MATH1(asin) SHIM_MATH1(acos) SHIM_MATH1(atan) SHIM_MATH1(sinh)
SHIM_MATH1(cosh) SHIM_MATH1(tanh) SHIM_MATH1(asinh) SHIM_MATH1(acosh)
SHIM_MATH1(atanh) SHIM_MATH1(erf)
SHIM_MATH2(atan2) SHIM_MATH2(fmod) SHIM_MATH2(pow)
}
)cuda";
}

}  // namespace sluice::cuda
