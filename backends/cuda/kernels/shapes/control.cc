#include "sluice/backends/cuda/kernels/shapes/control.h"

#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {
namespace {

// Makes `request`, and declares `answer`.
std::string AskHost() {
  return absl::Substitute(R"(
      StoreToHost<true>(mailbox + $0, u32(request));
      u32 answer;
      do {
        answer = LoadFromHost<true>(mailbox + $0);
      } while (answer == request && LoadFromHost<false>(mailbox + $1) != $2u);
      )",
                          mail::kRequest, mail::kStop, mail::kAbandoned);
}

}  // namespace

Kernel BranchKernel() {
  return DefineKernel(
      "branch", 1, {"u64 handle", "const u8* condition"},
      absl::StrCat(kAwaitInputs,
                   "cudaGraphSetConditional(handle, Load(condition) != 0);\n"));
}

Kernel SwitchKernel(size_t branches) {
  return DefineKernel(
      "switch", 1, {"u64 handle", "const i32* index"},
      absl::StrCat(kAwaitInputs,
                   "cudaGraphSetConditional(handle, Min(Max(Load(index), 0), ",
                   branches - 1, "));\n"));
}

Kernel LoopTestKernel(const LoopTest& test) {
  std::string body = absl::StrCat(
      test.has_feeds ? kAwaitInputsAlone : kAwaitInputs,
      "const bool may_stop = Load(watched) != 0;\n",
      "bool again = ", test.has_condition ? "Load(condition) != 0" : "true",
      ";\n");
  if (test.has_limit) {
    absl::SubstituteAndAppend(&body, R"(
        const i64 done = $0;
        Store(trips, done);
        again = again && done < max_trips;
        )",
                              test.is_first ? "0" : "Load(trips) + 1");
  }
  absl::SubstituteAndAppend(&body, R"(
      if (again && may_stop && LoadFromHost<false>(mailbox + $0) > level) {
        StoreToHost<false>(mailbox + $1 + level, 1);
        again = false;
      }
      )",
                            mail::kStop, mail::kStopped);
  if (test.has_feeds) {
    absl::StrAppend(&body, "if (again) {\n", AskHost(),
                    "again = answer == ", mail::kGranted, ";\n}\n");
  }
  return DefineKernel(
      "loop_test", 1,
      {"u64 handle", "const u8* condition", "i64* trips", "i64 max_trips",
       "const u32* watched", "u32* mailbox", "u64 level", "u64 request"},
      body + "cudaGraphSetConditional(handle, again);\n");
}

Kernel SliceTestKernel(bool is_first) {
  return DefineKernel(
      "slice_test", 1, {"u64 handle", "i64* slice", "i64 count"},
      kAwaitInputs + absl::Substitute(R"(
      const i64 next = $0;
      Store(slice, next);
      cudaGraphSetConditional(handle, next < count);
      )",
                                      is_first ? "0" : "Load(slice) + 1"));
}

Kernel NumberKernel() {
  return DefineKernel("number", 1, {"i64* slice", "i64 number"},
                      absl::StrCat(kAwaitInputs, "Store(slice, number);\n"));
}

Kernel AskKernel() {
  return DefineKernel("ask", 1, {"u32* mailbox", "u64 request"},
                      kAwaitInputsAlone + AskHost());
}

Kernel CopyKernel() {
  return DefineKernel("copy_item", kCopyThreads,
                      {"u8* to", "const u8* from", "i64 bytes"},
                      kAwaitInputs + absl::Substitute(R"(
      using Wide = Pack<u32, $0 / 4>;
      const i64 first = i64(blockIdx.x) * blockDim.x + threadIdx.x;
      const i64 stride = i64(gridDim.x) * blockDim.x;
      const i64 packs = (u64(to) | u64(from)) % $0 == 0 ? bytes / $0 : 0;
      for (i64 i = first; i < packs; i += stride) {
        Store((Wide*)to + i, Load((const Wide*)from + i));
      }
      for (i64 i = packs * $0 + first; i < bytes; i += stride) {
        Store(to + i, Load(from + i));
      }
      )",
                                                      kCopyWidth));
}

Kernel NoOpKernel() { return DefineKernel("no_op", 1, {}, kAwaitInputs); }

}  // namespace sluice::cuda
