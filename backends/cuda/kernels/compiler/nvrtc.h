// The functions of NVRTC that the compiler calls. A table, so that the library
// is opened only when needed and tests can stand in for it.

#ifndef SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_NVRTC_H_
#define SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_NVRTC_H_

#include <nvrtc.h>

#include "absl/status/statusor.h"

namespace sluice::cuda {

struct Nvrtc {
  decltype(&nvrtcVersion) version;
  decltype(&nvrtcGetErrorString) get_error_string;
  decltype(&nvrtcGetNumSupportedArchs) get_num_supported_archs;
  decltype(&nvrtcGetSupportedArchs) get_supported_archs;
  decltype(&nvrtcCreateProgram) create_program;
  decltype(&nvrtcDestroyProgram) destroy_program;
  decltype(&nvrtcCompileProgram) compile_program;
  decltype(&nvrtcGetProgramLogSize) get_program_log_size;
  decltype(&nvrtcGetProgramLog) get_program_log;
  decltype(&nvrtcGetCUBINSize) get_cubin_size;
  decltype(&nvrtcGetCUBIN) get_cubin;
  decltype(&nvrtcGetPTXSize) get_ptx_size;
  decltype(&nvrtcGetPTX) get_ptx;
};

// The machine's NVRTC 13, opened once. The error says what is missing.
absl::StatusOr<const Nvrtc*> OpenNvrtc();

}  // namespace sluice::cuda

#endif  // SLUICE_BACKENDS_CUDA_KERNELS_COMPILER_NVRTC_H_
