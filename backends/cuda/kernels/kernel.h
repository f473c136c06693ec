// A kernel as CUDA C text, and one launch of it.
//
// The text depends on shapes, strides, dtypes and alignment, but on no address
// and on no name that a user gave. So equal work gives equal kernels. With
// Chip::sizes_vary, so does most work that differs only in its sizes.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_KERNEL_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_KERNEL_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/types/span.h"
#include "sluice/backends/lowering/plan/view.h"

namespace sluice::cuda {

// Kernels assume that every buffer starts at a multiple of this.
inline constexpr int64_t kBufferAlignment = 256;

// Some drivers crash on a kernel node with 4 KB of parameters or more.
inline constexpr int kMaxParameters = 511;

// A kernel may start while those before it still run. Every thread passes this
// statement before it writes anything, or reads anything but a constant.
inline constexpr char kAwaitInputs[] = "AwaitInputs();\n";
// The same for a kernel whose followers are not to be launched early, since
// they would take room from its own blocks, or hold the chip while it waits for
// the host.
inline constexpr char kAwaitInputsAlone[] = "AwaitInputs<false>();\n";

struct Kernel {
  // The entry point: the kernel's shape and a digest of its text. Kernels with
  // the same name are the same.
  std::string name;
  // One `extern "C" __global__` function, which needs the prelude.
  std::string source;

  // What it was defined from.
  int threads = 1;
  std::vector<std::string> parameters;
  std::string body;
};

// Grids and blocks are one-dimensional, and shared memory is static.
struct KernelLaunch {
  Kernel kernel;
  uint32_t blocks = 1;
  uint32_t threads = 1;
  // One device pointer for each of the first parameters.
  std::vector<lowering::Address> arguments;
  // One for each of the others, with the value's bytes in its low end.
  std::vector<uint64_t> numbers;
};

// What the choice of a kernel's shape depends on. Results are the same from run
// to run, but float sums may differ between chips. The defaults are an H100's.
struct Chip {
  int multiprocessors = 132;
  int threads_per_multiprocessor = 2048;
  int64_t max_blocks = 0x7fffffff;  // In one grid.
  // Sizes are arguments, and few choices depend on them.
  bool sizes_vary = false;

  int64_t threads() const {
    return int64_t{multiprocessors} * threads_per_multiprocessor;
  }
};

// The kernel with these parameter declarations and this body, for blocks of at
// most `threads`.
Kernel DefineKernel(std::string_view shape, int threads,
                    std::vector<std::string> parameters, std::string body);

// A whole translation unit: the prelude, then the kernels, which must differ.
std::string ModuleSource(absl::Span<const Kernel> kernels);

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_KERNEL_H_
