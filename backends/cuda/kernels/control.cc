#include "sluice/backends/cuda/kernels/control.h"

#include <string>
#include <string_view>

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

Kernel LoopKernel(std::string_view shape, std::string_view trips_done) {
  return DefineKernel(
      shape, 1,
      "u64 handle, const u8* condition, i64* trips, i64 max_trips, "
      "u32* mailbox, u64 level, u64 request",
      absl::Substitute(R"(
          bool again = condition == nullptr || Load(condition) != 0;
          if (trips != nullptr) {
            const i64 done = $0;
            Store(trips, done);
            again = again && done < max_trips;
          }
          if (again && LoadFromHost<false>(mailbox + $1) > level) {
            StoreToHost<false>(mailbox + $2 + level, 1);
            again = false;
          }
          if (again && request != 0) {
            $3
            again = answer == $4;
          }
          cudaGraphSetConditional(handle, again);
          )",
                       trips_done, mail::kStop, mail::kStopped, AskHost(),
                       mail::kGranted));
}

}  // namespace

Kernel BranchKernel() {
  return DefineKernel(
      "branch", 1, "u64 handle, const u8* condition",
      "cudaGraphSetConditional(handle, Load(condition) != 0);\n");
}

Kernel EnterLoopKernel() { return LoopKernel("enter_loop", "0"); }

Kernel ContinueLoopKernel() {
  return LoopKernel("continue_loop", "Load(trips) + 1");
}

Kernel AskKernel() {
  return DefineKernel("ask", 1, "u32* mailbox, u64 request", AskHost());
}

Kernel CopyKernel() {
  return DefineKernel("copy_item", kCopyThreads,
                      "u8* to, const u8* from, i64 bytes",
                      absl::Substitute(R"(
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

Kernel NoOpKernel() { return DefineKernel("no_op", 1, "", ""); }

}  // namespace sluice::cuda
