#include "sluice/backends/session/shared_library.h"

#include <dlfcn.h>
#include <link.h>

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

namespace sluice {

absl::StatusOr<SharedLibrary> SharedLibrary::Open(std::string_view product,
                                                  const std::string& soname) {
  void* handle = dlopen(soname.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    return absl::UnavailableError(absl::StrCat(
        product, " is missing: cannot open ", soname, " (", dlerror(),
        "); install it, or add its folder to LD_LIBRARY_PATH"));
  }
  return SharedLibrary(std::string(product), handle);
}

absl::Status SharedLibrary::status() const {
  if (missing_.empty()) return absl::OkStatus();
  return absl::UnavailableError(
      absl::StrCat(product_, " is needed, but ", path(), " lacks ", missing_));
}

std::string SharedLibrary::path() const {
  const link_map* map = nullptr;
  return dlinfo(handle_, RTLD_DI_LINKMAP, static_cast<void*>(&map)) == 0
             ? map->l_name
             : "";
}

void* SharedLibrary::Find(const char* symbol) {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) {
    absl::StrAppend(&missing_, missing_.empty() ? "" : ", ", symbol);
  }
  return address;
}

}  // namespace sluice
