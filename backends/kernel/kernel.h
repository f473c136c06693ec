// A user's kernel, as compiled by the Bazel macro sluice_kernel_library.
//
// A program holds only a kernel's name. The code is a value, which is given to
// each session that is to run it; nothing is registered anywhere.

#ifndef SLUICE_BACKENDS_KERNEL_KERNEL_H_
#define SLUICE_BACKENDS_KERNEL_KERNEL_H_

#include <string_view>

namespace sluice {

namespace internal {
struct KernelCode;
}  // namespace internal

class Kernel {
 public:
  // For generated code. `code` lasts as long as the process.
  explicit Kernel(const internal::KernelCode& code) : code_(&code) {}

  // The qualified name of its body: "heat::Diffuse".
  std::string_view name() const;
  const internal::KernelCode& code() const { return *code_; }

  bool operator==(const Kernel&) const = default;

 private:
  const internal::KernelCode* code_;
};

}  // namespace sluice

#endif  // SLUICE_BACKENDS_KERNEL_KERNEL_H_
