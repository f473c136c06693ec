// A library that is opened on first use, so that one binary serves machines
// with and without it. Libraries stay open until the process ends.

#ifndef SLUICE_BACKENDS_SESSION_SHARED_LIBRARY_H_
#define SLUICE_BACKENDS_SESSION_SHARED_LIBRARY_H_

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace sluice {

class SharedLibrary {
 public:
  // Searches where the dynamic loader does. The error is kUnavailable, and
  // names the `product` ("NVRTC 13"), the file and the loader's reason.
  static absl::StatusOr<SharedLibrary> Open(std::string_view product,
                                            const std::string& soname);

  // Sets `function`. If the symbol is missing, to null, and status() says so.
  template <typename Function>
  void Bind(const char* symbol, Function*& function) {
    function = reinterpret_cast<Function*>(Find(symbol));
  }

  // kUnavailable, naming every symbol that Bind did not find.
  absl::Status status() const;

  // The file that the loader chose.
  std::string path() const;

 private:
  SharedLibrary(std::string product, void* handle)
      : product_(std::move(product)), handle_(handle) {}

  void* Find(const char* symbol);

  std::string product_;
  void* handle_;
  std::string missing_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_SESSION_SHARED_LIBRARY_H_
