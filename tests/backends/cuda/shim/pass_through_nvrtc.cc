#include <algorithm>
#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>

#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"
#include "sluice/tests/backends/cuda/shim/shim.h"

namespace sluice::cuda {
namespace {

constexpr std::array kArchitectures = {75, 80, 86, 89, 90, 100, 120};

std::atomic<int64_t> compilation_count = 0;

std::string* SourceOf(nvrtcProgram program) {
  return reinterpret_cast<std::string*>(program);
}

nvrtcResult GetImageSize(nvrtcProgram program, size_t* size) {
  *size = SourceOf(program)->size() + 1;
  return NVRTC_SUCCESS;
}

nvrtcResult GetImage(nvrtcProgram program, char* image) {
  std::copy_n(SourceOf(program)->c_str(), SourceOf(program)->size() + 1, image);
  return NVRTC_SUCCESS;
}

constexpr Nvrtc kPassThrough = {
    .version =
        [](int* major, int* minor) {
          *major = *minor = 0;
          return NVRTC_SUCCESS;
        },
    .get_error_string = [](nvrtcResult) { return "a simulated error"; },
    .get_num_supported_archs =
        [](int* count) {
          *count = kArchitectures.size();
          return NVRTC_SUCCESS;
        },
    .get_supported_archs =
        [](int* architectures) {
          std::ranges::copy(kArchitectures, architectures);
          return NVRTC_SUCCESS;
        },
    .create_program =
        [](nvrtcProgram* program, const char* source, const char*, int,
           const char* const*, const char* const*) {
          *program = reinterpret_cast<nvrtcProgram>(new std::string(source));
          return NVRTC_SUCCESS;
        },
    .destroy_program =
        [](nvrtcProgram* program) {
          delete SourceOf(*program);
          *program = nullptr;
          return NVRTC_SUCCESS;
        },
    .compile_program =
        [](nvrtcProgram, int, const char* const*) {
          ++compilation_count;
          return NVRTC_SUCCESS;
        },
    .get_program_log_size =
        [](nvrtcProgram, size_t* size) {
          *size = 1;
          return NVRTC_SUCCESS;
        },
    .get_program_log =
        [](nvrtcProgram, char* log) {
          *log = '\0';
          return NVRTC_SUCCESS;
        },
    .get_cubin_size = &GetImageSize,
    .get_cubin = &GetImage,
    .get_ptx_size = &GetImageSize,
    .get_ptx = &GetImage,
};

}  // namespace

const Nvrtc& PassThroughNvrtc() { return kPassThrough; }

int64_t PassThroughCompilations() { return compilation_count; }

}  // namespace sluice::cuda
