// Teams are described in team.h. They combine in a fixed order, with no
// atomics, so a kernel gives the same bits in every run.

#include <string_view>

#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {

std::string_view ThreadPrelude() {
  return R"cuda(
extern "C" __device__ void cudaGraphSetConditional(u64 handle, u32 value);

// A loop that is unrolled, so that the arrays it indexes stay in registers.
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)

// Along a programmatic edge of a graph, a kernel is launched early, and waits
// here for those before it. Its own followers are launched only after that, so
// that no more than one kernel ahead sits idle on the chip.
template <bool kStartsFollowers = true> DEVICE void AwaitInputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if constexpr (kStartsFollowers) asm volatile("griddepcontrol.launch_dependents;");
#elif defined(ON_AWAIT)
  ON_AWAIT();
#endif
}

// Every access to global memory passes here, where a simulator can watch it.
#ifndef ON_ACCESS
#define ON_ACCESS(pointer, write)
#endif

template <class T> DEVICE T Load(const T* from) {
  ON_ACCESS(from, false);
  return *from;
}

template <class T> DEVICE void Store(T* to, T value) {
  ON_ACCESS(to, true);
  *to = value;
}

// A word that the host uses meanwhile. kOrdered makes a load an acquire and a
// store a release, both for the whole system.
template <bool kOrdered> DEVICE u32 LoadFromHost(u32* word) {
#ifdef __CUDA_ARCH__
  u32 value;
  if constexpr (kOrdered) {
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  } else {
    asm volatile("ld.relaxed.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
  }
  return value;
#else
  return REACH_HOST(word, kOrdered, nullptr);
#endif
}

template <bool kOrdered> DEVICE void StoreToHost(u32* word, u32 value) {
#ifdef __CUDA_ARCH__
  if constexpr (kOrdered) {
    asm volatile("st.release.sys.u32 [%0], %1;" :: "l"(word), "r"(value) : "memory");
  } else {
    asm volatile("st.relaxed.sys.u32 [%0], %1;" :: "l"(word), "r"(value) : "memory");
  }
#else
  REACH_HOST(word, kOrdered, &value);
#endif
}

template <class T, class R> DEVICE void StoreConverted(T* to, R value) {
  Store(to, Convert<T>(value));
}

// Adjacent elements, which move up to 16 bytes at a time.
template <class T, int kWidth>
struct alignas(sizeof(T) * kWidth < 16 ? sizeof(T) * kWidth : 16) Pack {
  T lanes[kWidth];
};

template <class T, class R, int kWidth>
DEVICE void LoadPack(R (&to)[kWidth], const T* from) {
  const auto pack = Load(reinterpret_cast<const Pack<T, kWidth>*>(from));
  EACH(k, kWidth) to[k] = Widen(pack.lanes[k]);
}

template <class T, class R, int kWidth>
DEVICE void StorePack(T* to, const R (&from)[kWidth]) {
  Pack<T, kWidth> pack;
  EACH(k, kWidth) pack.lanes[k] = Convert<T>(from[k]);
#ifdef __CUDA_ARCH__
  // Left to itself, the compiler splits some of these stores into words.
  if constexpr (sizeof(pack) == 16) {
    u32 w[4];
    memcpy(w, &pack, 16);
    asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                 :: "l"(__cvta_generic_to_global(to)),
                    "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]) : "memory");
    return;
  }
#endif
  Store(reinterpret_cast<Pack<T, kWidth>*>(to), pack);
}

// kSize threads, kStride apart. All threads of the block must call these
// functions together. `scratch` is shared, with one element for each thread.
template <int kSize, int kStride>
struct Team {
  static constexpr int kSpan = kSize * kStride;
  static constexpr int kSpanInWarp = kSpan < 32 ? kSpan : 32;
  static constexpr int kWarpStride = kStride < 32 ? 32 : kStride;

  // The team's number in its block, and this thread's number in the team.
  static DEVICE u32 Number() {
    return threadIdx.x / kSpan * kStride + threadIdx.x % kStride;
  }
  static DEVICE u32 Member() { return threadIdx.x / kStride % kSize; }

  // Gives every member the combination of all members' values.
  template <Combiner kHow, class T> static DEVICE T Reduce(T x, u64* scratch) {
    _Pragma("unroll") for (int d = kStride; d < kSpanInWarp; d *= 2) {
      x = Combine<kHow>(x, T(__shfl_xor_sync(~0u, +x, d)));
    }
    if constexpr (kSpan > 32) {
      T* parts = reinterpret_cast<T*>(scratch);
      parts[threadIdx.x] = x;
      __syncthreads();
      parts += threadIdx.x / kSpan * kSpan + threadIdx.x % kWarpStride;
      x = parts[0];
      EACH(i, kSpan / kWarpStride - 1) {
        x = Combine<kHow>(x, parts[(i + 1) * kWarpStride]);
      }
      __syncthreads();
    }
    return x;
  }

  // Returns `carry` combined with the earlier members' values, and then
  // combines all members' values into `carry`.
  template <Combiner kHow, class T>
  static DEVICE T Scan(T x, T& carry, u64* scratch) {
    const int lane = threadIdx.x % kSpanInWarp;
    _Pragma("unroll") for (int d = kStride; d < kSpanInWarp; d *= 2) {
      const T earlier = T(__shfl_up_sync(~0u, +x, d));
      if (lane >= d) x = Combine<kHow>(earlier, x);
    }
    T before = carry;
    const int first = threadIdx.x / kSpan * kSpan + threadIdx.x % kStride;
    if constexpr (kSpan > 32) {
      T* parts = reinterpret_cast<T*>(scratch);
      parts[threadIdx.x] = x;
      __syncthreads();
      parts += first + kWarpStride - kStride;
      EACH(i, kSpan / kWarpStride) {
        if (i == threadIdx.x % kSpan / kWarpStride) before = carry;
        carry = Combine<kHow>(carry, parts[i * kWarpStride]);
      }
      __syncthreads();
    } else if constexpr (kSize > 1) {
      const int last = (first + kSpan - kStride) % 32;
      carry = Combine<kHow>(carry, T(__shfl_sync(~0u, +x, last)));
    } else {
      carry = Combine<kHow>(carry, x);
    }
    if constexpr (kStride < kSpanInWarp) {
      const T earlier = T(__shfl_up_sync(~0u, +x, kStride));
      if (lane >= kStride) before = Combine<kHow>(before, earlier);
    }
    return before;
  }

  // The members that want to act do so one after another, each seeing what the
  // earlier ones wrote. The team is a thread or a warp, and calls this alone.
  template <class Action> static DEVICE void InTurn(bool wants, Action act) {
    if constexpr (kSize == 1) {
      if (wants) act();
    } else {
      for (u32 left = __ballot_sync(~0u, wants); left != 0; left &= left - 1) {
        if (Member() == __ffs(left) - 1) act();
        __syncwarp();
      }
    }
  }
};
)cuda";
}

}  // namespace sluice::cuda
