#include "sluice/backends/cuda/kernels/compiler/nvrtc.h"

#include <filesystem>
#include <string>

#include "absl/base/no_destructor.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "sluice/backends/session/shared_library.h"
#include "sluice/ir/status_macros.h"

namespace sluice::cuda {
namespace {

absl::StatusOr<Nvrtc> Open() {
  SLUICE_ASSIGN_OR_RETURN(SharedLibrary library,
                          SharedLibrary::Open("NVRTC 13", "libnvrtc.so.13"));
  Nvrtc nvrtc = {};
  library.Bind("nvrtcVersion", nvrtc.version);
  library.Bind("nvrtcGetErrorString", nvrtc.get_error_string);
  library.Bind("nvrtcGetNumSupportedArchs", nvrtc.get_num_supported_archs);
  library.Bind("nvrtcGetSupportedArchs", nvrtc.get_supported_archs);
  library.Bind("nvrtcCreateProgram", nvrtc.create_program);
  library.Bind("nvrtcDestroyProgram", nvrtc.destroy_program);
  library.Bind("nvrtcCompileProgram", nvrtc.compile_program);
  library.Bind("nvrtcGetProgramLogSize", nvrtc.get_program_log_size);
  library.Bind("nvrtcGetProgramLog", nvrtc.get_program_log);
  library.Bind("nvrtcGetCUBINSize", nvrtc.get_cubin_size);
  library.Bind("nvrtcGetCUBIN", nvrtc.get_cubin);
  library.Bind("nvrtcGetPTXSize", nvrtc.get_ptx_size);
  library.Bind("nvrtcGetPTX", nvrtc.get_ptx);
  SLUICE_RETURN_IF_ERROR(library.status());

  // NVRTC opens its built-ins by bare name, which finds a copy that is already
  // open. If there is none beside it, its own search and its log take over.
  int major = 0;
  int minor = 0;
  if (nvrtc.version(&major, &minor) == NVRTC_SUCCESS) {
    SharedLibrary::Open(
        "NVRTC 13", std::filesystem::path(library.path())
                        .replace_filename(absl::StrCat("libnvrtc-builtins.so.",
                                                       major, ".", minor)))
        .IgnoreError();
  }
  return nvrtc;
}

}  // namespace

absl::StatusOr<const Nvrtc*> OpenNvrtc() {
  static const absl::NoDestructor<absl::StatusOr<Nvrtc>> nvrtc(Open());
  if (!nvrtc->ok()) return nvrtc->status();
  return &**nvrtc;
}

}  // namespace sluice::cuda
