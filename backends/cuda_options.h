// The options of a session that only a CUDA device heeds.

#ifndef SLUICE_BACKENDS_CUDA_OPTIONS_H_
#define SLUICE_BACKENDS_CUDA_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>

namespace sluice {

struct CudaOptions {
  enum class Mode : uint8_t {
    kGraph,   // A run is one launch of one CUDA Graph.
    kStream,  // The host launches each step and drives branches and loops.
  };

  // Lets f32 products and convolutions round their operands to TF32.
  bool allow_tf32 = false;
  Mode mode = Mode::kGraph;
  // The caller's cudaStream_t, which must outlive the session and its forks. A
  // run whose outputs are all on the device then returns without waiting. If
  // null, the session makes its own, and every run waits.
  void* stream = nullptr;
  // If not empty, receives kernels.cu and a drawing of each graph (run.dot).
  std::string dump_directory;
  // Of compiled kernels: unset for the user's cache folder, empty for no cache.
  std::optional<std::string> cache_directory;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_CUDA_OPTIONS_H_
