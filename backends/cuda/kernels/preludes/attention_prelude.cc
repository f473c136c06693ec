// The tiles of attention. attention_text.h says how kernels use them.

#include <string_view>

#include "sluice/backends/cuda/kernels/preludes/prelude.h"

namespace sluice::cuda {

std::string_view AttentionPrelude() {
  return R"cuda(
DEVICE f32 MultiplyAdd(f32 x, f32 y, f32 z) { return fmaf(x, y, z); }
DEVICE f64 MultiplyAdd(f64 x, f64 y, f64 z) { return fma(x, y, z); }

template <class T> DEVICE T MinusInfinity() { return __uint_as_float(0xff800000u); }

// What to take from a row's scores so that their exponentials cannot overflow.
template <class T> DEVICE T ShiftFor(T largest) {
  return largest == MinusInfinity<T>() ? T(0) : largest;
}

// lowering::ScoreRule.
template <class T> struct ScoreRule {
  T hidden, scale, cap;
  bool bias_replaces, guards_blind_rows, guards_nan_rows;

  DEVICE bool Hides(T bias) const { return bias <= hidden; }

  // Whether even a blind row need not read the key, as in a cache that is empty.
  DEVICE bool Erases(T bias) const {
    return bias_replaces && guards_blind_rows && bias == MinusInfinity<T>();
  }

  // `slope` becomes the derivative with respect to `dot`.
  DEVICE T Score(T dot, T bias, T& slope) const {
    T score = dot * scale;
    slope = scale;
    if (cap != T(0)) {
      const T squashed = Tanh(score / cap);
      score = cap * squashed;
      slope *= T(1) - squashed * squashed;
    }
    if (!bias_replaces || !Hides(bias)) return score + bias;
    slope = T(0);
    return bias;
  }

  // Whether a row whose exponentials add up to `total` gives zeros.
  DEVICE bool Silences(T total) const {
    return total == T(0) ? guards_blind_rows : total != total && guards_nan_rows;
  }
};

// A block of 128 threads owns kOwn rows of one side, and meets those of the
// other side kMet at a time. kAcross adjacent threads share kEach own rows, and
// each of them takes four of the met ones. Rows of any length pass through
// shared memory in chunks, and are loaded kPack elements at a time.
//
// It lies in shared memory, and all threads call each function together.
template <class T, int kAcross, int kEach, int kPack>
struct AttentionTile {
  static constexpr int kThreads = 128, kDown = kThreads / kAcross;
  static constexpr int kOwn = kDown * kEach, kMet = 4 * kAcross;
  // The padding spreads the rows over the banks.
  static constexpr int kChunk = 32, kPitch = kChunk + 4, kWeightsPitch = kMet + 4;
  static constexpr int kRun = kChunk / kAcross;

  using Crew = Team<kAcross, 1>;
  using Four = Pack<T, 4>;
  using Pairs = T[kEach][4];
  // A thread's share of a row.
  template <int kWidth> static constexpr int kShare = (kWidth + kChunk - 1) / kChunk * kRun;

  alignas(16) T own[kOwn * kWeightsPitch];  // A chunk of rows, or the weights.
  alignas(16) T met[kMet * kPitch];
  alignas(16) u8 wanted[kMet][kDown];

  // Where a thread's values lie in the tile.
  static DEVICE u32 Own(int i) { return i * kDown + Crew::Number(); }
  static DEVICE u32 Met(int j) { return j * kAcross + Crew::Member(); }
  static DEVICE u32 Column(int n) { return n / kRun * kChunk + Crew::Member() * kRun + n % kRun; }

  static DEVICE T Sum(T x) { return Crew::template Reduce<kSum>(x, nullptr); }

  // Marks the own rows that see none of `count` others, and says whether the
  // block has one. Most often the first turn settles it.
  template <class Index, class Sees>
  static DEVICE bool FindBlind(bool (&blind)[kEach], Index count, Sees sees) {
    EACH(i, kEach) blind[i] = true;
    bool any = true;
    #pragma unroll 1
    for (Index start = 0; start < count && __ballot_sync(~0u, any) != 0; start += kMet) {
      any = false;
      EACH(i, kEach) {
        u32 seen = 0;
        EACH(j, 4) seen |= sees(Own(i), start + Met(j));
        blind[i] &= Crew::template Reduce<kMax>(seen, nullptr) == 0;
        any |= blind[i];
      }
    }
    return __syncthreads_or(any);
  }

  // Opens a tile, unless no pair counts. A met row that counts for no own row
  // is never read, and stands as zeros.
  DEVICE bool Open(const bool (&counts)[kEach][4]) {
    bool any = false;
    EACH(j, 4) {
      bool wants = false;
      EACH(i, kEach) wants |= counts[i][j];
      wanted[Met(j)][Crew::Number()] = wants;
      any |= wants;
    }
    return __syncthreads_or(any);
  }

  DEVICE bool IsWanted(u32 line) const {
    const auto votes = *(const Pack<u32, kDown / 4>*)wanted[line];
    u32 any = 0;
    EACH(k, kDown / 4) any |= votes.lanes[k];
    return any != 0;
  }

  template <bool kIsMet, int kWidth, class Index, class Rows>
  DEVICE void Fetch(Rows rows, Index first, int start) {
    constexpr int kSize = (kIsMet ? kMet : kOwn) * kChunk, kStep = kThreads * kPack;
    #pragma unroll 8
    for (int turn = 0; turn < (kSize + kStep - 1) / kStep; ++turn) {
      const u32 element = turn * kStep + threadIdx.x * kPack;
      if (kSize % kStep != 0 && element >= kSize) break;
      const u32 line = element / kChunk, column = element % kChunk;
      Pack<T, kPack> pack = {};
      if ((kWidth % kChunk == 0 || start + column < kWidth) && (!kIsMet || IsWanted(line))) {
        LoadPack(pack.lanes, rows(first + line) + start + column);
      }
      *(Pack<T, kPack>*)((kIsMet ? met : own) + line * kPitch + column) = pack;
    }
  }

  // The dot product of each pair. Its bits do not depend on which side is own.
  template <int kWidth, class Index, class OwnRows, class MetRows>
  DEVICE void Multiply(Pairs& dots, OwnRows own_rows, Index first_own, MetRows met_rows, Index first_met) {
    EACH(i, kEach) EACH(j, 4) dots[i][j] = T(0);
    #pragma unroll 1
    for (int start = 0; start < kWidth; start += kChunk) {
      Fetch<false, kWidth>(own_rows, first_own, start);
      Fetch<true, kWidth>(met_rows, first_met, start);
      __syncthreads();
      #pragma unroll 2
      for (int depth = 0; depth < (kWidth < kChunk ? kWidth : kChunk); depth += 4) {
        Four x[kEach], y[4];
        EACH(i, kEach) x[i] = *(const Four*)(own + Own(i) * kPitch + depth);
        EACH(j, 4) y[j] = *(const Four*)(met + Met(j) * kPitch + depth);
        EACH(k, 4) EACH(i, kEach) EACH(j, 4) {
          dots[i][j] = MultiplyAdd(x[i].lanes[k], y[j].lanes[k], dots[i][j]);
        }
      }
      __syncthreads();
    }
  }

  // Adds the met rows, weighted, to the sums of each own row.
  template <int kWidth, class Index, class MetRows>
  DEVICE void Mix(T (&sums)[kEach][kShare<kWidth>], const Pairs& weights, MetRows met_rows, Index first_met) {
    EACH(i, kEach) EACH(j, 4) own[Own(i) * kWeightsPitch + Met(j)] = weights[i][j];
    EACH(chunk, kShare<kWidth> / kRun) {
      Fetch<true, kWidth>(met_rows, first_met, chunk * kChunk);
      __syncthreads();
      #pragma unroll 2
      for (int line = 0; line < kMet; line += 4) {
        Four x[kEach];
        Pack<T, kRun> y[4];
        EACH(i, kEach) x[i] = *(const Four*)(own + Own(i) * kWeightsPitch + line);
        EACH(k, 4) y[k] = *(const Pack<T, kRun>*)(met + (line + k) * kPitch + Column(0));
        EACH(k, 4) EACH(i, kEach) EACH(r, kRun) {
          T& sum = sums[i][chunk * kRun + r];
          sum = MultiplyAdd(x[i].lanes[k], y[k].lanes[r], sum);
        }
      }
      __syncthreads();
    }
  }

  // A row's softmax, taken a tile at a time.
  struct Softmax {
    T largest = MinusInfinity<T>();
    T part = T(0);  // This thread's part of the sum of the exponentials.

    // Turns scores into exponentials. Returns the factor for what was summed
    // with the earlier ones.
    DEVICE T Take(T (&scores)[4]) {
      const T before = largest;
      EACH(j, 4) largest = Max(largest, scores[j]);
      largest = Crew::template Reduce<kMax>(largest, nullptr);
      const T shift = ShiftFor(largest), factor = Exp(before - shift);
      part *= factor;
      EACH(j, 4) part += scores[j] = Exp(scores[j] - shift);
      return factor;
    }
  };

  // Each thread may call this alone, with its share of a row.
  template <int kWidth, class Element>
  static DEVICE void Write(Element* row, const T (&sums)[kShare<kWidth>], T divisor = T(1), bool zeros = false) {
    EACH(n, kShare<kWidth>) {
      if (Column(n) < kWidth) StoreConverted(row + Column(n), zeros ? T(0) : sums[n] / divisor);
    }
  }
};
)cuda";
}

}  // namespace sluice::cuda
