#include "sluice/backends/cuda/kernels/control.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "sluice/backends/cuda/kernels/kernel.h"

namespace sluice::cuda {
namespace {

Kernel LoopKernel(std::string_view shape, std::string_view trips_done) {
  return DefineKernel(
      shape, 1, "u64 handle, const u8* condition, i64* trips, i64 max_trips",
      absl::StrCat(
          "bool again = condition == nullptr || Load(condition) != 0;\n"
          "if (trips != nullptr) {\n"
          "const i64 done = ",
          trips_done,
          ";\n"
          "Store(trips, done);\n"
          "again = again && done < max_trips;\n"
          "}\n"
          "cudaGraphSetConditional(handle, again);\n"));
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

Kernel NoOpKernel() { return DefineKernel("no_op", 1, "", ""); }

}  // namespace sluice::cuda
