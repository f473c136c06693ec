// The loop of a tiled f32 product. product.cc says where its operands lie.

#include <string_view>

#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {

std::string_view ProductPrelude() {
  return R"cuda(
// Starts a copy into shared memory. A null source gives zeros.
template <int kWidth> DEVICE void CopyToShared(f32* to, const f32* from) {
#if __CUDA_ARCH__ >= 800
  const u32 target = __cvta_generic_to_shared(to);
  const u32 bytes = from != nullptr ? 4 * kWidth : 0;
  if constexpr (kWidth == 4) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: "r"(target), "l"(from), "r"(bytes) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" :: "r"(target), "l"(from), "r"(bytes) : "memory");
  }
#else
  using Some = Pack<f32, kWidth>;
  *(Some*)to = from != nullptr ? Load((const Some*)from) : Some{};
#endif
}

DEVICE void CloseCopyGroup() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all of this thread's groups of copies but the last kPending.
template <int kPending> DEVICE void AwaitCopyGroups() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(kPending) : "memory");
#endif
}

// kLines rows or columns of an operand, kDepth deep, in shared memory. It lies
// as the operand does, with padding that spreads it over the banks. A thread
// multiplies kEach of the lines.
template <int kLines, int kEach, int kDepth, bool kAlongDepth, int kWidth>
struct Panel {
  static constexpr int kCount = kLines, kPerThread = kEach, kDeep = kDepth;
  static constexpr int kThreads = kLines / kEach;
  static constexpr int kInner = kAlongDepth ? kDepth : kLines;
  static constexpr int kPitch = kInner + 4;
  static constexpr int kSize = kLines * kDepth / kInner * kPitch;
  static constexpr int kRun = kAlongDepth ? 1 : kEach < 4 ? kEach : 4;

  static DEVICE int Line(int thread, int i) {
    return (i / kRun * kThreads + thread) * kRun + i % kRun;
  }

  template <int kBlock, class Locate>
  static DEVICE void Fetch(f32* panel, Locate locate) {
    constexpr int kPacks = kLines * kDepth / kWidth;
    EACH(u, (kPacks + kBlock - 1) / kBlock) {
      const u32 element = (u * kBlock + threadIdx.x) * kWidth;
      if (kPacks % kBlock != 0 && element >= kLines * kDepth) break;
      const u32 outer = element / kInner, inner = element % kInner;
      CopyToShared<kWidth>(panel + outer * kPitch + inner,
                           kAlongDepth ? locate(outer, inner) : locate(inner, outer));
    }
  }

  // Four elements of each of a thread's lines, from `depth` on.
  static DEVICE void Read(f32 (&to)[kEach][4], const f32* panel, int thread, int depth) {
    if constexpr (kAlongDepth) {
      EACH(i, kEach) {
        const auto pack = *(const Pack<f32, 4>*)(panel + Line(thread, i) * kPitch + depth);
        EACH(k, 4) to[i][k] = pack.lanes[k];
      }
    } else {
      EACH(k, 4) EACH(run, kEach / kRun) {
        const auto pack = *(const Pack<f32, kRun>*)(panel + (depth + k) * kPitch + Line(thread, run * kRun));
        EACH(i, kRun) to[run * kRun + i][k] = pack.lanes[i];
      }
    }
  }
};

// One block's tile of a product. The panels of the next kStages - 1 trips are
// on their way while one is multiplied. Each of kGroups groups of threads takes
// a share of every panel's depth, and their sums are added in order at the end.
// `store` gets a row, a column and the kWidth sums that start there.
template <class Rows, class Columns, int kGroups, int kStages, int kWidth,
          class LocateRow, class LocateColumn, class StoreSums>
DEVICE void MultiplyTile(int trips, LocateRow locate_row, LocateColumn locate_column, StoreSums store) {
  constexpr int kGroupSize = Rows::kThreads * Columns::kThreads;
  constexpr int kBlock = kGroups * kGroupSize;
  constexpr int kStageSize = Rows::kSize + Columns::kSize;
  constexpr int kPitch = Columns::kCount + 8;
  constexpr int kSumsSize = kGroups * Rows::kCount * kPitch;
  constexpr int kSize = kStages * kStageSize > kSumsSize ? kStages * kStageSize : kSumsSize;
  __shared__ Pack<f32, 4> memory[kSize / 4];
  f32* const shared = (f32*)memory;

  // A warp takes 4 by 8 threads' sums, and so reads few distinct words.
  const int group = threadIdx.x / kGroupSize, member = threadIdx.x % kGroupSize;
  const int across = member % 8 + member / 32 % (Columns::kThreads / 8) * 8;
  const int down = member / 8 % 4 + member / 32 / (Columns::kThreads / 8) * 4;

  const auto fetch = [&](int trip) {
    if (trip < trips) {
      f32* const stage = shared + trip % kStages * kStageSize;
      const u32 done = trip * Rows::kDeep;
      Rows::template Fetch<kBlock>(stage, [&](u32 line, u32 depth) { return locate_row(line, done + depth); });
      Columns::template Fetch<kBlock>(stage + Rows::kSize, [&](u32 line, u32 depth) { return locate_column(line, done + depth); });
    }
    CloseCopyGroup();
  };
  EACH(trip, kStages - 1) fetch(trip);

  f32 sums[Rows::kPerThread][Columns::kPerThread] = {};
  #pragma unroll 1
  for (int trip = 0; trip < trips; ++trip) {
    AwaitCopyGroups<kStages - 2>();
    __syncthreads();
    fetch(trip + kStages - 1);
    const f32* const stage = shared + trip % kStages * kStageSize;
    EACH(turn, Rows::kDeep / kGroups / 4) {
      f32 x[Rows::kPerThread][4], y[Columns::kPerThread][4];
      Rows::Read(x, stage, down, (turn * kGroups + group) * 4);
      Columns::Read(y, stage + Rows::kSize, across, (turn * kGroups + group) * 4);
      EACH(k, 4) EACH(i, Rows::kPerThread) EACH(j, Columns::kPerThread) {
        sums[i][j] = fmaf(x[i][k], y[j][k], sums[i][j]);
      }
    }
  }

  __syncthreads();
  EACH(i, Rows::kPerThread) EACH(j, Columns::kPerThread) {
    shared[(group * Rows::kCount + Rows::Line(down, i)) * kPitch + Columns::Line(across, j)] = sums[i][j];
  }
  __syncthreads();
  #pragma unroll 4
  for (u32 at = threadIdx.x * kWidth; at < Rows::kCount * Columns::kCount; at += kBlock * kWidth) {
    const u32 row = at / Columns::kCount, column = at % Columns::kCount;
    f32 totals[kWidth] = {};
    EACH(g, kGroups) {
      const auto pack = *(const Pack<f32, kWidth>*)(shared + (g * Rows::kCount + row) * kPitch + column);
      EACH(k, kWidth) totals[k] += pack.lanes[k];
    }
    store(row, column, totals);
  }
  __syncthreads();
}
)cuda";
}

}  // namespace sluice::cuda
